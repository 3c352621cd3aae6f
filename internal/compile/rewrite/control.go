package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// branch inlines an If whose condition is constant. Otherwise its outputs are known if both branches agree.
func (s *specialiser) branch(n *graph.Node) []*graph.Value {
	branches, args := op.Subgraphs(n), n.Inputs[1:]
	if condition := n.Inputs[0].Const; condition != nil {
		yes, err := op.Truth(condition)
		if err != nil {
			op.Reject(err)
		}
		if !yes {
			branches = branches[1:]
		}
		results, err := s.inline(branches[0], args)
		if err != nil {
			op.Reject(err)
		}
		return results
	}
	yes, no := s.rehearse(branches[0], args), s.rehearse(branches[1], args)
	if yes != nil && no != nil && slices.EqualFunc(yes.Outputs, no.Outputs, sameKind) {
		for i, v := range n.Outputs {
			v.Type, v.Shape = yes.Outputs[i].Type, yes.Outputs[i].Shape
		}
	}
	return s.keep(n)
}

// rehearse specialises a subgraph for its shapes alone. It returns nil on a fault,
// which only matters if a run gets there.
func (s *specialiser) rehearse(g *graph.Graph, args []*graph.Value) *graph.Graph {
	if slices.ContainsFunc(args, isUnknown) {
		return nil
	}
	out, err := Specialise(s.device, g, args)
	if err != nil {
		return nil
	}
	return out
}

func sameKind(a, b *graph.Value) bool { return a.Known() && a.Type == b.Type && a.Shape.Equal(b.Shape) }

// loop knows a Loop's outputs if what it carries keeps its shape, and it stacks nothing
// or runs a fixed number of trips.
func (s *specialiser) loop(n *graph.Node) []*graph.Value {
	carried, args := op.Carried(n), slices.Clone(n.Inputs)
	args[0], args[1] = &graph.Value{Type: tensor.Int64, Shape: tensor.Shape{}}, &graph.Value{Type: tensor.Bool, Shape: tensor.Shape{}}
	initial := args[op.LoopCarried:][:carried]
	for i, v := range initial {
		initial[i] = &graph.Value{Type: v.Type, Shape: v.Shape}
	}
	body := s.rehearse(op.Subgraphs(n)[0], args)
	if body == nil || !slices.EqualFunc(initial, body.Outputs[1:][:carried], sameKind) {
		return s.keep(n)
	}
	trips, fixed := fixedTrips(n, body)
	shapes := make([]tensor.Shape, len(n.Outputs))
	for i := range shapes {
		v := body.Outputs[1+i]
		if shapes[i] = v.Shape; i < carried {
			continue
		}
		if shapes[i] = slices.Concat(tensor.Shape{trips}, v.Shape); !fixed || !v.Known() || shapes[i].Check() != nil {
			return s.keep(n)
		}
	}
	for i, v := range n.Outputs {
		v.Type, v.Shape = body.Outputs[1+i].Type, shapes[i]
	}
	return s.keep(n)
}

func fixedTrips(n *graph.Node, body *graph.Graph) (int, bool) {
	isTrue := func(v *graph.Value) bool { x, ok := v.Scalar(); return ok && x != 0 }
	count, start, next := n.Inputs[0], n.Inputs[1], body.Outputs[0]
	if count == nil || count.Const == nil || start != nil && !isTrue(start) || next != body.Inputs[1] && !isTrue(next) {
		return 0, false
	}
	trips, err := op.Trips(count.Const)
	return trips, err == nil
}
