package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// precisionAttrs choose the type of an operator's intermediate results. ebb never computes in less than
// float32, so only a request for float64 changes anything.
var precisionAttrs = []string{"precision", "softmax_precision", "stash_type"}

// checkPrecision rejects a type of intermediate results that is neither floating-point nor 0, the default.
func checkPrecision(n *graph.Node) {
	allowed := []int{0, int(tensor.Float16), int(tensor.BFloat16), int(tensor.Float32), int(tensor.Float64)}
	for _, name := range precisionAttrs {
		if t := n.Attrs.Int(name, 0); !slices.Contains(allowed, t) {
			rejectf("its %s %d is not float16, bfloat16, float32 or float64", name, t)
		}
	}
}

func asksForFloat64(n *graph.Node, attribute string) bool {
	return n.Attrs.Int(attribute, 0) == int(tensor.Float64)
}

// DropFloat64 takes back a node's request for intermediate results in float64.
func DropFloat64(n *graph.Node) {
	for _, name := range precisionAttrs {
		if asksForFloat64(n, name) {
			n.Attrs = n.Attrs.Without(name)
		}
	}
}

// StashesFloat64 reports whether a node's stash_type asks for more precision than its input has.
func StashesFloat64(n *graph.Node) bool {
	if !asksForFloat64(n, "stash_type") {
		return false
	}
	t := n.Inputs[0].Type
	// Range's stash_type applies only to the 16-bit types.
	return t == tensor.Float16 || t == tensor.BFloat16 || t == tensor.Float32 && n.Op != "Range"
}

// ExpandInFloat64 computes a node in float64, and rounds its first output to the type of its input. Any
// other outputs are statistics, to which ONNX gives the stash_type.
func ExpandInFloat64(b Builder, n *graph.Node) []*graph.Value {
	inputs := slices.Clone(n.Inputs)
	for i, v := range inputs {
		if v != nil && tensor.IsFloat(v.Type) {
			inputs[i] = Cast(b, v, tensor.Float64)
		}
	}
	results := slices.Clone(b.AddMany(n.Op, n.Attrs, len(n.Outputs), inputs...))
	results[0] = Cast(b, results[0], n.Inputs[0].Type)
	return results
}
