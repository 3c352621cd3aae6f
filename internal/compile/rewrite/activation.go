package rewrite

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// raiseActivation finds GELU, SiLU and hard-swish by what a product computes, however
// its factors and constants are arranged.
func raiseActivation(_ *fuser, n *graph.Node) {
	if n.Op != "Mul" || n.Inputs[0].Constant() || n.Inputs[1].Constant() {
		return
	}
	const mostSteps = 10
	for _, x := range n.Inputs {
		for tries, more := 0, true; more && tries < 3 && x.Shape.Equal(n.Outputs[0].Shape); tries++ {
			if f, ok := formOf(n.Outputs[0], x, mostSteps); ok {
				if funcs := f.recognise(); funcs != nil {
					become(n, "Map", graph.Of("then", funcs), x)
					return
				}
			}
			x, _, more = withScalar(producer(x, "Mul", "Div"))
		}
	}
}

// A cubic is the coefficients of 1, x, x² and x³.
type cubic [4]float64

func (a cubic) plus(b cubic) cubic {
	for i := range a {
		a[i] += b[i]
	}
	return a
}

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

// near allows for constants that were rounded to float32, or typed with six digits.
func (a cubic) near(b cubic) bool {
	for i := range a {
		if !(math.Abs(a[i]-b[i]) <= 5e-6*math.Abs(b[i])) {
			return false
		}
	}
	return true
}

// A form is plain + factor*f(argument), all as functions of one value.
type form struct {
	plain, factor, argument cubic
	f                       op.Func
}

func (a form) isPolynomial() bool { return a.f.Name == "" }

func (a form) plus(b form) (form, bool) {
	if a.isPolynomial() {
		a, b = b, a
	}
	a.plain = a.plain.plus(b.plain)
	return a, b.isPolynomial()
}

func (a form) times(b form) (form, bool) {
	if a.isPolynomial() {
		a, b = b, a
	}
	var plainFits, factorFits bool
	a.plain, plainFits = a.plain.times(b.plain)
	a.factor, factorFits = a.factor.times(b.plain)
	return a, b.isPolynomial() && plainFits && factorFits
}

func constantForm(c float64) form { return form{plain: cubic{c}} }

// formOf expresses v as a function of x, through at most that many nodes in a row.
func formOf(v, x *graph.Value, steps int) (form, bool) {
	if c, ok := v.Scalar(); ok {
		return constantForm(c), !math.IsInf(c, 0)
	}
	if v == x {
		return form{plain: cubic{0, 1}}, true
	}
	n := producer(v, "Add", "Mul", "Div", "Pow", "Sigmoid", "Tanh", "Erf", "Clip", "HardSigmoid")
	if n == nil || steps == 0 {
		return form{}, false
	}
	a, ok := formOf(n.Inputs[0], x, steps-1)
	if !ok {
		return a, false
	}
	c, constant := n.Input(1).Scalar()
	switch n.Op {
	case "Add", "Mul":
		b, ok := formOf(n.Inputs[1], x, steps-1)
		if !ok {
			return b, false
		}
		if n.Op == "Add" {
			return a.plus(b)
		}
		return a.times(b)
	case "Div":
		quotient, ok := a.times(constantForm(1 / c))
		return quotient, ok && constant && c != 0
	case "Pow":
		square, ok := a.times(a)
		if ok && c == 3 {
			return square.times(a)
		}
		return square, ok && c == 2
	}
	f, ok := op.FuncOf(n)
	return form{factor: cubic{1}, argument: a.plain, f: f}, ok && a.isPolynomial()
}

// recognise returns the functions that compute the form, or nil.
func (a form) recognise() []op.Func {
	k, line := a.factor[1], cubic{a.argument[0], a.argument[1]}
	if k == 0 || a.factor != (cubic{0, k}) {
		return nil
	}
	gated, rootOfTwoOverPi := a.plain == cubic{} && a.argument == line, math.Sqrt(2/math.Pi)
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
	return appendFunc([]op.Func{core}, op.Affine(k, 0))
}
