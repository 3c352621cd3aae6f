package plan

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A concatPart is a value that could be written straight into the Concat that reads it.
type concatPart struct {
	concat *graph.Node
	index  int // of its first use among the Concat's inputs
	offset int // where it starts, in bytes, if the Concat's axis is the innermost
}

// findConcats fills p.concats.
func (p *planner) findConcats() {
	for _, n := range p.graph.Nodes {
		if n.Op != "Concat" || !n.Outputs[0].Known() || p.separateConcats && !n.Attrs.Has(tile.Tiled) {
			continue
		}
		axis, offset := op.Axis(n, 0), 0
		for i, v := range n.Inputs {
			if v.Producer != nil && p.concats[v].concat == nil && p.outputs[v] == nil {
				p.concats[v] = concatPart{n, i, offset}
			}
			offset += v.Shape[axis] * v.Type.Size()
		}
	}
}

// A placement says, once a kernel is bound, where its output 0 goes.
type placement struct {
	destination location // zero if any will do
	asked       bool     // the kernel called Place
}

// placeInConcat avoids the copies of a Concat. If b produces a part of one, it lets the kernel write
// straight into the Concat's result. If b is the Concat, it marks the parts that are there already.
func (p *planner) placeInConcat(b *target.Binding, in []location) *placement {
	n, result := b.Node, new(placement)
	if whole := p.locations[n.Outputs[0].ID]; whole.storage != nil {
		result.destination, b.Out[0] = whole, whole.layout
		for i, v := range n.Inputs {
			part := p.concats[v]
			b.In[i].Placed = part.concat == n && part.index == i && in[i].storage == whole.storage && in[i].offset == part.offset
		}
	}
	shape := n.Outputs[0].Shape
	part, isPart := p.concats[n.Outputs[0]]
	if !isPart {
		return result
	}
	b.Place = func(order []int) tensor.Layout {
		result.asked = true
		out := part.concat.Outputs[0]
		whole, l := &p.locations[out.ID], tensor.Ordered(out.Shape, order)
		// Parts along an outer axis are copied as fast as they are written, and placing
		// them would only hold the whole result for longer.
		if op.Axis(part.concat, 0) != order[len(order)-1] || whole.storage != nil && !whole.layout.Same(l) {
			return tensor.Ordered(shape, order)
		}
		if whole.storage == nil {
			*whole = p.newInArena(out.Type, l)
		}
		result.destination = location{whole.storage, part.offset, tensor.Layout{Shape: shape, Strides: l.Strides}}
		return result.destination.layout
	}
	return result
}
