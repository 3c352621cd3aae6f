package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindAttention, "BlockAttention") }

const (
	maskInput   = 3
	scoreFloats = 8 << 10
	// A mask value this low gives a key zero weight, provided that some other key is not masked.
	maskedOut = -1e30
)

// attention processes a block of queries of one head at a time, so the full matrix of scores never
// exists. A thread packs a head's keys and values once, and reuses them for all its blocks of that
// head.
type attention struct {
	keys, values       panels
	q, k, v, mask, out matrixStack
	kSteps, vSteps     rightOperand
	queries, block     int
	perHead            int // blocks of queries
	scale              float32
	zeroesNaN          bool
	packedK, packedV   scratchArea
	scores             scratchArea
	// seen caches, for each thread, the offset of the last mask that it read, followed by the number of
	// visible keys for each block of queries.
	seen scratchArea
}

func bindAttention(b *binder) {
	a, width := b.attention(b.Out[0].Shape)
	a.out = b.outputWithHeadOrder(0, 0)
	batch := a.q.batch.Shape.Len()
	parts := min(tasksPerProduct(width, batch), a.perHead, width)
	b.add(batch*parts, width, func(c *target.Call, i, slot int) { a.head(c, i/parts, i%parts, parts, slot) })
}

// outputWithHeadOrder gives an output the same order of heads in memory as an input, so that merging
// the heads afterwards needs no copy.
func (b *binder) outputWithHeadOrder(output, input int) matrixStack {
	shape := b.Out[output].Shape
	last, order := len(shape)-1, tensor.Axes(len(shape))
	if l := b.In[input].Layout; len(l.Shape) == len(shape) {
		order = append(l.Sub(0, last).Order(), last)
	}
	b.Out[output] = tensor.Ordered(shape, order)
	return stackOf(b.Out[output])
}

func stackOf(l tensor.Layout) matrixStack {
	all, _ := matrixStacks(false, l)
	return all[0]
}

// attention prepares attention for a result of the given shape, and returns how many threads are worth
// using.
func (b *binder) attention(shape tensor.Shape) (a *attention, width int) {
	n, last := b.Node, len(shape)-1
	batch, keys := shape[:last-1], n.Inputs[2].Shape[len(n.Inputs[2].Shape)-2]
	q := b.rowsOf(0, batch)
	a = &attention{
		keys: panels{b.isa, q.Shape[last], keys}, values: panels{b.isa, keys, shape[last]}, q: stackOf(q),
		queries: shape[last-1], scale: n.Attrs.Float("scale", 1), zeroesNaN: n.Attrs.Flag("zeroesNaN"),
	}
	a.k, a.kSteps = b.panelSource(1, batch)
	a.v, a.vSteps = b.panelSource(2, batch)
	if b.has(maskInput) {
		a.mask = stackOf(b.rowsOf(maskInput, batch).Broadcast(append(shape[:last:last], keys)))
	}
	depth := a.keys.depth + a.values.cols
	b.Flops = 2 * int64(batch.Len()*a.queries) * int64(keys*depth)
	width = b.width(b.productCycles(batch.Len()*a.queries, keys, depth))
	a.block = evenPartSize(a.queries, min(max(scoreFloats/keys, 4*kernel.TileRows), shortBlock), kernel.TileRows)
	a.perHead = ceilDiv(a.queries, a.block)
	a.packedK, a.packedV = b.reserve(a.keys.size(), width), b.reserve(a.values.size(), width)
	a.scores, a.seen = b.reserve(a.block*a.scoreStride(), width), b.reserve(2*(1+a.perHead), width)
	b.serial(func(c *target.Call) {
		for slot := range width {
			a.seen.ints(c, slot)[0] = -1
		}
	})
	return a, width
}

// scoreStride is never a large power of two, which would put all rows in one cache set.
func (a *attention) scoreStride() int { return roundUp(a.keys.cols, 32) + 16 }

