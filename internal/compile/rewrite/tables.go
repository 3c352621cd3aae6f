package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxConversionDepth is the longest chain of nodes that counts as the conversion of a table.
const maxConversionDepth = 6

// gatherBeforeConverting makes a Gather from a converted weight, such as a dequantized embedding
// table, read the weight itself and convert only the entries that it has read.
func gatherBeforeConverting(f *fuser, n *graph.Node) {
	if n.Op != "Gather" || op.Axis(n, 0) != 0 {
		return
	}
	table, indices := n.Inputs[0], n.Inputs[1]
	if table.Constant() || indices.Shape.Len() > table.Shape[0] || !isConvertedWeight(table, maxConversionDepth) {
		return
	}
	entries := f.gatherEntries(table, n.Attrs.Without("axis"), op.Reshape(f, indices, indices.Shape.Len()))
	f.alias(n, op.Reshape(f, entries, n.Outputs[0].Shape...))
}

// hasEntries reports whether an operand of an element-wise node varies along the first axis of its result.
func hasEntries(operand, result *graph.Value) bool {
	return operand != nil && len(operand.Shape) == len(result.Shape) && operand.Shape[0] == result.Shape[0]
}

func isConvertedWeight(v *graph.Value, depth int) bool {
	n := v.Producer
	if n == nil || depth == 0 {
		return v.Constant()
	}
	return n.Op == "Dequantize" || isElementwise(n) && !slices.ContainsFunc(n.Inputs, func(x *graph.Value) bool {
		return hasEntries(x, v) && x.Shape.Len() == v.Shape.Len() && !isConvertedWeight(x, depth-1)
	}) && slices.ContainsFunc(n.Inputs, func(x *graph.Value) bool { return x != nil && x.Shape.Equal(v.Shape) })
}

// gatherEntries returns the entries of v that a vector of indices names.
func (f *fuser) gatherEntries(v *graph.Value, attrs graph.Attrs, indices *graph.Value) *graph.Value {
	n := v.Producer
	if n == nil || !isConvertedWeight(v, maxConversionDepth) {
		return f.Add("Gather", attrs, v, indices)
	}
	if n.Op == "Dequantize" {
		return f.gatherQuantized(n, attrs, indices)
	}
	inputs := slices.Clone(n.Inputs)
	for i, x := range inputs {
		if hasEntries(x, v) {
			inputs[i] = f.gatherEntries(x, attrs, indices)
		}
	}
	return f.repeat(n, n.Attrs, inputs, slices.Concat(indices.Shape, v.Shape[1:]))
}

func (f *fuser) gatherQuantized(n *graph.Node, attrs graph.Attrs, indices *graph.Value) *graph.Value {
	entries := &graph.Node{Op: n.Op, Attrs: n.Attrs, Inputs: slices.Clone(n.Inputs)}
	entries.Inputs[0] = f.Add("Gather", attrs, n.Inputs[0], indices)
	axis, block := op.ScaleAxis(n), n.Attrs.Int("block_size", 0)
	if axis == 0 && block > 0 { // consecutive entries share their scales
		number := func(x int) *graph.Value { return op.Number(tensor.Int64, float64(x)) }
		fromStart := f.Add("Mod", nil, op.Cast(f, indices, tensor.Int64), number(n.Inputs[0].Shape[0]))
		indices, entries.Attrs = f.Add("Div", nil, fromStart, number(block)), n.Attrs.With("block_size", 1)
	}
	if axis == 0 || axis > 0 && block > 0 {
		for i, scales := range n.Inputs[1:] {
			if scales != nil {
				entries.Inputs[1+i] = f.Add("Gather", attrs, scales, indices)
			}
		}
	}
	return op.DecomposeDequantize(f, entries)
}
