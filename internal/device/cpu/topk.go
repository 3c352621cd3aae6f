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
	register(bindTopK, "TopK")
}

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

func bindTopK(b *binder) {
	n, in, out, axis := b.Node, b.In[0].Layout, b.Out[0], op.Axis(b.Node, -1)
	b.markUnread(1)
	count, k, size := in.Shape[axis], out.Shape[axis], n.Inputs[0].Type.Size()
	g := newGrid(tensor.Axes(len(in.Shape)), withUnitAxes(out, axis), withUnitAxes(in, axis)).tileByLines(count)
	order, ranker, width := ranking{largest: n.Attrs.Int("largest", 1) != 0}, numerics[n.Inputs[0].Type], b.width(8*in.Shape.Len())
	held := min(2*k+16, count)
	buffer := b.reserve(2*held, width)
	b.tiles(g, width, func(c *target.Call, t tile, slot int) {
		for range t.cols {
			indices, line := buffer.ints(c, slot)[:held], c.In[0][t.offset(1)*size:]
			ranker.best(indices, strided{line, in.Strides[axis]}, count, k, order)
			for i, index := range indices[:k] {
				at := t.offset(0) + i*out.Strides[axis]
				copy(c.Out[0][at*size:][:size], line[index*in.Strides[axis]*size:])
				if len(c.Out) > 1 {
					tensor.As[int64](c.Out[1])[at] = int64(index)
				}
			}
			t.col++
		}
	})
}
