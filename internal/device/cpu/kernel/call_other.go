//go:build !(amd64 || arm64) || race

package kernel

// The race detector cannot see into assembly, so it gets the portable kernels too.
func native() []*ISA { return nil }

func call[T any](uintptr, *T) { panic("kernel: this build has no assembly") }

func callFlushing[T any](kernel uintptr, args *T) { call(kernel, args) }

// Pause tells the processor that the caller is spinning, where there is a way to.
func Pause() {}
