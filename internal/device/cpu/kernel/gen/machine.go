package main

import (
	"fmt"
	"slices"
	"strings"
)

// A gpr is one of 13 general registers, from 1 on. A kernel's arguments are fields
// of one struct, whose address has a register of its own.
type gpr int

// A vec is a vector register.
type vec int

// An address is base + index + offset, in bytes. The index is optional.
type address struct {
	base, index gpr
	offset      int
}

func at(base gpr, offset int) address { return address{base: base, offset: offset} }

type operation int

const (
	add operation = iota
	subtract
	multiply
	divide
	atLeast // the larger operand, and NaN if the second is
	atMost  // the smaller operand, and NaN if the second is
	largest // the larger operand, and the second if the first is NaN
	bitAnd
	bitOr
	bitXor
	addInteger
	multiplyInteger
)

type traits struct {
	lanes     int // floats in a vector
	registers int // vector registers that kernels may use
	tile      int // vectors across a product's tile
	dotTile   int // likewise for integers
	unroll    int // steps along a product's depth per loop
	square    int // side of the block that transposeBlock transposes
}

// A machine writes the assembly of one instruction set. Fields are named as in go_asm.h.
type machine interface {
	pairMachine
	byteMachine
	blockMachine
	storedMachine
	describe() traits
	begin(name string)
	end()
	// finish returns the file, with a function that enters each kernel in a table.
	finish(entries []entry) string

	label(name string)
	jump(label string)
	jumpIfZero(r gpr, label string)
	jumpIfLess(r gpr, n int, label string)
	// stepWhile adds n to r, and jumps unless r has reached or passed zero.
	stepWhile(r gpr, n int, label string)
	field(dst gpr, name string)
	setField(name string, src gpr)
	addField(dst gpr, name string)
	loadInt(dst gpr, from address)
	move(dst, src gpr)
	addReg(dst, src gpr)
	addConst(dst gpr, n int)
	toBytes(r gpr)
	prefetch(a address, near bool)

	// setTail makes partial loads and stores touch count%lanes lanes. It overwrites both registers.
	setTail(count, scratch gpr)
	// load reads a vector. A partial one has zeros past the tail.
	load(dst vec, from address, partial bool)
	store(to address, src vec, partial bool)
	// fillTail replaces the lanes past the tail.
	fillTail(dst, fill vec)
	splat(dst vec, from address)
	splatField(dst vec, name string)
	splatBits(dst vec, bits uint32)
	// loadFactor reads one float, in the form that addProduct takes as factor.
	loadFactor(dst vec, from address)
	addProduct(sum, v, factor vec)
	// These three are for products of bytes, four to a lane. The factor's are unsigned.
	loadDotOperand(dst vec, from address)
	loadDotFactor(dst vec, from address)
	addDot(sum, v, factor vec)
	// loadNarrow reads a vector's worth of elements of a kind as floats.
	loadNarrow(dst vec, from address, kind string)
	// storeBytes writes each lane's low byte, and storeHalves its float16. Both overwrite src.
	storeBytes(to address, src vec)
	storeHalves(to address, src vec)
	copyVec(dst, src vec)
	apply(op operation, dst, a, b vec)
	// mulAdd sets dst to a*b + c, rounded once.
	mulAdd(dst, a, b, c vec)
	sqrt(dst, src vec)
	// toExponent shifts each lane's low bits into a float's exponent.
	toExponent(dst, src vec)
	// reduce combines all lanes of v, and leaves the result in each.
	reduce(op operation, v, scratch vec)
	// loadPermutation reads a vector of lane numbers, in the form that permute takes. Then permute sets
	// each lane of v to the lane that its number names.
	loadPermutation(dst vec, from address)
	permute(v, permutation vec)
	// transposeBlock transposes a square block, and moves both pointers past its rows.
	transposeBlock(dst, dstStride, src, srcStride gpr)
}

// An entry puts a kernel at an offset in the Go type table.
type entry struct{ name, offset string }

// A listing collects the lines and constants of one file.
type listing struct {
	text      strings.Builder
	constants []uint32
}

func (l *listing) emit(format string, args ...any) { fmt.Fprintf(&l.text, "\t"+format+"\n", args...) }

func (l *listing) label(name string) { fmt.Fprintf(&l.text, "%s:\n", name) }

func (l *listing) jump(label string) { l.emit("JMP %s", label) }

func (l *listing) open(symbol string, argumentBytes int) {
	fmt.Fprintf(&l.text, "\nTEXT %s(SB), NOSPLIT|NOFRAME, $0-%d\n", symbol, argumentBytes)
}

func (l *listing) end() { l.emit("RET") }

func (l *listing) constant(bits uint32) int {
	if !slices.Contains(l.constants, bits) {
		l.constants = append(l.constants, bits)
	}
	return slices.Index(l.constants, bits)
}

func (l *listing) data(symbol string, words []uint32) {
	l.text.WriteByte('\n')
	for i, w := range words {
		fmt.Fprintf(&l.text, "DATA %s<>+%d(SB)/4, $0x%08x\n", symbol, 4*i, w)
	}
	fmt.Fprintf(&l.text, "GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", symbol, 4*len(words))
}
