package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Operators on 16-bit floats compute in float32. Their results are rounded only where
// something needs the 16 bits, so that neighbours still fuse.

func isHalf(v *graph.Value) bool { return v != nil && tensor.IsHalf(v.Type) }

// unrounded returns the float32 result that widening made v of, or nil.
func unrounded(v *graph.Value) *graph.Value {
	if n := producer(v, "Cast"); n != nil && n.Attrs.Flag("widened") {
		return n.Inputs[0]
	}
	return nil
}

func needsWidening(n *graph.Node, def *op.Def) bool {
	switch {
	case !slices.ContainsFunc(n.Inputs, isHalf):
		return false
	case !def.Moves || n.Op == "Resize":
		return true
	}
	rearranges := op.Reshapes(n) || slices.Contains([]string{"Transpose", "Slice", "Split", "Expand", "Concat", "Where"}, n.Op)
	return rearranges && !slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return isHalf(v) && v.Const == nil && unrounded(v) == nil })
}

func (s *specialiser) widen(n *graph.Node) []*graph.Value {
	result := n.Inputs[slices.IndexFunc(n.Inputs, isHalf)].Type
	if tensor.IsFloat(n.Inputs[0].Type) {
		result = n.Inputs[0].Type
	}
	for i, v := range n.Inputs {
		switch {
		case unrounded(v) != nil:
			n.Inputs[i] = unrounded(v)
		case isHalf(v) && len(v.Shape) < 2:
			n.Inputs[i] = op.Floats(s, v)
		case isHalf(v):
			n.Inputs[i] = op.Cast(s, v, tensor.Float32)
		}
	}
	results := slices.Clone(s.emit(n))
	for i, v := range results {
		statistic := i > 0 && n.Op == "LayerNormalization"
		if v.Type == tensor.Float32 && !statistic && result != tensor.Float32 {
			results[i] = s.Add("Cast", graph.Of("to", int(result), "widened", 1), v)
		}
	}
	return results
}
