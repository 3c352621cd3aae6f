package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Operators on 16-bit floats compute in float32: Specialise casts their inputs up and their results
// back down. The next such operator skips the downward cast and reads the float32 result, so
// that the two can still be fused. A result is thus rounded only where its 16-bit form is read.

func isHalf(v *graph.Value) bool { return v != nil && tensor.IsHalf(v.Type) }

// unrounded returns the float32 result that widen rounded to give v, or nil if v has another source.
func unrounded(v *graph.Value) *graph.Value {
	if n := producer(v, "Cast"); n != nil && n.Attrs.Flag("widened") {
		return n.Inputs[0]
	}
	return nil
}

// needsWidening reports whether n should compute in float32. An operator that only moves elements
// does so only if its 16-bit inputs are all small constants or have an unrounded form.
func needsWidening(n *graph.Node, def *op.Def) bool {
	switch {
	case !slices.ContainsFunc(n.Inputs, isHalf), n.Op == op.CustomOp:
		return false
	case !def.Moves || n.Op == "Resize":
		return true
	}
	rearranges := op.Reshapes(n) || slices.Contains([]string{"Transpose", "Slice", "Split", "Expand", "Concat", "Where"}, n.Op)
	return rearranges && !slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return isHalf(v) && v.Const == nil && unrounded(v) == nil })
}

// widen emits n with float32 inputs, and casts its results back.
func (s *specialiser) widen(n *graph.Node) []*graph.Value {
	result := n.Inputs[slices.IndexFunc(n.Inputs, isHalf)].Type
	if tensor.IsFloat(n.Inputs[0].Type) {
		result = n.Inputs[0].Type
	}
	for i, v := range n.Inputs {
		switch {
		case unrounded(v) != nil:
			n.Inputs[i] = unrounded(v)
		case isHalf(v) && (len(v.Shape) < 2 || i == 1 && (n.Op == "Conv" || n.Op == "ConvTranspose")):
			// A filter is widened once, as it is loaded. A convolution reads it many times, and has no kernel for 16 bits.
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
