package sharedfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file a size and blocks for all of it, and keeps the bytes that it has.
func allocate(f *os.File, size int64) error {
	for {
		switch err := unix.Fallocate(int(f.Fd()), 0, 0, size); {
		case errors.Is(err, unix.EOPNOTSUPP):
			return f.Truncate(size)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
}
