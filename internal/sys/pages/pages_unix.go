//go:build unix && !race

package pages

import "golang.org/x/sys/unix"

// OffHeap reports whether Reserve returns memory that Go does not manage.
const OffHeap = true

// Reserve returns size bytes of address space, none of it resident yet.
func Reserve(size int64) ([]byte, error) {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, mapFlags)
	if err != nil {
		return nil, err
	}
	// Where huge pages are on by default, touching one byte would commit 2 MiB that the budget does not count.
	SetHuge(data, false)
	return data, nil
}

// Commit makes whole pages usable. On Unix the first touch does that.
func Commit([]byte) error { return nil }

// Release unmaps what Reserve returned.
func Release(data []byte) error { return unix.Munmap(data) }
