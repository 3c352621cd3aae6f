//go:build unix && !linux && !race

package pages

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const mapFlags = unix.MAP_PRIVATE | unix.MAP_ANON

// Decommit gives whole pages back to the system. Their contents are lost.
// It maps fresh pages over them, because MADV_DONTNEED is only a hint here.
func Decommit(data []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&data[0]), uintptr(len(data)),
		unix.PROT_READ|unix.PROT_WRITE, mapFlags|unix.MAP_FIXED)
	return err
}

// SetHuge does nothing: only Linux has transparent huge pages.
func SetHuge([]byte, bool) {}
