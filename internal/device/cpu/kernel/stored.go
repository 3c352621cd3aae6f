package kernel

import (
	"runtime"
	"slices"

	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Stored is the kernels for matrices of one quant.Type, which multiply by a matrix without converting it first.
// They read it in panels of Panel rows, which Pack describes, and each lane of a vector works on one of those rows.
type Stored struct {
	Type  quant.Type
	Panel int
	// TileRows is how many rows of the other operand are multiplied together.
	TileRows int

	units
	table *table // nil for the portable kernels
	index int    // in quant.Types
}

const (
	storedTypes   = len(quant.Types)
	quantizedRows = 4 // in a tile of a quantized type

	// A rounded block is roundedLen signed bytes, their scale and their scaled sum as float32s, and for each half of it
	// the four bytes that the kernel starts its integer sums from.
	roundedLen   = 32
	roundedBytes = roundedLen + 16

	maxGroupFactors = 16 // the scales and offsets in one block of weights
)

// Stored returns the kernels for a type.
func (isa *ISA) Stored(t quant.Type) Stored {
	s := Stored{Type: t, Panel: isa.Panel, TileRows: TileRows, units: unitsOf(t), table: isa.table, index: slices.Index(quant.Types[:], t)}
	switch {
	case t.Layout() == nil:
	case isa.Blocks == nil:
		s.table = nil
	default:
		s.table, s.Panel, s.TileRows = isa.Blocks.table, 2*isa.Blocks.Panel, quantizedRows
	}
	if t == quant.Q8_0 && s.table != nil && runtime.GOARCH == "amd64" { // whose instructions want one operand unsigned
		s.flip = 0x80808080
	}
	return s
}

// RoundedBytes returns the size of a row of that depth after Round. It is 0 if Multiply takes floats instead.
func (s *Stored) RoundedBytes(depth int) int {
	if s.table == nil || s.Type.Layout() == nil {
		return 0
	}
	return depth / roundedLen * roundedBytes
}

// ScratchLen returns the number of floats that Multiply needs as scratch.
func (s *Stored) ScratchLen() int { return maxGroupFactors * s.Panel }

type roundArgs struct {
	dst          []byte
	src          []float32
	blocks, step int
}

// Round turns rows of floats into signed bytes, with a scale for each block of 32. A row's numbers depend on no other
// row, but the rows of each tile have their blocks interleaved. So Multiply must be given whole tiles, or the last rows.
func (s *Stored) Round(dst []byte, src Matrix, rows, depth int) {
	size := s.RoundedBytes(depth)
	dst = dst[:rows*size]
	for r := range rows {
		first := r - r%s.TileRows
		height := min(s.TileRows, rows-first)
		a := roundArgs{dst[first*size+(r-first)*roundedBytes:], src.row(r, depth), depth / roundedLen, height * roundedBytes}
		callFlushing(s.table.round[s.index], &a)
	}
}

// StoredProduct describes C = A times the transpose of some whole panels. None of its sizes may be 0.
type StoredProduct struct {
	// A is read if RoundedBytes is 0, and otherwise Rounded.
	A       Matrix
	Rounded []byte
	Weights []byte
	C       Matrix
	Scratch []float32

	Rows, Panels, Depth int
}

// storedArgs describes a line of tiles, either down the rows or across the panels.
type storedArgs struct {
	a, weights            []byte
	c                     Matrix
	scales                []float32
	strideA, steps, tiles int
	at, step              storedOffsets
}

// storedOffsets are in bytes.
type storedOffsets struct{ a, weights, c int }

// Multiply computes a product. An element's bits depend only on its row of A and its row of the matrix.
func (s *Stored) Multiply(p *StoredProduct) {
	panelBytes := s.Panel * s.Type.Bytes(p.Depth)
	p.C.check(p.Rows, p.Panels*s.Panel)
	_, _ = p.Weights[p.Panels*panelBytes-1], p.Scratch[s.ScratchLen()-1]
	if s.table == nil {
		s.multiplyPortably(p, panelBytes)
		return
	}
	a := storedArgs{a: p.Rounded, weights: p.Weights, c: p.C, scales: p.Scratch, strideA: p.A.Stride, steps: p.Depth / s.Type.BlockLen()}
	rowBytes := s.RoundedBytes(p.Depth)
	if rowBytes == 0 {
		p.A.check(p.Rows, p.Depth)
		a.a, rowBytes = tensor.Raw(p.A.Data), 4*p.A.Stride
	} else {
		_ = p.Rounded[p.Rows*rowBytes-1]
	}
	kernels := s.table.stored[s.index*TileRows:]
	if p.Rows <= s.TileRows {
		a.tiles, a.step = p.Panels, storedOffsets{weights: panelBytes, c: 4 * s.Panel}
		callFlushing(kernels[p.Rows-1], &a)
		return
	}
	a.step = storedOffsets{a: s.TileRows * rowBytes, c: s.TileRows * 4 * p.C.Stride}
	for panel := range p.Panels {
		a.tiles, a.at = p.Rows/s.TileRows, storedOffsets{weights: panel * panelBytes, c: 4 * panel * s.Panel}
		callFlushing(kernels[s.TileRows-1], &a)
		if rest := p.Rows % s.TileRows; rest > 0 {
			a.tiles = 1
			callFlushing(kernels[rest-1], &a)
		}
	}
}

// multiplyPortably decodes the weights, and so has no need to round A.
func (s *Stored) multiplyPortably(p *StoredProduct, panelBytes int) {
	for col := range p.Panels * s.Panel {
		for r := range p.Rows {
			p.C.Data[r*p.C.Stride+col] = 0
		}
		for k := 0; k < p.Depth; k += quant.MaxBlockLen {
			weights := p.Scratch[:min(quant.MaxBlockLen, p.Depth-k)]
			s.Decode(weights, p.Weights[col/s.Panel*panelBytes:], col%s.Panel, k)
			for r := range p.Rows {
				var sum float32
				for i, x := range p.A.From(r, k).Data[:len(weights)] {
					sum += x * weights[i]
				}
				p.C.Data[r*p.C.Stride+col] += sum
			}
		}
	}
}
