package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindAttention, "BlockAttention") }

const (
	scoreFloats = 8 << 10
	// Threads share one packed copy of keys and values that have this many elements.
	longHeadFloats = 256 << 10
	// A mask value this low gives a key zero weight, provided that some other key is not masked.
	maskedOut = -1e30
)

// attention processes a block of queries of one head at a time, so the full matrix of scores never
// exists. A thread packs a head's keys and values once, and reuses them for all its blocks of that
// head. Long heads are instead computed one after another, by all threads from one packed copy.
type attention struct {
	keys, values       panels
	q, k, v, mask, out matrixStack
	formula            *maskFormula   // in place of mask
	pairs              *pairAttention // set if the products are in bfloat16
	sharesHeads        bool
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
	if a.sharesHeads {
		for head := range batch {
			b.add(2, width, func(c *target.Call, i, _ int) {
				if i == 0 {
					a.packKeys(c, head, 0)
				} else {
					a.packValues(c, head, 0)
				}
			})
			// Under a causal mask the last blocks take longest, so they go first.
			b.add(a.perHead, width, func(c *target.Call, i, slot int) { a.attend(c, head, a.perHead-1-i, slot) })
		}
		return
	}
	parts := min(tasksPerProduct(width, batch), a.perHead, width)
	b.add(batch*parts, width, func(c *target.Call, i, slot int) {
		a.packKeys(c, i/parts, slot)
		a.packValues(c, i/parts, slot)
		for block := i % parts; block < a.perHead; block += parts {
			a.attend(c, i/parts, block, slot)
		}
	})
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
	if b.has(op.MaskInput) {
		a.mask = stackOf(b.rowsOf(op.MaskInput, batch).Broadcast(append(shape[:last:last], keys)))
	}
	depth := a.keys.depth + a.values.cols
	b.Flops = 2 * int64(batch.Len()*a.queries) * int64(keys*depth)
	width = b.width(b.productCycles(batch.Len()*a.queries, keys, depth))
	a.block = evenPartSize(a.queries, min(max(scoreFloats/keys, 4*kernel.TileRows), shortBlock), kernel.TileRows)
	a.perHead = ceilDiv(a.queries, a.block)
	a.formula = b.maskFormula(append(shape[:last:last], keys), width)
	a.sharesHeads = n.Op == "BlockAttention" && keys*depth >= longHeadFloats && a.perHead >= 2*width
	copies := a.packedSlot(width-1) + 1
	a.packedK, a.packedV = b.reserve(a.keys.size(), copies), b.reserve(a.values.size(), copies)
	a.scores, a.seen = b.reserve(a.block*a.scoreStride(), width), b.reserve(2*(1+a.perHead), width)
	if b.roundsOperands() {
		a.pairs = b.pairAttention(a, width)
	}
	b.serial(func(c *target.Call) {
		for slot := range width {
			a.seen.ints(c, slot)[0] = -1
		}
	})
	return a, width
}

// scoreStride is never a large power of two, which would put all rows in one cache set.
func (a *attention) scoreStride() int { return roundUp(a.keys.cols, 32) + 16 }

// packedSlot returns the slot that has the packed keys and values for a thread's slot.
func (a *attention) packedSlot(slot int) int {
	if a.sharesHeads {
		return 0
	}
	return slot
}

// packKeys packs a head's keys, scaled.
func (a *attention) packKeys(c *target.Call, head, slot int) {
	keys := kernel.Matrix{Data: a.packedK.floats(c, slot)}
	a.keys.fill(keys.Data, a.k.matrix(floats(c.In[1]), head).Data, a.kSteps.rowStep, a.kSteps.colStep, 0, a.keys.depth)
	if a.scale != 1 {
		a.keys.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: a.scale}, keys, keys, 1, a.keys.size())
	}
	if a.pairs != nil {
		a.pairs.keys.pairInPlace(keys.Data, a.keys)
	}
}

