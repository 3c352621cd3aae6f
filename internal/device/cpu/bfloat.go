package cpu

import (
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

// pairRowPacking is rowPacking for pairs. Each of its rows is two rows of the source.
type pairRowPacking struct{ panels }

func (p pairRowPacking) Len() int { return p.size() }

func (p pairRowPacking) Rows() (count, length, together int) { return p.depth, 2 * p.cols, 8 }

func (p pairRowPacking) Pack(packed, source []byte, first int) {
	rows := kernel.Matrix{Data: floats(source), Stride: 2 * p.cols}
	for col := 0; col < p.cols; col += p.isa.Panel {
		p.isa.PairRows(p.at(floats(packed), first, col), rows.From(0, col), rows.From(0, p.cols+col), len(rows.Data)/rows.Stride, min(p.isa.Panel, p.cols-col))
	}
}

// pairFilterPacking is filterPacking for pairs of channels.
type pairFilterPacking struct {
	panels
	floats       *kernel.ISA
	groups, taps int
}

func (p pairFilterPacking) Len() int { return p.groups * p.size() }

func (p pairFilterPacking) Rows() (count, length, together int) {
	return p.groups * p.cols, 2 * p.depth, p.isa.Panel
}

func (p pairFilterPacking) Pack(packed, source []byte, first int) {
	for rows, length := floats(source), 2*p.depth; len(rows) > 0; {
		group, col := first/p.cols, first%p.cols
		lane := col % p.isa.Panel
		n := min(len(rows)/length, p.isa.Panel-lane, p.cols-col)
		p.packFilters(p.at(floats(packed)[group*p.size():], 0, col-lane).From(0, lane), kernel.Matrix{Data: rows, Stride: length}, n)
		rows, first = rows[n*length:], first+n
	}
}

// packFilters packs n filters into neighbouring columns of a panel. It transposes them a part at a time into
// a buffer, where the two halves of a pair are then in the same column.
func (p pairFilterPacking) packFilters(to, filters kernel.Matrix, n int) {
	const maxPairs = 32
	var storage [2 * maxPairs * maxPanel]float32
	buffer := kernel.Matrix{Data: storage[:], Stride: maxPanel}
	pairs, step := p.depth/p.taps, max(maxPairs/p.taps, 1)
	byTap := func(pair, tap int) kernel.Matrix {
		return kernel.Matrix{Data: to.From(tap*pairs+pair, 0).Data, Stride: pairs * to.Stride}
	}
	for pair := 0; pair < pairs; pair += step {
		count, from := min(step, pairs-pair), filters.From(0, 2*pair*p.taps)
		switch {
		case p.taps == 1:
			p.floats.Transpose(buffer, from, n, 2*count)
			even := kernel.Matrix{Data: buffer.Data, Stride: 2 * maxPanel}
			p.isa.PairRows(to.From(pair, 0), even, even.From(0, maxPanel), count, n)
		case p.taps <= maxPairs:
			p.floats.Transpose(buffer, from, n, 2*count*p.taps)
			for i := range count {
				p.isa.PairRows(byTap(pair+i, 0), buffer.From(2*i*p.taps, 0), buffer.From((2*i+1)*p.taps, 0), p.taps, n)
			}
		default:
			for tap := 0; tap < p.taps; tap += maxPairs {
				taps, second := min(maxPairs, p.taps-tap), buffer.From(maxPairs, 0)
				p.floats.Transpose(buffer, from.From(0, tap), n, taps)
				p.floats.Transpose(second, from.From(0, p.taps+tap), n, taps)
				p.isa.PairRows(byTap(pair, tap), buffer, second, taps, n)
			}
		}
	}
}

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

// bindPairConv binds a convolution whose groups have an even number of input channels.
func bindPairConv(b *binder, w window, groups int) {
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
