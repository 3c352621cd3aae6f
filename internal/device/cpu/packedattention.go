package cpu

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindPackedAttention, "PackedAttention") }

// packedQueries is how many queries are computed together. Blocks count from the start of their text and have a
// fixed size, because a block decides which keys a window skips, and so the order of the softmax's sum.
const packedQueries = 4 * kernel.TileRows

// packedAttention divides its work by heads and by ranges of rows. A task computes the blocks of queries that
// start in its range, and packs the keys and values of each text that has such a block.
type packedAttention struct {
	isa               *kernel.ISA
	rows, heads, size int
	group             int // how many heads of queries share their keys and values
	texts, longest    int
	before, after     int // how far from a query its keys may be
	reach             int // of the bias, or 0 if there is none
	scale             float32
	strides           [op.PackedGradientInput + 1][2]int // of each input that has heads: between rows, and between heads
	packedK, packedV  scratchArea
	scores            scratchArea
}

// packedAttention prepares what the forward and backward kernels share, for blocks of that many queries. It adds the
// phase that checks the offsets and clears the rows after the last text, and returns how many threads are worth using.
func (b *binder) packedAttention(block int) (a *packedAttention, width int) {
	n, shape := b.Node, b.Out[0].Shape
	rows, heads, size := shape[0], shape[1], shape[2]
	a = &packedAttention{
		isa: b.isa, rows: rows, heads: heads, size: size, group: heads / n.Inputs[1].Shape[1],
		texts: n.Inputs[op.PackedOffsetsInput].Shape[0] - 1, longest: min(n.Attrs.Int("longest", rows), rows),
		before: rows, after: rows, scale: n.Attrs.Float("scale", float32(1/math.Sqrt(float64(size)))),
	}
	window := n.Attrs.Int("window", 0)
	if n.Attrs.Flag("causal") {
		a.before, a.after = cmp.Or(window, rows)-1, 0
	} else if window > 0 {
		a.before, a.after = window, window
	}
	for _, i := range []int{0, 1, 2, op.PackedGradientInput} {
		if b.has(i) {
			l := b.requireLayout(i, b.In[i].Layout.Contiguous(2), tensor.Axes(3))
			a.strides[i] = [2]int{l.Strides[0], l.Strides[1]}
		}
	}
	b.rowMajor(op.PackedOffsetsInput, op.PackedBiasInput)
	if b.has(op.PackedBiasInput) {
		a.reach = n.Inputs[op.PackedBiasInput].Shape[1] / 2
	}
	b.Flops = 4 * int64(rows*heads) * int64(a.longest*size) // at most
	width = b.width(b.productCycles(rows*heads, a.longest, 2*size))
	a.packedK = b.reserve(panels{b.isa, size, a.longest}.size(), width)
	a.scores = b.reserve(block*packedScoreStride(a.longest), width)
	b.serial(func(c *target.Call) {
		offsets := a.offsets(c)
		if checkOffsets(c, offsets, rows, a.longest) {
			for _, out := range c.Out[:min(len(c.Out), 3)] {
				clear(floats(out)[int(offsets[a.texts])*heads*size : rows*heads*size])
			}
		}
	})
	return a, width
}

func (a *packedAttention) offsets(c *target.Call) []int32 {
	return tensor.As[int32](c.In[op.PackedOffsetsInput])[:a.texts+1]
}

func bindPackedAttention(b *binder) {
	if !b.isFloat32() {
		return
	}
	a, width := b.packedAttention(packedQueries)
	a.packedV = b.reserve(panels{b.isa, a.longest, a.size}.size(), width)
	parts := tasksPerProduct(width, a.heads)
	span := evenPartSize(a.rows, ceilDiv(a.rows, parts), packedQueries)
	tasks := a.heads * ceilDiv(a.rows, span)
	b.add(tasks, width, func(c *target.Call, i, slot int) {
		i = tasks - 1 - i // under a causal mask the last rows take longest, so they go first
		from, offsets := i/a.heads*span, a.offsets(c)
		for text := range a.texts {
			start, end := int(offsets[text]), int(offsets[text+1])
			first, last := roundUp(max(from-start, 0), packedQueries), min(from+span, end)-start
			if first < last {
				a.attend(c, i%a.heads, start, end-start, first, last, slot)
			}
		}
	})
}

