//go:build !linux

package sharedfile

import "os"

// allocate gives a file a size. Windows finds the blocks then; other systems wait for the first write.
func allocate(f *os.File, size int64) error { return f.Truncate(size) }
