//go:build !race

package kernel

import (
	"slices"

	"golang.org/x/sys/unix"
)

// hasBFloat16 reports whether the processor has Arm's BF16 extension, which package cpu does not tell.
func hasBFloat16() bool {
	const hwcap2, bf16 = 26, 1 << 14 // AT_HWCAP2 and HWCAP2_BF16
	entries, err := unix.Auxv()
	return err == nil && slices.ContainsFunc(entries, func(e [2]uintptr) bool { return e[0] == hwcap2 && e[1]&bf16 != 0 })
}
