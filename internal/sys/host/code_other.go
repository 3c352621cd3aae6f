//go:build !linux

package host

// ShedCode does nothing here.
func ShedCode() {}
