//go:build !race && !linux

package kernel

// hasBFloat16 is false because Arm's BF16 extension is looked for only on Linux.
func hasBFloat16() bool { return false }
