package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// foldConstants computes the nodes whose inputs and results are small constants. A node that only
// rearranges or converts weights becomes a derived weight, which is read lazily like any other.
// A node that fails is left in the graph, since a run may never reach it.
func foldConstants(d target.Target, g *graph.Graph) error {
	propagateConstants(d, g)
	return g.Walk(func(g *graph.Graph) error {
		g.Sweep()
		return nil
	})
}

// propagateConstants turns values into constants, from the outer graph inwards. It leaves their producers to be swept.
func propagateConstants(d target.Target, g *graph.Graph) {
	s := &specialiser{device: d, deriveWeights: true}
	for _, n := range g.Nodes {
		subgraphs := op.Subgraphs(n)
		for _, sub := range subgraphs {
			for i := len(sub.Inputs) - sub.Captures; i < len(sub.Inputs); i++ {
				if outer := n.Inputs[len(n.Inputs)-len(sub.Inputs)+i]; outer.Constant() {
					makeConstant(sub.Inputs[i], outer)
					sub.Inputs[i] = &graph.Value{} // the node still passes it, but nothing reads it
				}
			}
			propagateConstants(d, sub)
		}
		if subgraphs != nil || slices.ContainsFunc(n.Inputs, isVariable) {
			continue
		}
		results, err := s.apply(n, n.Inputs)
		if err == nil && !slices.ContainsFunc(results, isVariable) {
			for i, v := range n.Outputs {
				makeConstant(v, results[i])
			}
		}
	}
}

func isVariable(v *graph.Value) bool { return v != nil && !v.Constant() }

func makeConstant(v, like *graph.Value) {
	*v = graph.Value{Name: v.Name, Type: like.Type, Shape: like.Shape, Weight: like.Weight, Const: like.Const}
}

func weightOf(v *graph.Value) *weight.Weight {
	if v.Weight != nil {
		return v.Weight
	}
	return weight.FromDense(v.Name, v.Const)
}

// derivedWeight describes a node's result as a transform of its constant inputs, or returns nil if it cannot.
func derivedWeight(n *graph.Node) *weight.Weight {
	out := n.Outputs[0]
	if slices.ContainsFunc(n.Inputs, isVariable) {
		return nil
	}
	switch {
	case op.Reshapes(n):
		return weightOf(n.Inputs[0]).Reshape(out.Shape)
	case n.Op == "Cast" && !tensor.IsTinyFloat(out.Type) && (len(out.Shape) < 2 || out.Type.Size() <= n.Inputs[0].Type.Size()):
		// A matrix is not widened here, so that it can stay in memory in its narrow type.
		return weightOf(n.Inputs[0]).Cast(out.Type)
	case n.Op == "Concat" && out.Shape[:op.Axis(n, 0)].Len() == 1:
		parts := make([]*weight.Weight, len(n.Inputs))
		for i, v := range n.Inputs {
			parts[i] = weightOf(v)
		}
		return weight.Join(out.Shape, parts)
	case n.Op == "Slice":
		kept, first := op.SliceRangeOf(n), 0
		strides := tensor.RowMajor(n.Inputs[0].Shape).Strides
		for axis := range strides {
			first += kept.Start[axis] * strides[axis]
			strides[axis] *= kept.Step[axis]
		}
		if (tensor.Layout{Shape: out.Shape, Strides: strides}).IsRowMajor() {
			return weightOf(n.Inputs[0]).Part(first, out.Shape)
		}
	}
	return nil
}
