package cpu

import (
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
	isa              *kernel.ISA
	heads, size      int
	window, reach    int       // either may be 0, for no window and no bias
	strides          [3][2]int // of the queries, keys and values: between rows, and between heads
	packedK, packedV scratchArea
	scores           scratchArea
}

func bindPackedAttention(b *binder) {
	if !b.isFloat32() {
		return
	}
	shape := b.Out[0].Shape
	rows, heads, size := shape[0], shape[1], shape[2]
	a := &packedAttention{isa: b.isa, heads: heads, size: size, window: b.Node.Attrs.Int("window", 0)}
	for i := range a.strides {
		l := b.requireLayout(i, b.In[i].Layout.Contiguous(2), tensor.Axes(3))
		a.strides[i] = [2]int{l.Strides[0], l.Strides[1]}
	}
	b.rowMajor(op.PackedOffsetsInput, op.PackedBiasInput)
	if b.has(op.PackedBiasInput) {
		a.reach = b.Node.Inputs[op.PackedBiasInput].Shape[1] / 2
	}
	texts, longest := b.Node.Inputs[op.PackedOffsetsInput].Shape[0]-1, min(b.Node.Attrs.Int("longest", rows), rows)
	b.Flops = 4 * int64(rows*heads) * int64(longest*size) // at most
	width := b.width(b.productCycles(rows*heads, longest, 2*size))
	a.packedK, a.packedV = b.reserve(panels{b.isa, size, longest}.size(), width), b.reserve(panels{b.isa, longest, size}.size(), width)
	a.scores = b.reserve(packedQueries*packedScoreStride(longest), width)
	b.serial(func(c *target.Call) {
		offsets := tensor.As[int32](c.In[op.PackedOffsetsInput])[:texts+1]
		if checkOffsets(c, offsets, rows, longest) {
			clear(floats(c.Out[0])[int(offsets[len(offsets)-1])*heads*size : rows*heads*size])
		}
	})
	span := evenPartSize(rows, ceilDiv(rows, tasksPerProduct(width, heads)), packedQueries)
	b.add(heads*ceilDiv(rows, span), width, func(c *target.Call, i, slot int) {
		from, offsets := i/heads*span, tensor.As[int32](c.In[op.PackedOffsetsInput])
		for text := range texts {
			start, end := int(offsets[text]), int(offsets[text+1])
			first, last := roundUp(max(from-start, 0), packedQueries), min(from+span, end)-start
			if first < last {
				a.attend(c, i%heads, start, end-start, first, last, slot)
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

// operand returns one head of the queries, keys or values, from a row on.
func (a *packedAttention) operand(c *target.Call, input, head, row int) kernel.Matrix {
	s := a.strides[input]
	return kernel.Matrix{Data: floats(c.In[input])[row*s[0]+head*s[1]:], Stride: s[0]}
}

// attend computes one head of the text that has length rows from start on, for the blocks of queries that begin at
// its positions [first, last).
func (a *packedAttention) attend(c *target.Call, head, start, length, first, last, slot int) {
	keys, values := panels{a.isa, a.size, length}, panels{a.isa, length, a.size}
	q, k, v := a.operand(c, 0, head, start), a.operand(c, 1, head, start), a.operand(c, 2, head, start)
	packedK, packedV := kernel.Matrix{Data: a.packedK.floats(c, slot)}, a.packedV.floats(c, slot)
	keys.fill(packedK.Data, k.Data, 1, k.Stride, 0, a.size)
	a.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: float32(1 / math.Sqrt(float64(a.size)))}, packedK, packedK, 1, keys.size())
	values.fill(packedV, v.Data, v.Stride, 1, 0, length)

	stride := a.heads * a.size
	out := kernel.Matrix{Data: floats(c.Out[0])[start*stride+head*a.size:], Stride: stride}
	scores := kernel.Matrix{Data: a.scores.floats(c, slot), Stride: packedScoreStride(length)}
	for query := first; query < last; query += packedQueries {
		rows, from, to := min(packedQueries, length-query), 0, length
		if a.window > 0 {
			from, to = max(query-a.window, 0)/a.isa.Panel*a.isa.Panel, min(query+rows+a.window, length)
		}
		keys.times(kernel.Product{A: q.From(query, 0), Depth: a.size, Rows: rows, C: scores}, packedK.Data, 0, from, to)
		for r := 0; r < rows && a.window+a.reach > 0; r++ {
			a.adjust(c, scores.From(r, 0).Data[:to-from], head, query+r-from)
		}
		a.isa.Softmax(scores, scores, rows, to-from)
		values.times(kernel.Product{A: scores, Depth: to - from, Rows: rows, C: out.From(query, 0)}, packedV, from, 0, a.size)
	}
}

// adjust applies the bias and the window to a query's scores, among which its own key has index self.
func (a *packedAttention) adjust(c *target.Call, scores []float32, head, self int) {
	if a.reach > 0 {
		bias := floats(c.In[op.PackedBiasInput])[head*(2*a.reach+1):][:2*a.reach+1]
		for key := range scores {
			scores[key] += bias[min(max(key-self+a.reach, 0), 2*a.reach)]
		}
	}
	if a.window > 0 {
		for _, hidden := range [][]float32{scores[:max(self-a.window, 0)], scores[min(self+a.window+1, len(scores)):]} {
			for key := range hidden {
				hidden[key] = float32(math.Inf(-1))
			}
		}
	}
}
