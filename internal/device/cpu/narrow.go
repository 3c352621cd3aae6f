package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// narrowWeights is the right operand of a product, kept in its quantized or half-precision type. Each
// panel is converted to float32 just before use, in a buffer that stays in the cache.
type narrowWeights struct {
	narrowPacking
	packed
	kind          kernel.Kind
	shift         float32
	block         int // rows that share their scales, or 0 if there are none
	table         panels
	scales, zeros packed
}

// narrowPacking arranges narrow elements in panels. If nibbles is set, each byte holds two
// neighbouring rows of one column.
type narrowPacking struct {
	panels
	size                int
	transposed, nibbles bool
	nibbleBias          byte // makes a nibble unsigned
}

// bytesOf returns the size of some rows of some columns.
func (p narrowPacking) bytesOf(rows, cols int) int {
	if p.nibbles {
		return rows / 2 * cols
	}
	return rows * cols * p.size
}

func (p narrowPacking) Len() int { return ceilDiv(p.bytesOf(p.depth, p.isa.Padded(p.cols)), 4) }

func (p narrowPacking) Rows() (count, length, together int) {
	switch {
	case p.transposed:
		return p.cols, p.depth, p.isa.Panel
	case p.nibbles:
		return p.depth / 2, 2 * p.cols, 8
	}
	return p.depth, p.cols, 16
}

func (p narrowPacking) Columns() (count, unit int) {
	if p.transposed {
		return 0, 0
	}
	return p.cols, p.isa.Panel
}

func (p narrowPacking) Strip(first, count int) (strip weight.Packing, offset int) {
	p.cols = count
	return p, p.bytesOf(p.depth, first)
}

// line returns a panel from row k on.
func (p narrowPacking) line(data []byte, k, col int) kernel.Bytes {
	width := p.isa.Padded(min(p.isa.Panel, p.cols-col))
	return kernel.Bytes{Data: data[p.bytesOf(p.depth, col)+p.bytesOf(k, width):], Stride: width * p.size}
}

func (p narrowPacking) Pack(dst, rows []byte, first int) {
	_, length, _ := p.Rows()
	for i, row := range slices.Collect(slices.Chunk(rows, length*p.size)) {
		if p.transposed {
			lane := (first + i) % p.isa.Panel
			to := p.line(dst, 0, first+i-lane)
			p.put(to.Data[lane*p.size:], to.Stride/p.size, row, row[min(1, len(row)):], p.bytesOf(p.depth, 1)/p.size, length*p.size/p.bytesOf(p.depth, 1))
			continue
		}
		for col, k := 0, (first+i)*length/p.cols; col < p.cols; col += p.isa.Panel {
			p.put(p.line(dst, k, col).Data, 1, row[col*p.size:], row[(length-p.cols+col)*p.size:], min(p.isa.Panel, p.cols-col), 1)
		}
	}
}

// put copies n elements, with stride to in dst and stride from in src. For 4-bit elements, next
// supplies the high nibbles.
func (p narrowPacking) put(dst []byte, to int, src, next []byte, n, from int) {
	switch {
	case p.nibbles:
		for i := range n {
			dst[i*to] = (src[i*from]+p.nibbleBias)&15 | (next[i*from]+p.nibbleBias)<<4
		}
	case to == 1:
		copy(dst, src[:n*p.size])
	case p.size == 1:
		for i, x := range src[:n] {
			dst[i*to] = x
		}
	default:
		out := tensor.As[uint16](dst)
		for i, x := range tensor.As[uint16](src)[:n] {
			out[i*to] = x
		}
	}
}

