//go:build unix

package kernel

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// guarded returns n floats that end where an inaccessible page begins.
func guarded(t testing.TB, n int) []float32 {
	page := os.Getpagesize()
	size := (4*n + page - 1) / page * page
	data, err := unix.Mmap(-1, 0, size+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		err = unix.Mprotect(data[size:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(data) })
	return tensor.As[float32](data[size-4*n : size])
}
