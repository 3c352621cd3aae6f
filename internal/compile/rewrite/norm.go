package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// raiseNorm finds layer and root-mean-square norms, and then their gain and offset.
func raiseNorm(f *fuser, n *graph.Node) {
	switch n.Op {
	case "Div":
		if root := producer(n.Inputs[1], "Sqrt"); root != nil {
			f.normalise(n, n.Inputs[0], root.Inputs[0])
		}
	case "Mul", "Add":
		for side := range 2 {
			x, other := n.Inputs[side], n.Inputs[1-side]
			if n.Op == "Mul" && f.normalise(n, x, underInverseRoot(other)) || f.extendNorm(n, x, other) {
				return
			}
		}
	}
}

// underInverseRoot returns x if v is 1/sqrt(x), or else nil.
func underInverseRoot(v *graph.Value) *graph.Value {
	if x, exponent, ok := withScalar(producer(v, "Pow")); ok && exponent == -0.5 {
		return x
	}
	n := producer(v, "Reciprocal", "Div")
	if n == nil {
		return nil
	}
	root := producer(n.Inputs[len(n.Inputs)-1], "Sqrt")
	if one, _ := n.Inputs[0].Scalar(); root == nil || n.Op == "Div" && one != 1 {
		return nil
	}
	return root.Inputs[0]
}

// rowMean returns x, and the first of its last axes, if v is its mean over those.
func rowMean(v *graph.Value) (x *graph.Value, axis int) {
	n := producer(v, "ReduceMean")
	if n == nil || len(v.Shape) != len(n.Inputs[0].Shape) {
		return nil, 0
	}
	axes := op.ReducedAxes(n)
	if len(axes) == 0 || axes[0]+len(axes) != len(v.Shape) {
		return nil, 0
	}
	return n.Inputs[0], axes[0]
}

func squared(v *graph.Value) *graph.Value {
	if x, exponent, ok := withScalar(producer(v, "Pow")); ok && exponent == 2 {
		return x
	}
	if n := producer(v, "Mul"); n != nil && n.Inputs[0] == n.Inputs[1] {
		return n.Inputs[0]
	}
	return nil
}

// centred returns x if v is x less its mean from an axis on, or else nil.
func centred(v *graph.Value, axis int) *graph.Value {
	if n := producer(v, "Sub"); n != nil {
		if x, from := rowMean(n.Inputs[1]); x == n.Inputs[0] && from == axis {
			return x
		}
	}
	return nil
}

// normalise makes n a norm, if it divides x by the root of a spread that is x's own.
func (f *fuser) normalise(n *graph.Node, x, spread *graph.Value) bool {
	variance, epsilon, ok := withScalar(producer(spread, "Add"))
	if !ok || !x.Shape.Equal(n.Outputs[0].Shape) {
		return false
	}
	squares, axis := rowMean(variance)
	measured, name := squared(squares), "RMSNormalization"
	switch whole := centred(x, axis); {
	case whole != nil && whole == centred(measured, axis):
		x, name = whole, "LayerNormalization"
	case measured != x:
		return false
	}
	ones := f.Add("Expand", nil, op.Number(tensor.Float32, 1), op.Ints(x.Shape[axis:]...))
	become(n, name, graph.Of("axis", axis, "epsilon", float32(epsilon), "bare", 1), x, ones)
	return true
}

// extendNorm takes a Mul or an Add of one row into the norm before it.
func (f *fuser) extendNorm(n *graph.Node, x, parameter *graph.Value) bool {
	norm := soleProducer(x, "LayerNormalization", "RMSNormalization")
	if norm == nil || norm.Input(2) != nil || n.Op == "Mul" && !norm.Attrs.Flag("bare") {
		return false
	}
	row := x.Shape[op.Axis(norm, -1):]
	whole := slices.Concat(slices.Repeat([]int{1}, len(x.Shape)-len(row)), row)
	if parameter.Shape.Len() != row.Len() || !tensor.Covers(whole, parameter.Shape) {
		return false
	}
	input := map[string]int{"Mul": 1, "Add": 2}[n.Op]
	takeOver(n, norm)
	n.SetInput(input, parameter)
	n.Attrs = n.Attrs.Without("bare")
	return true
}
