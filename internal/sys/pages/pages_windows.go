//go:build !race

package pages

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// OffHeap reports whether Reserve returns memory that Go does not manage.
const OffHeap = true

// Reserve returns size bytes of address space, none of it resident yet.
func Reserve(size int64) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), nil
}

// Commit makes whole pages usable.
func Commit(data []byte) error {
	_, err := windows.VirtualAlloc(address(data), uintptr(len(data)), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}

// Decommit gives whole pages back to the system. Their contents are lost.
func Decommit(data []byte) error {
	return windows.VirtualFree(address(data), uintptr(len(data)), windows.MEM_DECOMMIT)
}

// Release unmaps what Reserve returned.
func Release(data []byte) error { return windows.VirtualFree(address(data), 0, windows.MEM_RELEASE) }

// SetHuge does nothing: only Linux has transparent huge pages.
func SetHuge([]byte, bool) {}

func address(data []byte) uintptr { return uintptr(unsafe.Pointer(&data[0])) }
