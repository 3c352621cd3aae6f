//go:build !linux

package host

// ShedCode does nothing on systems other than Linux.
func ShedCode() {}