func (b *binder) narrowWeights(m *matMul) {
	const thinDepth = 96 // of a buffer that stays in the first-level cache, since it is read just once
	t := b.Node.Inputs[1].Type
	w := &narrowWeights{kind: narrowKinds[t], block: b.Node.Attrs.Int("block", 0)}
	w.narrowPacking = narrowPacking{panels: m.panels, size: t.Size(), transposed: b.Node.Attrs.Flag("transB")}
	w.nibbles = tensor.Bits(t) < 8 && m.depth%2 == 0 && w.block%2 == 0
	if w.nibbles && w.kind == kernel.Int8 {
		w.nibbleBias, w.shift = 8, -8
	}
	if w.block > 0 {
		w.table = panels{b.isa, ceilDiv(m.depth, w.block), m.cols}
		var packing weight.Packing = rowPacking{w.table}
		if w.transposed {
			packing = filterPacking{w.table, 1, 1}
		}
		w.scales = b.pack(op.NarrowScale, packing)
		if b.has(op.NarrowZero) {
			w.zeros = b.pack(op.NarrowZero, packing)
		}
	}
	w.packed = b.pack(1, w.narrowPacking)
	if b.Out[0].Shape.Len()/m.cols <= 2*thinRows {
		m.depthStep = thinDepth
	}
	m.narrow, m.weights, m.depthStep = w, w.packed, roundUp(m.depthStep, 2)
}

const maxPanel = 64

var noScales, noOffsets = slices.Repeat([]float32{1}, maxPanel), make([]float32, maxPanel)

// multiplyRows computes the whole panels among columns [from, to) if p has so few rows that converting the weights
// for each, in registers, costs less than a pass through the buffer. It returns the first column that is left.
func (w *narrowWeights) multiplyRows(c *target.Call, p *kernel.Product, then epilogue, from, to int) int {
	const maxRows = 2
	isa := w.isa
	end := to - (to-from)%isa.Panel
	if p.Rows > maxRows || p.StepA != 0 || end == from || !isa.MultipliesNarrowRows() || (w.size == 1) != (w.block > 0) {
		return from
	}
	inRegisters, rest := then.split()
	row := kernel.NarrowProduct{Product: kernel.Product{Depth: w.depth, Then: inRegisters}, Kind: w.kind, Shift: w.shift, Block: w.block}
	if w.nibbles {
		row.Kind = kernel.LowNibble
	}
	for col := from; col < end; col += isa.Panel {
		row.Weights, row.Bias = w.line(w.bytes(c), 0, col).Data, kernel.Matrix{Data: p.Bias}.From(0, col).Data
		if w.block > 0 {
			row.Scales = w.table.at(w.scales.floats(c), 0, col).Data
		}
		if w.zeros.input != 0 {
			row.Zeros = w.table.at(w.zeros.floats(c), 0, col).Data
		}
		for r := range p.Rows {
			row.A, row.C, row.Start = p.A.From(r, 0), p.C.From(r, col), p.Start.From(r, col)
			isa.MultiplyNarrowRow(&row)
		}
	}
	rest.apply(isa, p.C.From(0, from), p.Rows, end-from)
	return end
}

// widen writes some rows of the panel at a column to a buffer.
func (w *narrowWeights) widen(c *target.Call, buffer []float32, k, depth, col int) {
	isa, width := w.isa, w.isa.Padded(min(w.isa.Panel, w.cols-col))
	var zeroOffsets [maxPanel]float32
	for end := k + depth; k < end; {
		rows, shift, scales, offsets := end-k, w.shift, noScales, noOffsets
		if w.block > 0 {
			rows, scales = min(rows, w.block-k%w.block), w.table.at(w.scales.floats(c), k/w.block, col).Data
		}
		if w.zeros.input != 0 { // without them, shift * scale is exact, so it makes no difference where that is added
			shift, offsets = 0, zeroOffsets[:]
			both := kernel.Matrix{Data: offsets}
			isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: -1, Beta: w.shift}, both, w.table.at(w.zeros.floats(c), k/w.block, col), 1, width)
			isa.Zip(kernel.Mul, kernel.NoBroadcast, both, both, kernel.Matrix{Data: scales}, 1, width)
		}
		if src := w.line(w.bytes(c), k, col); w.nibbles {
			isa.Widen(kernel.LowNibble, kernel.Matrix{Data: buffer, Stride: 2 * width}, src, shift, scales, offsets, rows/2, width)
			isa.Widen(kernel.HighNibble, kernel.Matrix{Data: buffer[width:], Stride: 2 * width}, src, shift, scales, offsets, rows/2, width)
		} else {
			isa.Widen(w.kind, kernel.Matrix{Data: buffer, Stride: width}, src, 0, scales, offsets, rows, width)
		}
		k, buffer = k+rows, buffer[rows*width:]
	}
}
