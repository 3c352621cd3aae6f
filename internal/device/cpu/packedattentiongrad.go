package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindPackedAttentionGrad, "PackedAttentionGrad") }

// packedGradQueries is the depth of the products that add to the gradients of keys and values, so it is larger than
// the forward pass's block.
const packedGradQueries = 8 * kernel.TileRows

// A packedAttentionGrad recomputes the attention weights block by block, so that it never holds their whole matrix.
// A task has one head of the texts that start in a range of rows.
type packedAttentionGrad struct {
	*packedAttention
	keyRows, transposedValues scratchArea
	// A text's gradients are summed in scratch, since the rows of the outputs may all lie in one set of the cache.
	keyGrads, valueGrads    scratchArea
	scoreGrads, block, sums scratchArea
}

func bindPackedAttentionGrad(b *binder) {
	a, width := b.packedAttention(packedGradQueries)
	b.Flops = b.Flops * 5 / 2
	g := &packedAttentionGrad{
		packedAttention:  a,
		keyRows:          b.reserve(panels{b.isa, a.longest, a.size}.size(), width),
		transposedValues: b.reserve(panels{b.isa, a.size, a.longest}.size(), width),
		keyGrads:         b.reserve(a.longest*a.size, width),
		valueGrads:       b.reserve(a.longest*a.size, width),
		scoreGrads:       b.reserve((packedGradQueries+1)*packedScoreStride(a.longest), width),
		block:            b.reserve(packedGradQueries*b.isa.Padded(a.size), width),
		sums:             b.reserve(1, width),
	}
	span, hasBias := ceilDiv(a.rows, tasksPerProduct(width, a.heads)), b.has(op.PackedBiasInput)
	if hasBias { // its gradient is a sum over all texts
		span = a.rows
	}
	b.add(a.heads*ceilDiv(a.rows, span), width, func(c *target.Call, i, slot int) {
		head, from, offsets := i%a.heads, i/a.heads*span, a.offsets(c)
		if hasBias {
			clear(g.biasGrad(c, head))
		}
		for text := range a.texts {
			if start, end := int(offsets[text]), int(offsets[text+1]); start >= from && start < min(from+span, end) {
				g.compute(c, head, start, end-start, slot)
			}
		}
	})
}

func (g *packedAttentionGrad) biasGrad(c *target.Call, head int) []float32 {
	return floats(c.Out[3])[head*(2*g.reach+1):][:2*g.reach+1]
}

// compute gives the gradients of one head of the text that has length rows from start on.
func (g *packedAttentionGrad) compute(c *target.Call, head, start, length, slot int) {
	isa, size := g.isa, g.size
	q, k, v := g.operand(c, 0, head, start), g.operand(c, 1, head, start), g.operand(c, 2, head, start)
	dy, dq := g.operand(c, op.PackedGradientInput, head, start), g.result(c, 0, head, start)
	keys, keyRows, values := g.packKeys(c, k, length, slot), panels{isa, length, size}, panels{isa, size, length}
	packedK, packedV := g.keyRows.floats(c, slot), g.transposedValues.floats(c, slot)
	keyRows.fill(packedK, k.Data, k.Stride, 1, 0, length)
	values.fill(packedV, v.Data, 1, v.Stride, 0, size)
	dk := kernel.Matrix{Data: g.keyGrads.floats(c, slot)[:length*size], Stride: size}
	dv := kernel.Matrix{Data: g.valueGrads.floats(c, slot)[:length*size], Stride: size}
	clear(dk.Data)
	clear(dv.Data)

	scoreGrads := kernel.Matrix{Data: g.scoreGrads.floats(c, slot), Stride: packedScoreStride(length)}
	terms, sum := scoreGrads.From(packedGradQueries, 0), kernel.Matrix{Data: g.sums.floats(c, slot)}
	for query := 0; query < length; query += packedGradQueries {
		rows := min(packedGradQueries, length-query)
		weights, from, to := g.weights(c, q, keys, head, query, rows, slot)
		seen := to - from
		// addTransposed adds the transpose of a block of scores, times the block's rows of m, to total.
		addTransposed := func(total, scores, m kernel.Matrix) {
			block, packed := panels{isa, rows, size}, g.block.floats(c, slot)
			block.fill(packed, m.From(query, 0).Data, m.Stride, 1, 0, rows)
			transposed := kernel.Matrix{Data: scores.Data, Stride: 1}
			block.times(kernel.Product{A: transposed, StepA: scores.Stride, Depth: rows, Rows: seen, C: total, Start: total}, packed, 0, 0, size)
		}
		addTransposed(dv.From(from, 0), weights, dy)
		values.times(kernel.Product{A: dy.From(query, 0), Depth: size, Rows: rows, C: scoreGrads}, packedV, 0, from, to)
		for r := range rows { // the gradient of a softmax w is w * (dw - sum(w*dw))
			w, dw := weights.From(r, 0), scoreGrads.From(r, 0)
			isa.Zip(kernel.Mul, kernel.NoBroadcast, terms, w, dw, 1, seen)
			isa.Sum(sum, terms, 1, seen, 1)
			isa.Zip(kernel.Sub, kernel.BroadcastB, dw, dw, sum, 1, seen)
			isa.Zip(kernel.Mul, kernel.NoBroadcast, dw, dw, w, 1, seen)
			if g.reach > 0 {
				g.addToBias(g.biasGrad(c, head), dw.Data[:seen], query+r-from)
			}
		}
		keyRows.times(kernel.Product{A: scoreGrads, Depth: seen, Rows: rows, C: dq.From(query, 0)}, packedK, from, 0, size)
		addTransposed(dk.From(from, 0), scoreGrads, q)
	}
	scale := &kernel.Func{Op: kernel.Affine, Alpha: g.scale}
	isa.Map(scale, dq, dq, length, size)
	isa.Map(scale, g.result(c, 1, head, start), dk, length, size)
	isa.Copy(g.result(c, 2, head, start), dv, length, size)
}

// addToBias adds the gradients of a query's scores, among which its own key has index self, to that of the bias.
func (g *packedAttentionGrad) addToBias(biasGrad, scoreGrads []float32, self int) {
	for key, gradient := range scoreGrads {
		biasGrad[g.biasIndex(key-self)] += gradient
	}
}