func (a *attention) packValues(c *target.Call, head, slot int) {
	a.values.fill(a.packedV.floats(c, slot), a.v.matrix(floats(c.In[2]), head).Data, a.vSteps.rowStep, a.vSteps.colStep, 0, a.values.depth)
	if a.pairs != nil {
		a.pairs.values.pairInPlace(a.packedV.floats(c, slot), a.values)
	}
}

// times computes p.C = p.Start + p.A*B, where B is the part of packed that has p.Depth rows from firstRow on,
// and columns [firstCol, endCol). firstCol must start a panel.
func (m panels) times(p kernel.Product, packed []float32, firstRow, firstCol, endCol int) {
	c, start := p.C, p.Start
	for col := firstCol; col < endCol; col += m.isa.Panel {
		p.B, p.Cols = m.at(packed, firstRow, col).Data, min(m.isa.Panel, m.cols-col)
		p.C, p.Start = c.From(0, col-firstCol), start.From(0, col-firstCol)
		m.isa.Multiply(&p)
	}
}

// blockMask returns the mask of a block of queries, and the range of keys that it does not let them skip.
// A mask from a formula is written to scores.
func (a *attention) blockMask(c *target.Call, head, row, rows, slot int, scores kernel.Matrix) (mask kernel.Matrix, first, end int) {
	if a.formula != nil && a.formula.readsScores {
		return kernel.Matrix{}, 0, a.keys.cols
	}
	if a.formula != nil {
		block := maskBlock{maskFormula: a.formula, call: c, head: head, row: row, rows: rows, slot: slot, out: scores}
		first, end = block.write(a.keys.cols)
		return scores, first, end
	}
	cache := a.seen.ints(c, slot)
	if at := a.mask.batch.Offset(head); cache[0] != at { // heads mostly share their mask
		clear(cache)
		cache[0] = at
	}
	mask, known := a.mask.matrix(optional(c, op.MaskInput), head).From(row, 0), &cache[1+row/a.block]
	if *known == 0 {
		*known = a.visibleKeys(mask, rows)
	}
	return mask, 0, *known
}

// attentionWeights returns the softmax weights of a block of queries for keys [first, first+seen). All
// other keys have zero weight.
func (a *attention) attentionWeights(c *target.Call, head, row, rows, slot int) (weights kernel.Matrix, first, seen int) {
	scores := kernel.Matrix{Data: a.scores.floats(c, slot), Stride: a.scoreStride()}
	mask, first, end := a.blockMask(c, head, row, rows, slot, scores)
	weights, seen = scores.From(0, first), end-first
	q, keys := a.q.matrix(floats(c.In[0]), head).From(row, 0), a.packedK.floats(c, a.packedSlot(slot))
	p := kernel.Product{A: q, Depth: a.keys.depth, Rows: rows, C: weights, Start: mask.From(0, first)}
	if a.pairs != nil {
		a.pairs.keys.times(a.pairs.round(c, slot, p), keys, 0, first, end)
	} else {
		a.keys.times(p, keys, 0, first, end)
	}
	if a.formula != nil && a.formula.readsScores {
		block := maskBlock{maskFormula: a.formula, call: c, head: head, row: row, rows: rows, slot: slot, out: scores}
		block.writeKeys(seen, false)
	}
	a.keys.isa.Softmax(weights, weights, rows, seen)
	for r := 0; r < rows && a.zeroesNaN; r++ {
		if line := weights.From(r, 0).Data[:seen]; math.IsNaN(float64(line[0])) {
			clear(line)
		}
	}
	return weights, first, seen
}

// attend computes one block of a head's queries.
func (a *attention) attend(c *target.Call, head, block, slot int) {
	row := block * a.block
	rows, out := min(a.block, a.queries-row), a.out.matrix(floats(c.Out[0]), head).From(row, 0)
	weights, first, seen := a.attentionWeights(c, head, row, rows, slot)
	p, values := kernel.Product{A: weights, Depth: seen, Rows: rows, C: out}, a.packedV.floats(c, a.packedSlot(slot))
	if a.pairs != nil {
		a.pairs.values.times(a.pairs.round(c, slot, p), values, first/2, 0, a.values.cols)
	} else {
		a.values.times(p, values, first, 0, a.values.cols)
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
