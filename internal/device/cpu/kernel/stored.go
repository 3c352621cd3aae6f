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
	isa      *ISA   // for float32
	table    *table // nil for the portable kernels
	lanes    int    // of the table's vectors
	index    int    // in quant.Types
	integers bool   // rows are rounded, and multiplied as integers
}

const (
	storedTypes   = len(quant.Types)
	quantizedRows = 4 // in a tile of a quantized type

	// WidenDepth is the most columns of a panel that are widened at a time.
	WidenDepth = quant.MaxBlockLen
	// From minWidenedRows on, it is faster to widen floats once in scratch than in registers for each tile.
	minWidenedRows = 3 * TileRows
)

// Stored returns the kernels for a type.
func (isa *ISA) Stored(t quant.Type) Stored {
	s := Stored{Type: t, Panel: isa.Panel, units: unitsOf(t), isa: isa, table: isa.table, lanes: isa.Lanes}
	s.TileRows, s.index = TileRows, slices.Index(quant.Types[:], t)
	if b := isa.Blocks; t.Layout() != nil && b != nil && b.table != nil {
		s.TileRows, s.Panel, s.table, s.lanes, s.integers = quantizedRows, 2*b.Panel, b.table, b.Lanes, true
	}
	if t == quant.Q8_0 && s.table != nil && runtime.GOARCH == "amd64" { // whose instructions want one operand unsigned
		s.flip = 0x80808080
	}
	return s
}

// Widens reports whether Multiply converts the weights to float32 in scratch, given that many rows.
func (s *Stored) Widens(rows int) bool {
	return !s.integers && (s.table == nil || s.Type.Layout() != nil || rows >= minWidenedRows)
}

// ScratchLen returns the number of floats that Multiply needs as scratch, for at most that many rows.
func (s *Stored) ScratchLen(rows int) int {
	if s.Widens(rows) {
		return s.WidenLen()
	}
	return quantizedRows * s.Panel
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
	scratch               []float32
	strideA, depth, tiles int
	at, step              storedOffsets
}

// storedOffsets are in bytes.
type storedOffsets struct{ a, weights, c int }

// Multiply computes a product. An element's bits depend only on its row of A and its row of the matrix.
func (s *Stored) Multiply(p *StoredProduct) {
	panelBytes := s.Panel * s.Type.Bytes(p.Depth)
	p.C.check(p.Rows, p.Panels*s.Panel)
	_, _ = p.Weights[p.Panels*panelBytes-1], p.Scratch[s.ScratchLen(p.Rows)-1]
	if s.Widens(p.Rows) {
		s.multiplyWidened(p, panelBytes)
		return
	}
	a := storedArgs{a: p.Rounded, weights: p.Weights, c: p.C, scratch: p.Scratch, strideA: p.A.Stride, depth: p.Depth}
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

// multiplyWidened adds the same products in the same order as the kernels that widen floats in registers.
func (s *Stored) multiplyWidened(p *StoredProduct, panelBytes int) {
	part := func(k, panel int) []byte {
		return p.Weights[panel*panelBytes:][s.Type.Bytes(k)*s.Panel : s.Type.Bytes(min(k+WidenDepth, p.Depth))*s.Panel]
	}
	for k := 0; k < p.Depth; k += WidenDepth {
		for panel := range p.Panels {
			product := Product{A: p.A.From(0, k), Depth: min(WidenDepth, p.Depth-k), C: p.C.From(0, panel*s.Panel), Rows: p.Rows, Cols: s.Panel}
			product.B = s.Widen(p.Scratch, part(k, panel), product.Depth).Data
			if k > 0 {
				product.Start = product.C
			}
			if panel+1 < p.Panels {
				product.Ahead = tensor.As[float32](part(k, panel+1))
			} else if k+WidenDepth < p.Depth {
				product.Ahead = tensor.As[float32](part(k+WidenDepth, 0))
			}
			s.isa.Multiply(&product)
		}
	}
}
