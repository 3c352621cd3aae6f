package rewrite

import (
	"math"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Arithmetic with constants is merged only where that gives the same bits. The exceptions are the rewrites
// that networks need for speed: folding into a convolution's weights, and recognising or scaling an activation.
// Those change the last bits, so they apply only with moderate constants, and never to a sensitive value.

// sensitiveValues returns the values in which an error in the last bit could become a large one, because
// they reach a comparison, a rounding, a root or the like through element-wise operators alone.
func sensitiveValues(g *graph.Graph) map[*graph.Value]bool {
	sensitive := map[*graph.Value]bool{}
	for i := len(g.Nodes) - 1; i >= 0; i-- {
		n := g.Nodes[i]
		propagates := len(n.Outputs) > 0 && sensitive[n.Outputs[0]] && keepsElementsApart(n)
		for input, v := range n.Inputs {
			if isVariable(v) && (propagates || magnifiesError(n, input)) {
				sensitive[v] = true
			}
		}
	}
	return sensitive
}

// magnifiesError reports whether n has a jump, a pole or an edge of its domain in one of its inputs.
func magnifiesError(n *graph.Node, input int) bool {
	if n.Origin != nil && strings.Contains(n.Origin.Op, "QuantizeLinear") {
		return false // a quantized model is made to tolerate an error of one step
	}
	switch n.Op {
	case "Sqrt", "Log", "Log1p", "Reciprocal", "Acos", "Acosh", "Asin", "Atanh", "Floor", "Ceil", "Round", "Sign", "Mod",
		"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ThresholdedRelu", "Shrink", "NonZero":
		return true
	case "Div":
		return input == 1
	case "Pow":
		exponent, known := n.Input(1).Scalar()
		return !known || exponent < 1 || exponent != math.Trunc(exponent)
	case "Cast":
		return !tensor.IsFloat(tensor.FromCode(int64(n.Attrs.Int("to", 0))))
	}
	return false
}

// keepsElementsApart reports whether each element of n's result comes from one element of each input.
func keepsElementsApart(n *graph.Node) bool {
	switch n.Op {
	case "Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Relu", "LeakyRelu", "Clip", "Max", "Min", "Tanh":
		return true
	case "Shape", "Size":
		return false
	}
	def := op.Lookup(n.Op)
	return def != nil && def.Moves
}

// moderate reports whether merging a factor with others is safe from overflow and underflow.
func moderate(c float64) bool { return math.Abs(c) > 1e-12 && math.Abs(c) < 1e12 }

// moderateShift reports whether c is too small to be the large number that models add and subtract to round a value.
func moderateShift(c float64) bool { return math.Abs(c) < 1<<16 }

func isPowerOfTwo(c float64) bool {
	fraction, _ := math.Frexp(math.Abs(c))
	return fraction == 0.5
}

// mergeAffines returns one Affine that gives the same result as first and then second, if there is one.
// An Affine rounds once, so one of the two steps must be free of rounding.
func mergeAffines(first, second op.Func) (op.Func, bool) {
	a, b, scale, shift := float64(first.Alpha), float64(first.Beta), float64(second.Alpha), float64(second.Beta)
	// A power of two below 1 is left out: it rounds the tiniest numbers, and can hide an overflow.
	exact := func(factor float64) bool { return isPowerOfTwo(factor) && math.Abs(factor) >= 1 }
	firstIsExact := b == 0 && exact(a) && math.Abs(scale) >= 1
	secondIsExact := shift == 0 && exact(scale) && (math.Abs(a) >= 1 || math.Abs(scale) == 1) && (b == 0 || scale > 0)
	fits := moderate(a*scale) && math.Abs(scale*b+shift) < 1e12
	return op.Affine(a*scale, scale*b+shift), fits && (firstIsExact || secondIsExact)
}
