//go:build !race

package pages

import "golang.org/x/sys/unix"

const mapFlags = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE

// Decommit gives whole pages back to the system. Their contents are lost.
func Decommit(data []byte) error { return unix.Madvise(data, unix.MADV_DONTNEED) }

// SetHuge allows or forbids huge pages in data.
func SetHuge(data []byte, on bool) {
	advice := unix.MADV_NOHUGEPAGE
	if on {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(data, advice) // fails only on kernels without huge pages
}
