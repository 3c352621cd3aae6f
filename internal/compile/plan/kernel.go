package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// kernel plans a node whose shapes are known.
func (p *planner) kernel(n *graph.Node) error {
	b, in := target.NewBinding(n), make([]site, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil && !v.Constant() {
			in[i] = p.places[v.ID]
			b.In[i].Layout = in[i].layout
		}
	}
	destination := p.offerConcat(b, in)
	b.Method = graph.Get[any](n.Attrs, "method", nil)
	if err := p.device.Bind(b); err != nil {
		return err
	}
	if b.Method != nil && !n.Attrs.Has("method") { // so that leaner plans give the same bits
		n.Attrs = n.Attrs.With("method", b.Method)
	}
	for i, v := range n.Inputs {
		in[i] = p.operand(n, v, b.In[i])
	}
	if v := n.Outputs[0]; b.View {
		p.define(v, site{in[0].storage, in[0].offset + b.Offset*v.Type.Size(), b.Out[0]})
		return nil
	}

	s, refs := p.step(n.Op, n), make([]Ref, len(in)+len(n.Outputs))
	s.Run, s.Flops, s.then, s.In, s.Out = b.Run, b.Flops, op.Then(n), refs[:len(in)], refs[len(in):]
	s.Commits, s.OnHost = n.Op == "Update", b.OnHost
	for i, at := range in {
		if s.In[i].Slot = Absent; at.storage != nil {
			s.In[i] = p.touch(at, n.Inputs[i].Type)
		}
		if b.In[i].Packing != nil {
			s.In[i].Size = at.storage.bytes
		}
	}
	if slices.ContainsFunc(in, func(at site) bool { return at.storage != nil && at.storage.weight }) {
		p.lastFed = len(p.plan.Steps) - 1
	}
	for i, v := range n.Outputs {
		at := *destination
		if i == 0 && at.storage == nil {
			at = p.overwritable(b, in)
		}
		if i > 0 || at.storage == nil {
			at = p.fresh(v.Type, b.Out[i])
		}
		p.define(v, at)
		s.Out[i] = p.touch(at, v.Type)
	}
	p.plan.Scratch, p.plan.Flops = max(p.plan.Scratch, int64(b.Scratch)), sum(p.plan.Flops, b.Flops)
	p.plan.ReadsFile = p.plan.ReadsFile || b.ReadsFile
	return nil
}

// operand returns where an input lies in the form that a kernel asked for, if it is read at all.
func (p *planner) operand(n *graph.Node, v *graph.Value, wanted target.Operand) site {
	if v == nil || wanted.Unread {
		return site{}
	}
	if wanted.Packing != nil {
		return site{storage: p.constant(n, v, wanted.Packing), layout: wanted.Layout}
	}
	at := p.site(n, v)
	if !at.layout.Same(wanted.Layout) {
		at = p.copy(n, v.Type, at, wanted.Layout)
	}
	return at
}

// overwritable returns the place of an input that output 0 can take over, if there is one.
func (p *planner) overwritable(b *target.Binding, in []site) site {
	n, out := b.Node, b.Node.Outputs[0]
	for _, at := range in {
		s := at.storage
		if p.hoard || s == nil || s.kind != arena && s.kind != donated || s.kept || s.bytes != out.Bytes() {
			continue
		}
		later, safe := s.readers, true
		for i, other := range in {
			if v := n.Inputs[i]; v != nil && !v.Constant() && p.places[v.ID].storage == s {
				later--
			}
			if other.storage == s {
				safe = safe && b.In[i].Overwrite && other.offset == 0 && other.layout.Same(b.Out[0]) && n.Inputs[i].Type.Size() == out.Type.Size()
			}
		}
		if safe && later == 0 {
			return site{storage: s, layout: b.Out[0]}
		}
	}
	return site{}
}

// findConcats notes the values that could be written straight into the Concat that reads them.
func (p *planner) findConcats() {
	for _, n := range p.graph.Nodes {
		if n.Op != "Concat" || !n.Outputs[0].Known() || p.hoard || p.apart && !n.Attrs.Has(tile.Tiled) {
			continue
		}
		for _, v := range n.Inputs {
			if v.Producer != nil && p.concats[v] == nil && p.outputs[v] == nil {
				p.concats[v] = n
			}
		}
	}
}

// offerConcat lets a kernel write into a Concat's result, and tells a Concat which parts
// are there already. After binding, the place that it returns is output 0's, if it is set.
func (p *planner) offerConcat(b *target.Binding, in []site) *site {
	n, destination := b.Node, new(site)
	if whole := p.places[n.Outputs[0].ID]; whole.storage != nil {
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
		whole, l := &p.places[out.ID], tensor.Ordered(out.Shape, order)
		// Parts along an outer axis are copied as fast as they are written, and placing
		// them would only hold the whole result for longer.
		if op.Axis(concat, 0) != order[len(order)-1] || whole.storage != nil && !whole.layout.Same(l) {
			return tensor.Ordered(part.Shape, order)
		}
		if whole.storage == nil {
			*whole = p.fresh(out.Type, l)
		}
		*destination = site{whole.storage, partOffset(concat, slices.Index(concat.Inputs, part)), tensor.Layout{Shape: part.Shape, Strides: l.Strides}}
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
