package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The bfloat16 kernels treat two numbers that are neighbours along the summed axis (a pair) as one element,
// so they reuse the float32 kernels' panels, windows and blocking. Weights are rounded to pairs as they are
// loaded. Activations stay float32 in memory, and are rounded into scratch just before they are multiplied.

// UseBFloat16 lets the compiler choose layers that multiply in bfloat16. Call it before anything is planned.
func (d *CPU) UseBFloat16() { d.bfloat16 = true }

// roundsOperands reports whether the compiler chose bfloat16 for the node.
func (b *binder) roundsOperands() bool { return b.Node.Attrs.Flag(op.BFloat16) }

// bindPairMatMul binds a MatMul whose right operand is one matrix.
func bindPairMatMul(b *binder) {
	out, residual := b.Out[0], b.Out[0]
	last := len(out.Shape) - 1
	a := b.rowsOf(0, out.Shape[:last-1])
	b.Flops = 2 * int64(out.Shape.Len()) * int64(a.Shape[last])
	if b.has(op.ResidualInput) {
		residual, b.In[op.ResidualInput].Overwrite = b.rowsOf(op.ResidualInput, out.Shape[:last-1]), true
	}
	b.rowMajor(op.BiasInput)
	b.multiplyPairs(b.Node.Attrs.Flag("transB"), a, out, residual)
}

// A pairMatMul is a matMul of pairs.
type pairMatMul struct {
	*product
	blocks
	height           int
	a, out, residual matrixStack
	weights          packed
	// rounded holds all of A if roundedOnce is set, and otherwise the rows that each thread is working on.
	rounded     scratchArea
	roundedOnce bool
}

// multiplyPairs is multiply for pairs. If byColumn is set, the weight is stored [cols][depth].
func (b *binder) multiplyPairs(byColumn bool, a, out, residual tensor.Layout) {
	last := len(out.Shape) - 1
	m := &pairMatMul{product: newProduct(b.isa.Pairs, out.Shape[last], a.Shape[last]/2, wholeRow, b.epilogue())}
	if byColumn {
		m.weights = b.pack(1, pairFilterPacking{m.panels, b.isa, 1, 1})
	} else {
		m.weights = b.pack(1, pairRowPacking{m.panels})
	}
	stacks, height := matrixStacks(true, a, out, residual)
	m.a, m.out, m.residual, m.height = stacks[0], stacks[1], stacks[2], height
	count := m.out.batch.Shape.Len()
	width := b.width(b.productCycles(count*height, m.cols, m.depth))
	m.blocks = m.splitBlocks(height, m.depthStep, tasksPerProduct(width, count))

	// Where many tasks share rows, rounding them in each would take a noticeable part of the time.
	m.roundedOnce = m.across > 2 && count == 1 && height > thinRows
	if m.roundedOnce {
		m.rounded = b.reserve(height*m.depth, 1)
		b.ranges(height, width, func(c *target.Call, first, end, _ int) {
			m.isa.PairColumns(m.roundedRows(c, 0).From(first, 0), m.a.matrix(floats(c.In[0]), 0).From(first, 0), end-first, 2*m.depth)
		})
	} else {
		m.rounded = b.reserve(min(m.step, height)*m.depth, width)
	}
	b.add(count*m.down*m.across, width, m.compute)
}

func (m *pairMatMul) roundedRows(c *target.Call, slot int) kernel.Matrix {
	return kernel.Matrix{Data: m.rounded.floats(c, slot), Stride: m.depth}
}

func (m *pairMatMul) compute(c *target.Call, i, slot int) {
	index := i / (m.down * m.across)
	down, col := m.task(i % (m.down * m.across))
	a, out := m.a.matrix(floats(c.In[0]), index), m.out.matrix(floats(c.Out[0]), index)
	residual, bias := m.residual.matrix(optional(c, op.ResidualInput), index), optional(c, op.BiasInput)
	for row, end := down*m.rows, min((down+1)*m.rows, m.height); row < end; row += m.step {
		p := kernel.Product{C: out.From(row, 0), Start: residual.From(row, 0), Bias: bias, Rows: min(m.step, end-row)}
		if m.roundedOnce {
			p.A = m.roundedRows(c, 0).From(row, 0)
		} else {
			p.A = m.roundedRows(c, slot)
			m.isa.PairColumns(p.A, a.From(row, 0), p.Rows, 2*m.depth)
		}
		m.block(&p, rightOperand{data: m.weights.floats(c)}, col, min(col+m.span, m.cols))
	}
}

// bindPairConv binds a convolution whose groups have an even number of input channels. It never uses
// Winograd's algorithm, whose transforms would magnify the rounding errors.
func bindPairConv(b *binder, w window, groups int) {
	if b.Method == nil {
		b.Method = byWindows
		if suitsTaps(&w, b.Node.Inputs[1].Shape[1]) {
			b.Method = byTaps
		}
	}
	if b.Method == byTaps {
		bindTapConv(b, w, groups, false)
		return
	}
	in := b.pixelsOf(0)
	out, residual := b.convResult()
	if groups == 1 && w.taps() == 1 && w[axisD].Stride*w[axisH].Stride*w[axisW].Stride == 1 && !w.padded() {
		order, addend := channelsLast(in), b.Out[0]
		if b.has(op.ResidualInput) {
			addend = b.In[op.ResidualInput].Layout
		}
		b.multiplyPairs(true, in.Permute(order), b.Out[0].Permute(order), addend.Permute(order))
		return
	}
	d := &denseConv{window: w, in: imageOf(in), out: out, residual: residual, groups: groups, channels: in.Shape[1] / groups / 2, pairs: b.isa.Pairs}
	tasks, width := d.prepare(b, d.pairs)
	d.weights = b.pack(1, pairFilterPacking{d.panels, b.isa, groups, w.taps()})
	b.add(tasks, width, d.compute)
}

// pairImage adds a phase that rounds all of input 0 into scratch, for the kernels that read it once for each tap.
// It returns the pairs, as an image with half the channels.
func (b *binder) pairImage() (packed, image) {
	in, isa := b.pixelsOf(0), b.isa.Pairs
	shape, from := slices.Clone(in.Shape), imageOf(in)
	shape[1] /= 2
	pairs, pixels, area := shape[1], shape[2:].Len(), b.reserve(shape.Len(), 1)
	b.ranges(shape[0]*pixels, b.width(shape.Len()/4), func(c *target.Call, first, end, _ int) {
		for first < end {
			n, pixel := first/pixels, first%pixels
			count := min(end-first, pixels-pixel)
			isa.PairColumns(kernel.Matrix{Data: area.floats(c, 0)[first*pairs:], Stride: pairs}, from.pixels(floats(c.In[0]), n, 0, 0, pixel), count, 2*pairs)
			first += count
		}
	})
	return packed{into: area}, imageOf(tensor.Ordered(shape, channelsLast(in)))
}
