package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindLinear, "Linear") }

// storedPacking arranges a quant.Matrix in the panels that kernel.Stored reads. The last panel is padded with
// whatever its memory held, and the results for those lanes are dropped.
type storedPacking struct {
	kernel.Stored
	outputs, rowBytes int
}

func (p storedPacking) Len() int { return roundUp(p.outputs, p.Panel) * p.rowBytes / 4 }

func (p storedPacking) Rows() (count, length, together int) { return p.outputs, p.rowBytes, p.Panel }

func (p storedPacking) Pack(dst, rows []byte, first int) {
	for len(rows) > 0 {
		n := min(len(rows)/p.rowBytes, p.Panel-first%p.Panel)
		p.Stored.Pack(p.panel(dst, first), first%p.Panel, rows[:n*p.rowBytes], p.rowBytes)
		rows, first = rows[n*p.rowBytes:], first+n
	}
}

// panel returns the panels from the one that has an output on.
func (p storedPacking) panel(packed []byte, output int) []byte {
	return packed[output/p.Panel*p.Panel*p.rowBytes:]
}

// packMatrix requests the matrix of a Linear or a LinearGrad in panels.
func (b *binder) packMatrix() storedPacking {
	m := op.MatrixOf(b.Node, 1)
	p := storedPacking{b.isa.Stored(m.Type), m.Rows, m.Type.Bytes(m.Cols)}
	b.In[1].Packing = p
	return p
}

// vectorsOf requests an input whose vectors along the last axis are contiguous and evenly spaced. It returns the
// distance between them.
func (b *binder) vectorsOf(input int) (stride int) {
	l := b.In[input].Layout
	last := len(l.Shape) - 1
	_, even := l.Sub(0, last).Step()
	stride, _ = b.requireLayout(input, even && l.Contiguous(last), tensor.Axes(last+1)).Sub(0, last).Step()
	return stride
}

// A linear computes a Linear. If the matrix is quantized, it first rounds all of its input. Each task then multiplies
// a block of rows by a span of outputs, a few panels at a time.
type linear struct {
	storedPacking
	blocks
	isa                     *kernel.ISA
	height, depth           int
	strideA, strideResidual int
	then                    epilogue
	rounded, sums, spare    scratchArea
	roundedBytes, sumsWidth int
}

const (
	// The sums of a task stay in the first-level cache until they are finished.
	maxLinearSums = 2 << 10
	// A block of rows stays in the second-level cache, and is at most so tall that reading the weights costs little.
	linearRowsBytes, maxLinearRows = 192 << 10, 128
	// Widened weights are multiplied a part of the depth at a time. That part of the rows and the sums must then stay
	// in the second-level cache together.
	maxWidenedRows, maxWidenedSums = 192, 24 << 10
	roundingCycles                 = 3 // for each element
)

func bindLinear(b *binder) {
	m := &linear{storedPacking: b.packMatrix(), isa: b.isa, strideA: b.vectorsOf(0), then: b.epilogue()}
	m.height, m.depth = b.Out[0].Shape.Len()/m.outputs, m.Type.Elements(m.rowBytes)
	if b.has(op.ResidualInput) {
		m.strideResidual, b.In[op.ResidualInput].Overwrite = b.vectorsOf(op.ResidualInput), true
	}
	b.rowMajor(op.BiasInput)
	b.Flops = 2 * int64(b.Out[0].Shape.Len()) * int64(m.depth)
	m.roundedBytes = m.RoundedBytes(m.depth)
	if m.roundedBytes > 0 {
		m.rounded = b.reserve(m.height*m.roundedBytes/4, 1)
		b.ranges(ceilDiv(m.height, m.TileRows), b.width(m.height*m.depth*roundingCycles), m.round)
	}
	width := b.width(b.productCycles(m.height, m.outputs, m.depth))
	tallest, sums := min(max(linearRowsBytes/max(m.roundedBytes, 1), shortBlock), maxLinearRows), maxLinearSums
	if m.Widens(m.height) {
		tallest, sums = maxWidenedRows, maxWidenedSums
	}
	m.rows = min(evenPartSize(m.height, tallest, m.TileRows), m.height)
	m.down = ceilDiv(m.height, m.rows)
	m.span = roundUp(ceilDiv(m.outputs, tasksPerProduct(width, m.down)), m.Panel)
	m.across = ceilDiv(m.outputs, m.span)
	m.sumsWidth = evenPartSize(m.span, sums/m.rows, m.Panel)
	m.sums, m.spare = b.reserve(m.rows*m.sumsWidth, width), b.reserve(m.ScratchLen(m.rows), width)
	b.add(m.down*m.across, width, m.compute)
}

func (m *linear) input(c *target.Call, row int) kernel.Matrix {
	return kernel.Matrix{Data: floats(c.In[0]), Stride: m.strideA}.From(row, 0)
}

func (m *linear) round(c *target.Call, firstTile, endTile, _ int) {
	first, end := firstTile*m.TileRows, min(endTile*m.TileRows, m.height)
	m.Round(m.rounded.bytes(c, 0)[first*m.roundedBytes:], m.input(c, first), end-first, m.depth)
}

func (m *linear) compute(c *target.Call, i, slot int) {
	down, from := m.task(i)
	row, to := down*m.rows, min(from+m.span, m.outputs)
	p := kernel.StoredProduct{
		A: m.input(c, row), Rounded: m.rounded.bytes(c, 0)[row*m.roundedBytes:], Scratch: m.spare.floats(c, slot),
		C: kernel.Matrix{Data: m.sums.floats(c, slot), Stride: m.sumsWidth}, Rows: min(m.rows, m.height-row), Depth: m.depth,
	}
	for col := from; col < to; col += m.sumsWidth {
		cols := min(m.sumsWidth, to-col)
		p.Weights, p.Panels = m.panel(c.In[1], col), ceilDiv(cols, m.Panel)
		m.Multiply(&p)
		m.finish(c, p.C, row, col, p.Rows, cols)
	}
}

// finish writes sums to their place in the result, with the bias, the residual and the functions that follow them.
func (m *linear) finish(c *target.Call, sums kernel.Matrix, row, col, rows, cols int) {
	out := kernel.Matrix{Data: floats(c.Out[0]), Stride: m.outputs}.From(row, col)
	if bias := optional(c, op.BiasInput); bias != nil {
		m.isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, kernel.Matrix{Data: bias[col:]}, rows, cols)
	}
	if residual := optional(c, op.ResidualInput); residual != nil {
		m.isa.Zip(kernel.Add, kernel.NoBroadcast, out, sums, kernel.Matrix{Data: residual, Stride: m.strideResidual}.From(row, col), rows, cols)
	} else {
		m.isa.Copy(out, sums, rows, cols)
	}
	m.then.apply(m.isa, out, rows, cols)
}
