// Package kernel holds the loops that the CPU spends its time in, as portable
// Go beside generated assembly. It knows slices and strides, and nothing of graphs.
//
// Every kernel checks that its operands are long enough before it enters assembly,
// and touches nothing outside them. An element's bits do not depend on its position
// in a call, so callers may split work as they like.
package kernel

import (
	"fmt"
	"os"
	"strings"
)

//go:generate go run ./gen

// ISA is the kernels of one instruction set.
type ISA struct {
	Name  string
	Lanes int // floats in a vector
	Panel int // columns of a packed panel
	// Dots holds the int8 product kernels, which treat four packed bytes as one element and accumulate in
	// int32. Only its Multiply method may be used.
	Dots *ISA
	// Blocks holds the kernels for operands that are quantized in blocks, beside float32 ones for its own
	// panels. It is nil where float32 would be faster.
	Blocks *ISA
	// Shift is the value that Dots subtracts from each byte of A, or that Blocks adds to each 8-bit weight.
	Shift int
	// Pairs holds the bfloat16 kernels, which treat two packed bfloat16 numbers as one element and accumulate
	// in float32. Its products take no StepA or StrideB.
	Pairs *ISA

	integer        bool
	multipliesRows bool // table.rowProduct suits its panels
	tall           bool // narrow products use table.tallPairs
	paired         bool
	blockRows      int    // height of a tile of Blocks
	square         int    // side of the block that the transpose kernel handles
	table          *table // nil for the portable kernels
}

// table holds the addresses of an instruction set's kernels. Assembly fills it.
type table struct {
	product    [TileRows * maxTileVectors]uintptr
	dot        [TileRows * maxTileVectors]uintptr
	widen      [kinds]uintptr
	narrow     [2]uintptr
	narrowRow  [kinds]uintptr
	requantize uintptr
	maxBytes   uintptr
	addBytes   uintptr
	byteWindow [byteWindowForms]uintptr
	largest    uintptr
	transposed [TileRows * maxTileVectors]uintptr
	strided    [TileRows]uintptr
	rowProduct uintptr
	window     [windowForms * windowSizes]uintptr
	stencil    [4]uintptr
	blend      uintptr
	extreme    uintptr
	spread     uintptr
	unary      [unaryOps]uintptr
	binary     [int(binaryOps) * int(forms)]uintptr
	normalize  [2]uintptr
	softmax    uintptr
	sum        uintptr
	transpose  uintptr
	spin       uintptr
	paged      pagedTable

	quantizeBlocks uintptr
	blockProduct   [2 * TileRows * maxBlockVectors]uintptr // for bytes, and then for nibbles

	pack, widenPanel, round [storedTypes]uintptr
	stored                  [storedTypes * TileRows]uintptr

	widenedPairs, nativePairs [TileRows * maxTileVectors]uintptr
	tallPairs                 [maxTileVectors / 2]uintptr
	pairColumns               [2]uintptr // without and with bfloat16 instructions
	pairRows                  uintptr
	winogradInput             uintptr
	winogradFilter            [PositionRows]uintptr
	winogradOutput            [BlockRows]uintptr
}

// Portable is plain Go. It runs everywhere, and is the oracle for the others.
var Portable = &ISA{Name: "generic", Lanes: 8, Panel: 16, Dots: portableDots, Blocks: &ISA{Lanes: 8, Panel: 16}, Pairs: portablePairs}

var portableDots = &ISA{Lanes: 8, Panel: 16, integer: true}

// Available returns what this machine can run, slowest first.
func Available() []*ISA { return append([]*ISA{Portable}, native()...) }

// Choose returns the instruction set that EBB_ISA names, or else the fastest.
func Choose() (*ISA, error) {
	all, want := Available(), os.Getenv("EBB_ISA")
	if want == "" {
		return all[len(all)-1], nil
	}
	var names []string
	for _, isa := range all {
		if strings.EqualFold(isa.Name, want) {
			return isa, nil
		}
		names = append(names, isa.Name)
	}
	return nil, fmt.Errorf("EBB_ISA is %q, but this build on this machine has only %s", want, strings.Join(names, ", "))
}

// Matrix is rows of consecutive floats, Stride apart.
type Matrix struct {
	Data   []float32
	Stride int
}

// From returns the part that starts at a row and column. An absent matrix stays absent.
func (m Matrix) From(row, col int) Matrix {
	if m.Data == nil {
		return m
	}
	return Matrix{m.Data[row*m.Stride+col:], m.Stride}
}

func (m Matrix) row(r, cols int) []float32 { return m.Data[r*m.Stride:][:cols] }

// check panics unless the matrix holds that many rows and columns.
func (m Matrix) check(rows, cols int) { _ = m.Data[(rows-1)*m.Stride+cols-1] }

// rowArgs is what the kernels that go row by row read.
type rowArgs struct {
	dst, a, b  Matrix
	c          []float32
	rows, cols int
	one        int
	f          Func
}
