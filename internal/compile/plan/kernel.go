package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// planKernel plans a node whose shapes are known.
func (p *planner) planKernel(n *graph.Node) error {
	b, in := target.NewBinding(n), make([]location, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil && !v.Constant() {
			in[i] = p.locations[v.ID]
			b.In[i].Layout = in[i].layout
		}
	}
	destination := p.placeInConcat(b, in)
	b.Method = graph.Get[any](n.Attrs, "method", nil)
	if err := p.device.Bind(b); err != nil {
		return err
	}
	if b.Method != nil && !n.Attrs.Has("method") { // so that lower-memory plans give the same bits
		n.Attrs = n.Attrs.With("method", b.Method)
	}
	for i, v := range n.Inputs {
		in[i] = p.operand(n, v, b.In[i])
	}
	if v := n.Outputs[0]; b.View {
		p.define(v, location{in[0].storage, in[0].offset + b.Offset*v.Type.Size(), b.Out[0]})
		return nil
	}

	s, refs := p.addStep(n.Op, n), make([]Ref, len(in)+len(n.Outputs))
	s.Run, s.Flops, s.then, s.In, s.Out = b.Run, b.Flops, op.Then(n), refs[:len(in)], refs[len(in):]
	s.Commits, s.OnHost = n.Op == "Update", b.OnHost
	s.tiled, s.recomputed = n.Attrs.Has(tile.Tiled), n.Attrs.Has(autodiff.Recomputed)
	for i, at := range in {
		s.In[i].Slot = Absent
		if at.storage != nil {
			s.In[i] = p.markUsed(at, n.Inputs[i].Type)
		}
		if b.In[i].Packing != nil {
			s.In[i].Size = at.storage.bytes
		}
	}
	if slices.ContainsFunc(in, func(at location) bool { return at.storage != nil && at.storage.weight }) {
		p.lastStreamedUse = len(p.plan.Steps) - 1
	}
	for i, v := range n.Outputs {
		at := *destination
		if i == 0 && at.storage == nil {
			at = p.overwritable(b, in)
		}
		if i > 0 || at.storage == nil {
			at = p.newInArena(v.Type, b.Out[i])
		}
		p.define(v, at)
		s.Out[i] = p.markUsed(at, v.Type)
	}
	p.plan.Scratch, p.plan.Flops = max(p.plan.Scratch, int64(b.Scratch)), sum(p.plan.Flops, b.Flops)
	p.plan.ReadsFile = p.plan.ReadsFile || b.ReadsFile
	return nil
}

// operand returns the location of an input in the form that a kernel asked for, and adds a copy if that is
// needed. It returns the zero location for an input that the kernel does not read.
func (p *planner) operand(n *graph.Node, v *graph.Value, wanted target.Operand) location {
	if v == nil || wanted.Unread {
		return location{}
	}
	if wanted.Packing != nil {
		return location{storage: p.constant(n, v, wanted.Packing), layout: wanted.Layout}
	}
	at := p.locate(n, v)
	if !at.layout.Same(wanted.Layout) {
		at = p.copy(n, v.Type, at, wanted.Layout)
	}
	return at
}

// overwritable returns the location of an input that output 0 can overwrite, or else the zero location.
// The input must have no later readers, and must be laid out just as the output is.
func (p *planner) overwritable(b *target.Binding, in []location) location {
	n, out := b.Node, b.Node.Outputs[0]
	for _, at := range in {
		s := at.storage
		if s == nil || s.kind != arena && s.kind != donated || s.kept || s.bytes != out.Bytes() {
			continue
		}
		node := len(p.stepsAfterNode)
		later, safe := s.readers, s.kind != donated || node >= p.protectedNodes
		for i, other := range in {
			if v := n.Inputs[i]; v != nil && !v.Constant() && p.locations[v.ID].storage == s {
				later--
			}
			if other.storage == s {
				safe = safe && b.In[i].Overwrite && other.offset == 0 && other.layout.Same(b.Out[0]) && n.Inputs[i].Type.Size() == out.Type.Size()
			}
		}
		if safe && later == 0 {
			if s.kind == donated {
				p.firstOverwrite = min(p.firstOverwrite, node)
			}
			return location{storage: s, layout: b.Out[0]}
		}
	}
	return location{}
}

// findConcats notes the values that could be written straight into the Concat that reads them.
func (p *planner) findConcats() {
	for _, n := range p.graph.Nodes {
		if n.Op != "Concat" || !n.Outputs[0].Known() || p.separateConcats && !n.Attrs.Has(tile.Tiled) {
			continue
		}
		for _, v := range n.Inputs {
			if v.Producer != nil && p.concats[v] == nil && p.outputs[v] == nil {
				p.concats[v] = n
			}
		}
	}
}

// placeInConcat avoids the copies of a Concat. If b produces a part of one, it lets the kernel write
// straight into the Concat's result. If b is the Concat, it marks the parts that are there already. Once
// the kernel is bound, the returned location is that of output 0, or is zero if any will do.
func (p *planner) placeInConcat(b *target.Binding, in []location) *location {
	n, destination := b.Node, new(location)
	if whole := p.locations[n.Outputs[0].ID]; whole.storage != nil {
		*destination, b.Out[0] = whole, whole.layout
		for i, v := range n.Inputs {
			b.In[i].Placed = in[i].storage == whole.storage && in[i].offset == partOffset(n, i) && p.concats[v] == n
		}
	}
	part := n.Outputs[0]
	concat := p.concats[part]
	if concat == nil {
		return destination
	}
	b.Place = func(order []int) tensor.Layout {
		out := concat.Outputs[0]
		whole, l := &p.locations[out.ID], tensor.Ordered(out.Shape, order)
		// Parts along an outer axis are copied as fast as they are written, and placing
		// them would only hold the whole result for longer.
		if op.Axis(concat, 0) != order[len(order)-1] || whole.storage != nil && !whole.layout.Same(l) {
			return tensor.Ordered(part.Shape, order)
		}
		if whole.storage == nil {
			*whole = p.newInArena(out.Type, l)
		}
		*destination = location{whole.storage, partOffset(concat, slices.Index(concat.Inputs, part)), tensor.Layout{Shape: part.Shape, Strides: l.Strides}}
		return destination.layout
	}
	return destination
}

// partOffset returns where a part starts, in bytes, in a Concat along the innermost axis.
func partOffset(concat *graph.Node, part int) (offset int) {
	axis := op.Axis(concat, 0)
	for _, v := range concat.Inputs[:part] {
		offset += v.Shape[axis] * v.Type.Size()
	}
	return offset
}
