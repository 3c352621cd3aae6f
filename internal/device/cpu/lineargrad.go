package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindLinearGrad, "LinearGrad") }

// A linearGrad computes a LinearGrad from the panels that Linear reads. Each task has a span of the matrix's columns.
// It converts that to float32 a few hundred rows at a time, and multiplies as a MatMul would.
type linearGrad struct {
	storedPacking
	blocks
	isa                     *kernel.ISA
	height, cols            int
	strideA, strideResidual int
	converted, widened      scratchArea
}

// A task converts gradDepth rows of at most gradSpan columns at a time, unless a block is longer.
const gradDepth, gradSpan = 256, 128

func bindLinearGrad(b *binder) {
	m := &linearGrad{storedPacking: b.packMatrix(), isa: b.isa, strideA: b.vectorsOf(0)}
	m.cols = m.Type.Elements(m.rowBytes)
	m.height = b.Out[0].Shape.Len() / m.cols
	if b.has(op.ResidualInput) {
		m.strideResidual, b.In[op.ResidualInput].Overwrite = b.vectorsOf(op.ResidualInput), true
	}
	b.Flops = 2 * int64(b.Out[0].Shape.Len()) * int64(m.outputs)
	width := b.width(b.productCycles(m.height, m.cols, m.outputs))
	tasks := tasksPerProduct(width, 1)
	m.span = evenPartSize(m.cols, min(gradSpan, max(m.cols/tasks, gradSpan/4)), max(m.Type.BlockLen(), b.isa.Panel))
	m.across = ceilDiv(m.cols, m.span)
	m.rows = evenPartSize(m.height, max(m.height*m.across/tasks, 4*shortBlock), kernel.TileRows)
	m.down = ceilDiv(m.height, m.rows)
	m.converted, m.widened = b.reserve(min(gradDepth, m.outputs)*m.span, width), b.reserve(m.WidenLen(), width)
	b.add(m.down*m.across, width, m.compute)
}

func (m *linearGrad) compute(c *target.Call, i, slot int) {
	down, from := m.task(i)
	cols, end := min(m.span, m.cols-from), min((down+1)*m.rows, m.height)
	a, out := kernel.Matrix{Data: floats(c.In[0]), Stride: m.strideA}, kernel.Matrix{Data: floats(c.Out[0]), Stride: m.cols}
	start, converted := kernel.Matrix{Data: optional(c, op.ResidualInput), Stride: m.strideResidual}, m.converted.floats(c, slot)
	for k := 0; k < m.outputs; k, start = k+gradDepth, out {
		part := panels{m.isa, min(gradDepth, m.outputs-k), cols}
		for r := 0; r < part.depth; r += m.Panel {
			widened := m.Widen(m.widened.floats(c, slot), m.panel(c.In[1], k+r)[m.Type.Bytes(from)*m.Panel:], cols)
			part.fill(converted, widened.Data, 1, widened.Stride, r, min(m.Panel, part.depth-r))
		}
		for row := down * m.rows; row < end; row += shortBlock {
			p := kernel.Product{A: a.From(row, k), Depth: part.depth, Rows: min(shortBlock, end-row)}
			for col := 0; col < cols; col += m.isa.Panel {
				p.B, p.Cols = part.at(converted, 0, col).Data, min(m.isa.Panel, cols-col)
				p.C, p.Start = out.From(row, from+col), start.From(row, from+col)
				m.isa.Multiply(&p)
			}
		}
	}
}
