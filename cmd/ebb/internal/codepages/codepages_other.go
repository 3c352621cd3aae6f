//go:build !linux

package codepages

// Shed does nothing on systems other than Linux.
func Shed() {}
