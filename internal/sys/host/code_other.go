//go:build !linux

package host

// ShedCode does nothing on systems other than Linux.
func ShedCode() {}

// ConfineCode does nothing on this system.
func ConfineCode() {}
