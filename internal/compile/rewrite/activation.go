package rewrite

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// recogniseActivation finds a GELU, SiLU or hard-swish that ends in a Mul. Exporters arrange the
// factors and constants in many ways, so it compares what the nodes compute and not their pattern.
func recogniseActivation(f *fuser, n *graph.Node) {
	if n.Op != "Mul" || n.Inputs[0].Constant() || n.Inputs[1].Constant() || f.sensitive[n.Outputs[0]] {
		return
	}
	const maxDepth = 10
	for _, x := range n.Inputs {
		// The activation's argument is one of the factors, or what that factor is a constant multiple of.
		for tries, more := 0, true; more && tries < 3 && x.Shape.Equal(n.Outputs[0].Shape); tries++ {
			if e, ok := expressionOf(n.Outputs[0], x, maxDepth); ok {
				if funcs := e.recognise(); funcs != nil {
					replaceOp(n, "Map", graph.Of("then", funcs), x)
					return
				}
			}
			x, _, more = withScalar(producer(x, "Mul", "Div"))
		}
	}
}

// A cubic is a polynomial, as the coefficients of 1, x, x² and x³.
type cubic [4]float64

func (a cubic) plus(b cubic) cubic {
	for i := range a {
		a[i] += b[i]
	}
	return a
}

// times fails if the product has a degree above 3.
func (a cubic) times(b cubic) (product cubic, ok bool) {
	for i, x := range a {
		for j, y := range b {
			if i+j < len(product) {
				product[i+j] += x * y
			} else if x*y != 0 {
				return product, false
			}
		}
	}
	return product, true
}

// near reports whether the coefficients are equal, allowing for constants that were rounded to float32 or typed with six digits.
func (a cubic) near(b cubic) bool {
	for i := range a {
		if !(math.Abs(a[i]-b[i]) <= 5e-6*math.Abs(b[i])) {
			return false
		}
	}
	return true
}

// An expression is plain(x) + factor(x)*f(argument(x)). Every activation that is recognised can be
// written so. Its arithmetic reports false when a result cannot.
type expression struct {
	plain, factor, argument cubic
	f                       op.Func
}

func (a expression) isPolynomial() bool { return a.f.Name == "" }

func (a expression) plus(b expression) (expression, bool) {
	if a.isPolynomial() {
		a, b = b, a
	}
	for i, c := range a.plain {
		if c*b.plain[i] < 0 { // terms that cancel would have rounded what was added to them
			return a, false
		}
	}
	a.plain = a.plain.plus(b.plain)
	return a, b.isPolynomial()
}

func (a expression) times(b expression) (expression, bool) {
	if a.isPolynomial() {
		a, b = b, a
	}
	var plainFits, factorFits bool
	a.plain, plainFits = a.plain.times(b.plain)
	a.factor, factorFits = a.factor.times(b.plain)
	return a, b.isPolynomial() && plainFits && factorFits
}

func constantExpression(c float64) expression { return expression{plain: cubic{c}} }

// expressionOf writes v as a function of x, looking back through at most maxDepth nodes.
func expressionOf(v, x *graph.Value, maxDepth int) (expression, bool) {
	if c, ok := v.Scalar(); ok {
		return constantExpression(c), c == 0 || moderate(c)
	}
	if v == x {
		return expression{plain: cubic{0, 1}}, true
	}
	n := producer(v, "Add", "Mul", "Div", "Pow", "Sigmoid", "Tanh", "Erf", "Clip", "HardSigmoid")
	if n == nil || maxDepth == 0 {
		return expression{}, false
	}
	a, ok := expressionOf(n.Inputs[0], x, maxDepth-1)
	if !ok {
		return a, false
	}
	c, constant := n.Input(1).Scalar()
	switch n.Op {
	case "Add", "Mul":
		b, ok := expressionOf(n.Inputs[1], x, maxDepth-1)
		if !ok {
			return b, false
		}
		if n.Op == "Add" {
			return a.plus(b)
		}
		return a.times(b)
	case "Div":
		quotient, ok := a.times(constantExpression(1 / c))
		return quotient, ok && constant && c != 0
	case "Pow":
		square, ok := a.times(a)
		if ok && c == 3 {
			return square.times(a)
		}
		return square, ok && c == 2
	}
	f, ok := op.FuncOf(n)
	return expression{factor: cubic{1}, argument: a.plain, f: f}, ok && a.isPolynomial()
}

// recognise returns the functions that compute the expression, or nil.
func (a expression) recognise() []op.Func {
	k, line := a.factor[1], cubic{a.argument[0], a.argument[1]}
	if !moderate(k) || a.factor != (cubic{0, k}) {
		return nil
	}
	const maxOffset = 16 // the line is multiplied out, which loses as many digits as its offset has
	gated, rootOfTwoOverPi := a.plain == cubic{} && a.argument == line && math.Abs(line[0]) <= maxOffset, math.Sqrt(2/math.Pi)
	core := a.f
	switch {
	case gated && core.Name == "Clamp":
		core.Name, core.Alpha, core.Beta = "Gate", float32(line[1]), float32(line[0])
	case gated && core.Name == "Ramp":
		core.Name, core.Alpha, core.Beta = "Gate", core.Alpha*float32(line[1]), core.Alpha*float32(line[0])+core.Beta
	case gated && core.Name == "Sigmoid" && line[0] == 0:
		core = op.Func{Name: "Swish", Alpha: float32(line[1])}
	case a.plain == a.factor && core.Name == "Erf" && a.argument.near(cubic{0, 1 / math.Sqrt2}):
		core, k = op.Func{Name: "Gelu"}, 2*k
	case a.plain == a.factor && core.Name == "Tanh" && a.argument.near(cubic{0, rootOfTwoOverPi, 0, 0.044715 * rootOfTwoOverPi}):
		core, k = op.Func{Name: "GeluTanh"}, 2*k
	default:
		return nil
	}
	return appendFunc([]op.Func{core}, op.Affine(k, 0), false)
}
