package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindArg, "ArgMax", "ArgMin")
	register(bindTopK, "TopK", "GroupTopK")
}

// Up to maxInserted best elements are kept in order by insertion, which is cheaper than sorting them in batches.
const maxInserted = 16

// A ranking orders the elements of a line, the best first. NaN is the largest.
type ranking struct{ largest, lastWins bool }

// best stores the indices of the best k of n elements at the front of indices. The longer indices is
// than k, the less often it has to sort.
func (typed[T]) best(indices []int, src strided, n, k int, order ranking) {
	in := tensor.As[T](src.data)
	compare := func(i, j int) int {
		x, y := in[i*src.step], in[j*src.step]
		c := cmp.Compare(x, y)
		if math.IsNaN(float64(x)) || math.IsNaN(float64(y)) {
			c = -c
		}
		switch {
		case c == 0 && order.lastWins:
			return j - i
		case c == 0:
			return i - j
		case order.largest:
			return -c
		}
		return c
	}
	if k > 0 && k <= maxInserted {
		for i := range n {
			at := min(i, k)
			for ; at > 0 && compare(i, indices[at-1]) < 0; at-- {
				if at < k {
					indices[at] = indices[at-1]
				}
			}
			if at < k {
				indices[at] = i
			}
		}
		return
	}
	held, sorted := 0, false
	for i := range n {
		if sorted && compare(i, indices[k-1]) > 0 {
			continue
		}
		if held == len(indices) {
			slices.SortFunc(indices, compare)
			held, sorted = k, true
		}
		indices[held] = i
		held++
	}
	slices.SortFunc(indices[:held], compare)
}

func bindArg(b *binder) {
	n := b.Node
	g, count, step := b.reduction([]int{op.Axis(n, 0)})
	k, size := numerics[n.Inputs[0].Type], n.Inputs[0].Type.Size()
	order, width := ranking{n.Op == "ArgMax", n.Attrs.Flag("select_last_index")}, b.width(8*g.len()*count)
	buffer := b.reserve(2*2, width)
	b.tiles(g.tileByLines(count), width, func(c *target.Call, t tile, slot int) {
		for range t.cols {
			indices := buffer.ints(c, slot)[:2]
			k.best(indices, strided{c.In[0][t.offset(1)*size:], step}, count, 1, order)
			tensor.As[int64](c.Out[0])[t.offset(0)] = int64(indices[0])
			t.col++
		}
	})
}

// bindTopK treats a TopK as a GroupTopK with one group.
func bindTopK(b *binder) {
	n, in, out, axis := b.Node, b.In[0].Layout, b.Out[0], op.Axis(b.Node, -1)
	b.markUnread(1)
	groups, groupStride := 1, 0
	if n.Op == "GroupTopK" {
		groups, groupStride = out.Shape[axis], out.Strides[axis]
		out = tensor.Layout{Shape: slices.Delete(slices.Clone(out.Shape), axis, axis+1), Strides: slices.Delete(slices.Clone(out.Strides), axis, axis+1)}
	}
	count, k, size := in.Shape[axis], out.Shape[axis], n.Inputs[0].Type.Size()
	groupSize, firstIndex := n.Attrs.Int("size", count), n.Attrs.Int("first", 0)
	g := newGrid(tensor.Axes(len(in.Shape)), withUnitAxes(out, axis), withUnitAxes(in, axis)).tileByLines(count)
	order := ranking{n.Attrs.Int("largest", 1) != 0, n.Attrs.Flag("select_last_index")}
	ranker, width, held := numerics[n.Inputs[0].Type], b.width(8*in.Shape.Len()), min(2*k+16, count)
	buffer := b.reserve(2*held, width)
	b.tiles(g, width, func(c *target.Call, t tile, slot int) {
		indices := buffer.ints(c, slot)[:held]
		for range t.cols {
			for group := range groups {
				first, length := group*groupSize, groupSize
				if group == groups-1 {
					length = count - first
				}
				line := c.In[0][(t.offset(1)+first*in.Strides[axis])*size:]
				ranker.best(indices, strided{line, in.Strides[axis]}, length, k, order)
				for i, index := range indices[:k] {
					at := t.offset(0) + group*groupStride + i*out.Strides[axis]
					copy(c.Out[0][at*size:][:size], line[index*in.Strides[axis]*size:])
					if len(c.Out) > 1 {
						tensor.As[int64](c.Out[1])[at] = int64(firstIndex + first + index)
					}
				}
			}
			t.col++
		}
	})
}
