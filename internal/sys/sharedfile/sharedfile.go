// Package sharedfile maps a file that several processes read and write.
package sharedfile

import (
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"
)

// Map maps a file of that size. One that is missing or empty is given the size.
//
// It has the file system set aside all of the file's blocks first. Otherwise the first write to a
// page for which the file system has no space would kill the process with SIGBUS.
func Map(name string, size int) (data []byte, unmap func(), err error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close() // the mapping does not need it
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, nil, err
	case !info.Mode().IsRegular():
		return nil, nil, errors.New(name + " is not a regular file")
	case info.Size() != 0 && info.Size() != int64(size):
		return nil, nil, fmt.Errorf("%s has %d bytes, and the tensor has %d", name, info.Size(), size)
	case size == 0:
		return nil, func() {}, nil
	}
	if err := allocate(f, int64(size)); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("making space for %d bytes in %s: %w", size, name, err), f.Truncate(info.Size()))
	}
	mapping, err := mmap.MapRegion(f, size, mmap.RDWR, 0, 0)
	return mapping, func() { _ = mapping.Unmap() }, err // that fails only for what is not a mapping
}
