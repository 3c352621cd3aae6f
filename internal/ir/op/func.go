package op

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
)

// Func is a function of one float that devices can chain and fuse. Its Name is Abs,
// Square, Sqrt, Exp, Expm1, Sigmoid, Tanh, Erf, Gelu, GeluTanh, or one with parameters:
//
//	Affine  Alpha*x + Beta
//	Clamp   x within Low and High
//	Ramp    clamp(Alpha*x + Beta)
//	Gate    x*clamp(Alpha*x + Beta) + Shift
//	Leaky   x, or Alpha*x below zero
//	Swish   x*sigmoid(Alpha*x)
type Func struct {
	Name                          string
	Alpha, Beta, Low, High, Shift float32
}

var infinity = float32(math.Inf(1))

// Affine returns alpha*x + beta. With no beta it keeps the sign of zero.
func Affine(alpha, beta float64) Func {
	if beta == 0 {
		beta = math.Copysign(0, -1)
	}
	return Func{Name: "Affine", Alpha: float32(alpha), Beta: float32(beta)}
}

// FuncOf returns the Func that a node applies to each element of its first input, if it is such a node.
func FuncOf(n *graph.Node) (Func, bool) {
	switch n.Op {
	case "Abs", "Sqrt", "Exp", "Expm1", "Sigmoid", "Tanh", "Erf":
		return Func{Name: n.Op}, true
	case "Neg":
		return Affine(-1, 0), true
	case "Relu":
		return Func{Name: "Clamp", High: infinity}, true
	case "LeakyRelu":
		return Func{Name: "Leaky", Alpha: n.Attrs.Float("alpha", 0.01)}, true
	case "HardSigmoid":
		return Func{Name: "Ramp", Alpha: n.Attrs.Float("alpha", 0.2), Beta: n.Attrs.Float("beta", 0.5), High: 1}, true
	case "HardSwish":
		return Func{Name: "Gate", Alpha: 1.0 / 6, Beta: 0.5, High: 1}, true
	case "Gelu":
		if n.Attrs.Text("approximate", "") == "tanh" {
			return Func{Name: "GeluTanh"}, true
		}
		return Func{Name: "Gelu"}, true
	case "Pow":
		exponent, ok := n.Inputs[1].Scalar()
		return Func{Name: "Square"}, ok && exponent == 2 && len(n.Inputs[1].Shape) <= len(n.Inputs[0].Shape)
	case "Clip":
		low, lowKnown := bound(n.Input(1), -infinity)
		high, highKnown := bound(n.Input(2), infinity)
		return Func{Name: "Clamp", Low: low, High: high}, lowKnown && highKnown
	}
	return Func{}, false
}

func bound(v *graph.Value, fallback float32) (float32, bool) {
	if v == nil {
		return fallback, true
	}
	x, ok := v.Scalar()
	return float32(x), ok
}

// Then returns the functions that a fused node applies to its result, in order.
func Then(n *graph.Node) []Func { return graph.Get[[]Func](n.Attrs, "then", nil) }

// Formula is a list of element-wise steps that run in one pass over memory. The last step gives the result.
type Formula []Term

// Term is one step of a Formula: the Add, Sub, Mul or Div of two operands or, if Op is empty, a Func of the
// first operand. An operand is an index into the node's inputs followed by the earlier terms.
type Term struct {
	Op   string
	Func Func
	A, B int
}

// FormulaOf returns what a float32 element-wise node computes, or nil.
func FormulaOf(n *graph.Node) Formula {
	switch n.Op {
	case "Formula":
		return graph.Get[Formula](n.Attrs, "formula", nil)
	case "Add", "Sub", "Mul", "Div":
		return Formula{{Op: n.Op, B: 1}}
	case "Map":
		var formula Formula
		for i, f := range Then(n) {
			formula = append(formula, Term{Func: f, A: i})
		}
		return formula
	}
	if f, ok := FuncOf(n); ok {
		return Formula{{Func: f}}
	}
	return nil
}

// The fusion pass makes these operators from nodes whose shapes are known, so they need no shape rule. Map
// applies the functions that Then returns. BlockAttention computes softmax(scale*Q*K + mask)*V from its inputs
// Q, K, V and mask.
func init() {
	define(Def{Internal: true, Region: eachElement, Infer: likeInput}, "Map", "Formula")
	define(Def{Internal: true, Region: attentionRegion}, "BlockAttention")
}