// checkOffsets reports whether the offsets of a packed batch are valid, and fails the call if they are not.
func checkOffsets(c *target.Call, offsets []int32, rows, longest int) bool {
	for i, end := range offsets[1:] {
		if start := offsets[i]; offsets[0] != 0 || end < start || int(end) > rows || int(end-start) > longest {
			fail(c, fmt.Errorf("text %d cannot have rows %d to %d of %d, where the longest may have %d", i, start, end, rows, longest))
			return false
		}
	}
	return true
}

// packedScoreStride is never a large power of two, which would put all rows in one cache set.
func packedScoreStride(keys int) int { return roundUp(keys, 32) + 16 }

// operand returns what an input has for one head of queries, from a row on.
func (a *packedAttention) operand(c *target.Call, input, head, row int) kernel.Matrix {
	if input == 1 || input == 2 {
		head /= a.group
	}
	s := a.strides[input]
	return kernel.Matrix{Data: floats(c.In[input])[row*s[0]+head*s[1]:], Stride: s[0]}
}

// result returns one head of an output, from a row on.
func (a *packedAttention) result(c *target.Call, output, head, row int) kernel.Matrix {
	return kernel.Matrix{Data: floats(c.Out[output])[(row*a.heads+head)*a.size:], Stride: a.heads * a.size}
}

// packKeys packs that many keys, scaled.
func (a *packedAttention) packKeys(c *target.Call, k kernel.Matrix, count, slot int) panels {
	keys, packed := panels{a.isa, a.size, count}, kernel.Matrix{Data: a.packedK.floats(c, slot)}
	keys.fill(packed.Data, k.Data, 1, k.Stride, 0, a.size)
	a.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: a.scale}, packed, packed, 1, keys.size())
	return keys
}

// attend computes one head of the text that has length rows from start on, for the blocks of queries that begin at
// its positions [first, last).
func (a *packedAttention) attend(c *target.Call, head, start, length, first, last, slot int) {
	seen := min(roundUp(last, packedQueries)+a.after, length)
	keys := a.packKeys(c, a.operand(c, 1, head, start), seen, slot)
	values, packedV, v := panels{a.isa, seen, a.size}, a.packedV.floats(c, slot), a.operand(c, 2, head, start)
	values.fill(packedV, v.Data, v.Stride, 1, 0, seen)

	q, out := a.operand(c, 0, head, start), a.result(c, 0, head, start)
	for query := first; query < last; query += packedQueries {
		rows := min(packedQueries, length-query)
		weights, from, to := a.weights(c, q, keys, head, query, rows, slot)
		values.times(kernel.Product{A: weights, Depth: to - from, Rows: rows, C: out.From(query, 0)}, packedV, from, 0, a.size)
	}
}

// weights returns the softmax weights of a block of a text's queries for its keys [from, to). They see no other key.
func (a *packedAttention) weights(c *target.Call, q kernel.Matrix, keys panels, head, query, rows, slot int) (weights kernel.Matrix, from, to int) {
	scores := kernel.Matrix{Data: a.scores.floats(c, slot), Stride: packedScoreStride(keys.cols)}
	from, to = max(query-a.before, 0)/a.isa.Panel*a.isa.Panel, min(query+rows+a.after, keys.cols)
	keys.times(kernel.Product{A: q.From(query, 0), Depth: a.size, Rows: rows, C: scores}, a.packedK.floats(c, slot), 0, from, to)
	for r := range rows {
		a.adjust(c, scores.From(r, 0).Data[:to-from], head, query+r-from)
	}
	a.isa.Softmax(scores, scores, rows, to-from)
	return scores, from, to
}

// biasIndex returns which element of a head's bias belongs to the key that lies that many tokens after the query.
func (a *packedAttention) biasIndex(distance int) int {
	return min(max(distance+a.reach, 0), 2*a.reach)
}

// adjust applies the bias and the window to a query's scores, among which its own key has index self.
func (a *packedAttention) adjust(c *target.Call, scores []float32, head, self int) {
	if a.reach > 0 {
		bias := floats(c.In[op.PackedBiasInput])[head*(2*a.reach+1):][:2*a.reach+1]
		for key := range scores {
			scores[key] += bias[a.biasIndex(key-self)]
		}
	}
	for _, hidden := range [2][]float32{scores[:max(self-a.before, 0)], scores[min(self+a.after+1, len(scores)):]} {
		for key := range hidden {
			hidden[key] = float32(math.Inf(-1))
		}
	}
}
