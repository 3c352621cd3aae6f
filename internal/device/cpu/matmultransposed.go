package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A weight's gradient is a product whose A is transposed and whose depth is the whole batch. Read in place, each
// step of the depth takes another cache line of A, and with the usual widths these lines compete for the
// same few sets of the cache. So a large product of this kind copies each block of A into rows first. The
// terms are added in the same order either way.
const (
	minRepackedSide = 96 // with fewer rows or columns, the copy is not read often enough to pay
	maxRepackedRows = 44 * kernel.TileRows
	maxRepackedCols = 256
)

func (m *matMul) repacksA(rows int) bool {
	unpackedB := m.steps.rowStep+m.steps.colStep > 0
	return m.stepA != 0 && unpackedB && m.narrow == nil && min(rows, m.cols) >= minRepackedSide
}

// multiplyRepacked is like multiply. Each task packs both of its operands, so its block of the result is nearly
// square, and there are only as many blocks as it takes to keep the threads busy.
func (b *binder) multiplyRepacked(m *matMul, a, out, residual tensor.Layout) {
	m.matrixStacks, m.height = matrixStacks(false, a, out, residual)
	count := m.matrixStacks[1].batch.Shape.Len()
	width := b.width(b.productCycles(count*m.height, m.cols, m.depth))
	down, across := ceilDiv(m.height, maxRepackedRows), ceilDiv(m.cols, maxRepackedCols)
	for {
		m.rows, m.span = roundUp(ceilDiv(m.height, down), kernel.TileRows), roundUp(ceilDiv(m.cols, across), b.isa.Panel)
		m.down, m.across = ceilDiv(m.height, m.rows), ceilDiv(m.cols, m.span)
		tasks := count * m.down * m.across
		if tasks%width == 0 || tasks >= 4*width || m.rows <= shortBlock && m.span <= max(shortBlock, b.isa.Panel) {
			break
		}
		if m.rows >= m.span || m.span == b.isa.Panel {
			down++
		} else {
			across++
		}
	}
	stride := roundUp(m.depthStep, cacheLine/4) | cacheLine/4 // an odd number of cache lines
	blockA, blockB := b.reserve(m.rows*stride, width), b.reserve(m.depthStep*m.span, width)
	b.add(count*m.down*m.across, width, func(c *target.Call, i, slot int) {
		m.computeRepacked(c, i, kernel.Matrix{Data: blockA.floats(c, slot), Stride: stride}, blockB.floats(c, slot))
	})
}

func (m *matMul) computeRepacked(c *target.Call, i int, blockA kernel.Matrix, blockB []float32) {
	index := i / (m.down * m.across)
	down, from := m.task(i % (m.down * m.across))
	row, cols := down*m.rows, min(m.span, m.cols-from)
	rows := min(m.rows, m.height-row)
	a := kernel.Matrix{Data: m.matrixStacks[0].matrix(floats(c.In[0]), index).Data[row:], Stride: m.stepA}
	right := m.b.matrix(m.weights.floats(c), index).Data[from*m.steps.colStep:]
	out := m.matrixStacks[1].matrix(floats(c.Out[0]), index).From(row, from)
	start := m.matrixStacks[2].matrix(optional(c, op.ResidualInput), index).From(row, from)
	bias := kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, from)
	inRegisters, rest := m.then.split()
	for k := 0; k < m.depth; k += m.depthStep {
		p := kernel.Product{A: blockA, Rows: rows, Depth: min(m.depthStep, m.depth-k)}
		if k+p.Depth == m.depth {
			p.Then = inRegisters
		}
		packed := panels{m.isa, p.Depth, cols}
		m.isa.Transpose(blockA, a.From(k, 0), p.Depth, rows)
		packed.fill(blockB, right[k*m.steps.rowStep:], m.steps.rowStep, m.steps.colStep, 0, p.Depth)
		for col := 0; col < cols; col += m.isa.Panel {
			p.B, p.Cols = packed.at(blockB, 0, col).Data, min(m.isa.Panel, cols-col)
			p.C, p.Start, p.Bias = out.From(0, col), start.From(0, col), bias.From(0, col).Data
			m.isa.Multiply(&p)
		}
		start, bias = out, kernel.Matrix{}
	}
	rest.apply(m.isa, out, rows, cols)
}
