package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The fusion pass may give MatMul, Conv and ConvTranspose these extra inputs, and functions to apply to the
// result (see Then). It may also set transB on a MatMul whose second input is a constant matrix.
const (
	BiasInput     = 2
	ResidualInput = 3
)

func init() {
	define(Def{In: Arity{2, 2}, Expand: expandVectorProduct, Infer: inferMatMul, Region: matMulRegion}, "MatMul")
	define(Def{In: Arity{2, 3}, Attrs: "alpha:f beta:f transA:i transB:i broadcast:i", Expand: expandGemm}, "Gemm")
}

// expandVectorProduct turns vector operands into matrices, so that the kernels of MatMul need not handle vectors.
func expandVectorProduct(b Builder, n *graph.Node) []*graph.Value {
	x, y := n.Inputs[0], n.Inputs[1]
	needRank(x, "the left operand", 1, tensor.MaxRank)
	needRank(y, "the right operand", 1, tensor.MaxRank)
	switch {
	case len(y.Shape) == 1:
		return one(b.Add("Squeeze", nil, b.Add("MatMul", nil, x, Reshape(b, y, y.Shape[0], 1)), Ints(-1)))
	case len(x.Shape) == 1:
		return one(b.Add("Squeeze", nil, b.Add("MatMul", nil, Reshape(b, x, 1, x.Shape[0]), y), Ints(-2)))
	}
	return nil
}

func inferMatMul(n *graph.Node) {
	x, y := n.Inputs[0].Shape, n.Inputs[1].Shape
	i, j := len(x)-2, len(y)-2
	if x[i+1] != y[j] {
		rejectf("the inner sizes of %v and %v differ", x, y)
	}
	setOutput(n, 0, commonType(tensor.IsNumber, n.Inputs...), slices.Concat(broadcast(x[:i], y[:j]), tensor.Shape{x[i], y[j+1]}))
}

func expandGemm(b Builder, n *graph.Node) []*graph.Value {
	left, right := n.Inputs[0], n.Inputs[1]
	needRank(left, "the left operand", 1, tensor.MaxRank)
	needRank(right, "the right operand", 2, 2)
	if rank := len(left.Shape); n.Attrs.Flag("transA") && rank > 1 {
		left = decomposer{b}.moveAxis(left, rank-1, rank-2)
	}
	if n.Attrs.Flag("transB") {
		right = b.Add("Transpose", nil, right)
	}
	alpha, beta := number(n, "alpha", 1), number(n, "beta", 1)
	t := left.Type
	if tensor.IsInteger(t) && (alpha != math.Trunc(alpha) || beta != math.Trunc(beta)) {
		t = tensor.Float64 // only the result is truncated, and not the factors
	}
	scaled := func(v *graph.Value, factor float64) *graph.Value {
		if t != left.Type {
			v = Cast(b, v, t)
		}
		if factor != 1 {
			return b.Add("Mul", nil, v, Number(v.Type, factor))
		}
		return v
	}
	out := scaled(b.Add("MatMul", nil, left, right), alpha)
	if c := n.Input(2); c != nil && beta != 0 {
		if !tensor.Covers(out.Shape, c.Shape) {
			rejectf("a bias of shape %v does not suit a product of shape %v", c.Shape, out.Shape)
		}
		out = b.Add("Add", nil, out, scaled(c, beta))
	}
	return one(Cast(b, out, left.Type))
}
