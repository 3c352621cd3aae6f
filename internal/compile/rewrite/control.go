package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// specialiseIf inlines the chosen branch of an If whose condition is constant. Any other If stays,
// and its outputs are known if both branches give the same types and shapes.
func (s *specialiser) specialiseIf(n *graph.Node) []*graph.Value {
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
	yes, no := s.trySpecialise(branches[0], args), s.trySpecialise(branches[1], args)
	if yes != nil && no != nil && slices.EqualFunc(yes.Outputs, no.Outputs, sameTypeAndShape) {
		for i, v := range n.Outputs {
			v.Type, v.Shape = yes.Outputs[i].Type, yes.Outputs[i].Shape
		}
	}
	return s.keep(n)
}

// trySpecialise specialises a subgraph only to learn the shapes of its outputs. It returns nil
// in place of an error, since a run may never reach the subgraph.
func (s *specialiser) trySpecialise(g *graph.Graph, args []*graph.Value) *graph.Graph {
	if slices.ContainsFunc(args, isUnknown) {
		return nil
	}
	out, err := SpecialiseContext(s.ctx, s.device, g, args)
	if err != nil {
		return nil
	}
	return out
}

func sameTypeAndShape(a, b *graph.Value) bool {
	return a.Known() && a.Type == b.Type && a.Shape.Equal(b.Shape)
}

// specialiseLoop keeps a Loop, and infers its outputs' shapes where it can. That requires that the
// carried values keep their shapes and, if any output is stacked, that the number of iterations is fixed.
func (s *specialiser) specialiseLoop(n *graph.Node) []*graph.Value {
	if n.Attrs.Ints(op.LoopAppends) != nil || n.Attrs.Ints(op.LoopInserts) != nil {
		return s.keep(n)
	}
	carried, args := op.Carried(n), slices.Clone(n.Inputs)
	args[0], args[1] = &graph.Value{Type: tensor.Int64, Shape: tensor.Shape{}}, &graph.Value{Type: tensor.Bool, Shape: tensor.Shape{}}
	initial := args[op.LoopCarried:][:carried]
	for i, v := range initial {
		initial[i] = &graph.Value{Type: v.Type, Shape: v.Shape}
	}
	body := s.trySpecialise(op.Subgraphs(n)[0], args)
	if body == nil || !slices.EqualFunc(initial, body.Outputs[1:][:carried], sameTypeAndShape) {
		return s.keep(n)
	}
	iterations, fixed := fixedIterations(n, body)
	shapes := make([]tensor.Shape, len(n.Outputs))
	for i := range shapes {
		v := body.Outputs[1+i]
		shapes[i] = v.Shape
		if i < carried {
			continue
		}
		shapes[i] = slices.Concat(tensor.Shape{iterations}, v.Shape)
		if !fixed || !v.Known() || shapes[i].Check() != nil {
			return s.keep(n)
		}
	}
	for i, v := range n.Outputs {
		v.Type, v.Shape = body.Outputs[1+i].Type, shapes[i]
	}
	return s.keep(n)
}

// fixedIterations returns the number of iterations, if the count is constant and the condition is always true.
func fixedIterations(n *graph.Node, body *graph.Graph) (int, bool) {
	isTrue := func(v *graph.Value) bool { x, ok := v.Scalar(); return ok && x != 0 }
	count, start, next := n.Inputs[0], n.Inputs[1], body.Outputs[0]
	if count == nil || count.Const == nil || start != nil && !isTrue(start) || next != body.Inputs[1] && !isTrue(next) {
		return 0, false
	}
	iterations, err := op.Iterations(count.Const)
	return iterations, err == nil
}
