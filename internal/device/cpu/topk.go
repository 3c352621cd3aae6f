package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindArg, "ArgMax", "ArgMin")
	register(bindTopK, "TopK", "GroupTopK")
}

func bindArg(b *binder) {
	n := b.Node
	g, count, step := b.reduction([]int{op.Axis(n, 0)})
	k, size := numerics[n.Inputs[0].Type], n.Inputs[0].Type.Size()
	order, width := ranking{n.Op == "ArgMax", n.Attrs.Flag("select_last_index")}, b.width(2*g.len()*count)
	b.tiles(g.tileByLines(count), width, func(c *target.Call, t tile, _ int) {
		for range t.cols {
			index := k.bestIndex(strided{c.In[0][t.offset(1)*size:], step}, count, order)
			tensor.As[int64](c.Out[0])[t.offset(0)] = int64(index)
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
	ranker, width, held := numerics[n.Inputs[0].Type], b.width(8*in.Shape.Len()), bufferLength(count, k)
	buffer := b.reserve(candidateElements*held, width)
	b.tiles(g, width, func(c *target.Call, t tile, slot int) {
		best := buffer.candidates(c, slot)[:held]
		for range t.cols {
			for group := range groups {
				first, length := group*groupSize, groupSize
				if group == groups-1 {
					length = count - first
				}
				line := c.In[0][(t.offset(1)+first*in.Strides[axis])*size:]
				ranker.best(best, strided{line, in.Strides[axis]}, length, k, order)
				for i, found := range best[:k] {
					at := t.offset(0) + group*groupStride + i*out.Strides[axis]
					copy(c.Out[0][at*size:][:size], line[found.index*in.Strides[axis]*size:])
					if len(c.Out) > 1 {
						tensor.As[int64](c.Out[1])[at] = int64(firstIndex + first + found.index)
					}
				}
			}
			t.col++
		}
	})
}