// packKeys packs a head's keys, scaled.
func (a *attention) packKeys(c *target.Call, head, slot int) {
	keys := kernel.Matrix{Data: a.packedK.floats(c, slot)}
	a.keys.fill(keys.Data, a.k.matrix(floats(c.In[1]), head).Data, a.kSteps.rowStep, a.kSteps.colStep, 0, a.keys.depth)
	if a.scale != 1 {
		a.keys.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: a.scale}, keys, keys, 1, a.keys.size())
	}
	if known, at := a.seen.ints(c, slot), a.mask.batch.Offset(head); known[0] != at { // heads mostly share their mask
		clear(known)
		known[0] = at
	}
}

// times computes p.C = p.Start + p.A*B for the first cols columns, where B is the first p.Depth rows
// of packed.
func (m panels) times(p kernel.Product, packed []float32, cols int) {
	c, start := p.C, p.Start
	for col := 0; col < cols; col += m.isa.Panel {
		p.B, p.Cols, p.C, p.Start = m.at(packed, 0, col).Data, min(m.isa.Panel, m.cols-col), c.From(0, col), start.From(0, col)
		m.isa.Multiply(&p)
	}
}

// attentionWeights returns the softmax weights of a block of queries, and the number of leading keys
// that they cover. All later keys have zero weight.
func (a *attention) attentionWeights(c *target.Call, head, row, rows, slot int) (weights kernel.Matrix, seen int) {
	mask, known := a.mask.matrix(optional(c, maskInput), head).From(row, 0), &a.seen.ints(c, slot)[1+row/a.block]
	if *known == 0 {
		*known = a.visibleKeys(mask, rows)
	}
	weights, seen = kernel.Matrix{Data: a.scores.floats(c, slot), Stride: a.scoreStride()}, *known
	q := a.q.matrix(floats(c.In[0]), head).From(row, 0)
	a.keys.times(kernel.Product{A: q, Depth: a.keys.depth, Rows: rows, C: weights, Start: mask}, a.packedK.floats(c, slot), seen)
	a.keys.isa.Softmax(weights, weights, rows, seen)
	for r := 0; r < rows && a.zeroesNaN; r++ {
		if line := weights.From(r, 0).Data[:seen]; math.IsNaN(float64(line[0])) {
			clear(line)
		}
	}
	return weights, seen
}

// head computes every parts-th block of a head's queries.
func (a *attention) head(c *target.Call, head, part, parts, slot int) {
	values, out := a.packedV.floats(c, slot), a.out.matrix(floats(c.Out[0]), head)
	a.packKeys(c, head, slot)
	a.values.fill(values, a.v.matrix(floats(c.In[2]), head).Data, a.vSteps.rowStep, a.vSteps.colStep, 0, a.values.depth)
	for row := part * a.block; row < a.queries; row += parts * a.block {
		rows := min(a.block, a.queries-row)
		weights, seen := a.attentionWeights(c, head, row, rows, slot)
		a.values.times(kernel.Product{A: weights, Depth: seen, Rows: rows, C: out.From(row, 0)}, values, a.values.cols)
	}
}

// visibleKeys returns how many leading keys a block of queries must attend to. A causal or padding
// mask hides the trailing keys, which can be skipped as long as every query has at least one key that
// is not masked.
func (a *attention) visibleKeys(mask kernel.Matrix, rows int) int {
	all, seen := a.keys.cols, 1
	if mask.Data == nil {
		return all
	}
	if mask.Stride == 0 {
		rows = 1
	}
	for r := rows - 1; r >= 0 && seen < all; r-- {
		line, end := mask.From(r, 0).Data[:all], all
		for end > seen && line[end-1] <= maskedOut {
			end--
		}
		seen = end
		for end > 0 && !(line[end-1] > maskedOut/2) {
			end--
		}
		if end == 0 {
			return all
		}
	}
	return seen
}
