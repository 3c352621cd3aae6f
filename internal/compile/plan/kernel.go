package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// planKernel plans a node whose shapes are known.
func (p *planner) planKernel(n *graph.Node) error {
	p.operands = append(p.operands[:0], make([]location, len(n.Inputs))...)
	in := p.operands
	for i, v := range n.Inputs {
		if v != nil && !v.Constant() {
			in[i] = p.locations[v.ID]
		}
	}
	b, destination, err := p.bind(n, in)
	if err != nil {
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
	s.Commits, s.OnHost = n.Op == "Update" || n.Op == op.VoteStart, b.OnHost
	if n.Op == "Update" {
		p.nameGradient(n)
	}
	s.tiled, s.recomputed, s.bfloat16 = n.Attrs.Has(tile.Tiled), n.Attrs.Has(autodiff.Recomputed), n.Attrs.Has(op.BFloat16)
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
		at := destination
		if i == 0 && at.storage == nil {
			at = p.overwritable(n, b, in)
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
func (p *planner) overwritable(n *graph.Node, b *target.Binding, in []location) location {
	out := n.Outputs[0]
	for candidate, at := range in {
		s := at.storage
		if s == nil || !b.In[candidate].Overwrite || s.kind != arena && s.kind != donated || s.kept || s.bytes != out.Bytes() {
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
