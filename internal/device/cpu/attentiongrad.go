package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindAttentionGrad, "AttentionGrad") }

const attentionGradient = 4 // the input that has the result's gradient

// An attentionGrad recomputes the attention weights block by block, so that the backward pass never
// holds the full matrix either.
type attentionGrad struct {
	*attention
	transposedKeys, transposedValues                             panels
	dy, dq, dk, dv                                               matrixStack
	packedTransposedK, packedTransposedV, scoreGrads, rows, sums scratchArea
}

func bindAttentionGrad(b *binder) {
	shape := b.Node.Inputs[attentionGradient].Shape
	a, width := b.attention(shape)
	rank, keys, size := len(shape), a.keys.cols, a.keys.depth
	g := &attentionGrad{
		attention: a, transposedKeys: panels{b.isa, keys, size}, transposedValues: panels{b.isa, a.values.cols, keys},
		dy: stackOf(b.rowsOf(attentionGradient, shape[:rank-2])), dq: b.outputWithHeadOrder(0, 0), dv: b.outputWithHeadOrder(2, 2),
	}
	swap := tensor.LastOrder(rank, rank-2) // the keys' gradient is stored key by key, as keys usually are
	b.Out[1] = b.Out[1].Permute(swap)
	g.dk = b.outputWithHeadOrder(1, 2)
	b.Out[1] = b.Out[1].Permute(swap)
	b.Flops = b.Flops * 5 / 2
	g.packedTransposedK, g.packedTransposedV = b.reserve(g.transposedKeys.size(), width), b.reserve(g.transposedValues.size(), width)
	g.scoreGrads, g.rows = b.reserve(2*a.block*a.scoreStride(), width), b.reserve(a.block*b.isa.Padded(max(size, a.values.cols)), width)
	g.sums = b.reserve(a.block, width)
	b.add(shape[:rank-2].Len(), width, g.compute)
}

func (g *attentionGrad) compute(c *target.Call, head, slot int) {
	isa, keys, size := g.keys.isa, g.keys.cols, g.keys.depth
	k, v := g.packedTransposedK.floats(c, slot), g.packedTransposedV.floats(c, slot)
	g.packKeys(c, head, slot)
	g.transposedKeys.fill(k, g.k.matrix(floats(c.In[1]), head).Data, g.kSteps.colStep, g.kSteps.rowStep, 0, keys)
	g.transposedValues.fill(v, g.v.matrix(floats(c.In[2]), head).Data, g.vSteps.colStep, g.vSteps.rowStep, 0, g.values.cols)
	q, dy := g.q.matrix(floats(c.In[0]), head), g.dy.matrix(floats(c.In[attentionGradient]), head)
	dq, dk, dv := g.dq.matrix(floats(c.Out[0]), head), g.dk.matrix(floats(c.Out[1]), head), g.dv.matrix(floats(c.Out[2]), head)
	fillRows(isa, dk, nil, keys, size)
	fillRows(isa, dv, nil, keys, g.values.cols)
	scoreGrads, sums := kernel.Matrix{Data: g.scoreGrads.floats(c, slot), Stride: g.scoreStride()}, kernel.Matrix{Data: g.sums.floats(c, slot), Stride: 1}
	terms := scoreGrads.From(g.block, 0)
	for row := 0; row < g.queries; row += g.block {
		rows := min(g.block, g.queries-row)
		weights, first, seen := g.attentionWeights(c, head, row, rows, slot)
		// addTransposed adds the transpose of a block of scores, times the block's rows of m, to sum.
		addTransposed := func(sum, scores, m kernel.Matrix, cols int) {
			block, packed := panels{isa, rows, cols}, g.rows.floats(c, slot)
			block.fill(packed, m.From(row, 0).Data, m.Stride, 1, 0, rows)
			block.times(kernel.Product{A: kernel.Matrix{Data: scores.Data, Stride: 1}, StepA: scores.Stride, Depth: rows, Rows: seen, C: sum, Start: sum}, packed, 0, 0, cols)
		}
		addTransposed(dv.From(first, 0), weights, dy, g.values.cols)
		g.transposedValues.times(kernel.Product{A: dy.From(row, 0), Depth: g.values.cols, Rows: rows, C: scoreGrads}, v, 0, first, first+seen)
		isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: g.scale}, weights, weights, rows, seen)
		isa.Zip(kernel.Mul, kernel.NoBroadcast, terms, weights, scoreGrads, rows, seen)
		isa.Sum(sums, terms, rows, seen, 1/g.scale)
		isa.Zip(kernel.Sub, kernel.BroadcastB, scoreGrads, scoreGrads, sums, rows, seen)
		isa.Zip(kernel.Mul, kernel.NoBroadcast, scoreGrads, scoreGrads, weights, rows, seen)
		g.transposedKeys.times(kernel.Product{A: scoreGrads, Depth: seen, Rows: rows, C: dq.From(row, 0)}, k, first, 0, size)
		addTransposed(dk.From(first, 0), scoreGrads, q, size)
	}
}
