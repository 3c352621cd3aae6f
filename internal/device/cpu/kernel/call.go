//go:build (amd64 || arm64) && !race

package kernel

import "unsafe"

func assembled(isa ISA, enter func(*table)) *ISA {
	isa.table, isa.multipliesRows = new(table), true
	enter(isa.table)
	return &isa
}

// dots returns the integer products of an instruction set, whose panels have that many vectors.
func (isa *ISA) dots(vectors, shift int) *ISA {
	return &ISA{Lanes: isa.Lanes, Panel: vectors * isa.Lanes, Shift: shift, integer: true, table: &table{product: isa.table.dot}}
}

// pairs returns the bfloat16 kernels of an instruction set. Unless the processor has instructions for them,
// they widen their operands in registers.
func (isa *ISA) pairs(native bool) *ISA {
	t := *isa.table // the other kernels serve for the activations that follow a product
	t.product = t.widenedPairs
	if native {
		t.product, t.pairColumns[0] = t.nativePairs, t.pairColumns[1]
	}
	return &ISA{Name: isa.Name, Lanes: isa.Lanes, Panel: isa.Panel, paired: true, tall: native, table: &t}
}

// blocks returns the products of quantized blocks, whose tiles have that many rows and half a panel's columns.
func (isa *ISA) blocks(rows, shift int) *ISA {
	return &ISA{Lanes: isa.Lanes, Panel: isa.Panel / 2, Shift: shift, blockRows: rows, square: isa.square, table: isa.table}
}

//go:noescape
func jump(kernel uintptr, args unsafe.Pointer)

//go:noescape
func jumpFlushing(kernel uintptr, args unsafe.Pointer)

// call runs a kernel on its arguments. Unlike a function value, it lets them stay on the stack.
func call[T any](kernel uintptr, args *T) { jump(kernel, unsafe.Pointer(args)) }

// callFlushing is like call, but flushes denormals to zero while the kernel runs, because each one can
// cost a multiplication a hundred cycles.
func callFlushing[T any](kernel uintptr, args *T) { jumpFlushing(kernel, unsafe.Pointer(args)) }

// Pause tells the processor that the caller is spinning.
func Pause()
