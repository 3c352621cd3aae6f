package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// recogniseNorm finds a decomposed layer or root-mean-square normalisation. At the nodes that
// follow, it takes the gain and the offset into the normalisation too.
func recogniseNorm(f *fuser, n *graph.Node) {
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

// rowMean matches v as the mean of x over its trailing axes, and returns x and the first of those axes. Otherwise x is nil.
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

// squared returns x if v is x², or else nil.
func squared(v *graph.Value) *graph.Value {
	if x, exponent, ok := withScalar(producer(v, "Pow")); ok && exponent == 2 {
		return x
	}
	if n := producer(v, "Mul"); n != nil && n.Inputs[0] == n.Inputs[1] {
		return n.Inputs[0]
	}
	return nil
}

// centred returns x if v is x minus its mean over the axes from axis on, or else nil.
func centred(v *graph.Value, axis int) *graph.Value {
	if n := producer(v, "Sub"); n != nil {
		if x, from := rowMean(n.Inputs[1]); x == n.Inputs[0] && from == axis {
			return x
		}
	}
	return nil
}

// normalise is given that n computes x/sqrt(radicand). If radicand is the variance or the mean square
// of x plus a constant, it makes n a normalisation. The attribute "bare" marks that its gain is still all ones.
func (f *fuser) normalise(n *graph.Node, x, radicand *graph.Value) bool {
	variance, epsilon, ok := withScalar(producer(radicand, "Add"))
	if !ok || !x.Shape.Equal(n.Outputs[0].Shape) {
		return false
	}
	squares, axis := rowMean(variance)
	base, name := squared(squares), "RMSNormalization"
	switch whole := centred(x, axis); {
	case whole != nil && whole == centred(base, axis):
		x, name = whole, "LayerNormalization"
	case base != x:
		return false
	}
	ones := f.Add("Expand", nil, op.Number(tensor.Float32, 1), op.Ints(x.Shape[axis:]...))
	replaceOp(n, name, graph.Of("axis", axis, "epsilon", float32(epsilon), "bare", 1), x, ones)
	return true
}

// extendNorm makes the parameter of a Mul or an Add the gain or the offset of the normalisation that
// produces x. The parameter must have one element for each element of a normalised row.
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
	// The residual of a single row has the shape of an offset, but would be rounded differently from that of several rows.
	if n.Op == "Add" && parameter.Producer != nil && len(row) < len(x.Shape) && parameter.Shape.Equal(x.Shape) {
		return false
	}
	input := map[string]int{"Mul": 1, "Add": 2}[n.Op]
	copyOpFrom(n, norm)
	n.SetInput(input, parameter)
	n.Attrs = n.Attrs.Without("bare")
	return true
}
