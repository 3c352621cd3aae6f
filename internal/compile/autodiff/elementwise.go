package autodiff

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// simple returns the rule of an element-wise operator, given the gradient of each of its inputs x, whose result is y.
func simple(gradient func(r *backprop, input int, x []value, y, dy value) value) rule {
	return func(r *backprop, n *graph.Node, dy value) {
		for i, v := range n.Inputs {
			r.addGradient(v, func() value { return gradient(r, i, n.Inputs, n.Outputs[0], dy) })
		}
	}
}

func init() {
	register(mapGradient, "Map")
	register(eluGradient, "Elu", "Celu")
	for name, gradient := range map[string]func(r *backprop, i int, x []value, y, dy value) value{
		"Add":  func(_ *backprop, _ int, _ []value, _, dy value) value { return dy },
		"Sub":  func(r *backprop, i int, _ []value, _, dy value) value { return r.scale(dy, float64(1-2*i)) },
		"Mul":  func(r *backprop, i int, x []value, _, dy value) value { return r.mul(dy, x[1-i]) },
		"Cast": func(r *backprop, _ int, x []value, _, dy value) value { return op.Cast(r, dy, x[0].Type) },
		"Log":  func(r *backprop, _ int, x []value, _, dy value) value { return r.do("Div", dy, x[0]) },
		"Sin":  func(r *backprop, _ int, x []value, _, dy value) value { return r.mul(dy, r.do("Cos", x[0])) },
		"Cos": func(r *backprop, _ int, x []value, _, dy value) value {
			return r.scale(r.mul(dy, r.do("Sin", x[0])), -1)
		},
		"Log1p": func(r *backprop, _ int, x []value, _, dy value) value {
			return r.do("Div", dy, r.apply(x[0], op.Affine(1, 1)))
		},
		"Softplus": func(r *backprop, _ int, x []value, _, dy value) value {
			return r.mul(dy, r.apply(x[0], op.Func{Name: "Sigmoid"}))
		},
		"Softsign": func(r *backprop, _ int, x []value, _, dy value) value {
			return r.do("Div", dy, r.apply(x[0], op.Func{Name: "Abs"}, op.Affine(1, 1), op.Func{Name: "Square"}))
		},
		"Reciprocal": func(r *backprop, _ int, _ []value, y, dy value) value { return r.scale(r.mul(dy, r.mul(y, y)), -1) },
		"Div": func(r *backprop, i int, x []value, y, dy value) value {
			if i == 1 {
				dy = r.scale(r.mul(dy, y), -1)
			}
			return r.do("Div", dy, x[1])
		},
		"Pow": func(r *backprop, i int, x []value, y, dy value) value {
			if i == 1 {
				return r.do("Where", r.do("Greater", x[0], number(0)), r.mul(dy, r.mul(y, r.do("Log", x[0]))), number(0))
			}
			return r.mul(r.mul(dy, x[1]), r.do("Pow", x[0], r.do("Sub", x[1], number(1))))
		},
		"Where": func(r *backprop, i int, x []value, _, dy value) value { return r.masked(x[0], dy, i == 1) },
		"Max":   extremeGradient,
		"Min":   extremeGradient,
	} {
		register(simple(gradient), name)
	}
	register(func(*backprop, *graph.Node, value) {}, "Floor", "Ceil", "Round")
}

func eluGradient(r *backprop, n *graph.Node, dy value) {
	x, height, rate := n.Inputs[0], float64(n.Attrs.Float("alpha", 1)), 1.0
	if n.Op == "Celu" {
		height, rate = 1, 1/height
	}
	r.addGradient(x, func() value {
		below := r.apply(x, op.Func{Name: "Clamp", Low: -math.MaxFloat32}, op.Affine(rate, 0), op.Func{Name: "Exp"}, op.Affine(height, 0))
		return r.mul(dy, r.do("Where", r.do("Greater", x, number(0)), number(1), below))
	})
}

func (r *backprop) masked(condition, dy value, when bool) value {
	if when {
		return r.do("Where", condition, dy, number(0))
	}
	return r.do("Where", condition, number(0), dy)
}

// extremeGradient gives a tie to the first operand.
func extremeGradient(r *backprop, i int, x []value, y, dy value) value {
	return r.masked(r.do("Equal", x[0], y), dy, i == 0)
}

func mapGradient(r *backprop, n *graph.Node, dy value) {
	funcs, y := op.Then(n), n.Outputs[0]
	for i := len(funcs) - 1; i >= 0; i-- {
		x := n.Inputs[0]
		if i > 0 {
			x = r.apply(x, funcs[:i]...)
		}
		dy, y = r.slope(funcs[i], x, y, dy), x
	}
	r.addGradient(n.Inputs[0], func() value { return dy })
}

// stepAt returns 1 where x is above edge (or below it, for a direction of -1), and otherwise 0. It uses a
// ramp that is so steep that it acts as a step.
func (r *backprop) stepAt(x value, edge float32, direction float64) value {
	return r.apply(x, op.Affine(direction, -direction*float64(edge)), op.Func{Name: "Ramp", Alpha: 0x1p126, High: 1})
}

// within keeps dy where x is strictly between a function's bounds.
func (r *backprop) within(f op.Func, x, dy value) value {
	if !math.IsInf(float64(f.Low), 0) {
		dy = r.mul(dy, r.stepAt(x, f.Low, 1))
	}
	if !math.IsInf(float64(f.High), 0) {
		dy = r.mul(dy, r.stepAt(x, f.High, -1))
	}
	return dy
}

// slope returns dy times the slope of y = f(x). It prefers y, which the next layer usually keeps anyway.
func (r *backprop) slope(f op.Func, x, y, dy value) value {
	alpha, square := float64(f.Alpha), op.Func{Name: "Square"}
	bell := func(width, height float64) value {
		return r.apply(x, square, op.Affine(-width, 0), op.Func{Name: "Exp"}, op.Affine(height, 0))
	}
	gated := func(gate, gateSlope value) value { return r.mul(dy, r.do("Add", gate, r.mul(x, gateSlope))) }
	logistic := func(s value) value { return r.mul(s, r.apply(s, op.Affine(-1, 1))) }
	switch f.Name {
	case "Affine":
		return r.scale(dy, alpha)
	case "Clamp":
		return r.within(f, y, dy)
	case "Ramp":
		return r.within(f, y, r.scale(dy, alpha))
	case "Leaky":
		return r.mul(dy, r.apply(r.stepAt(x, 0, 1), op.Affine(1-alpha, alpha)))
	case "Abs":
		return r.mul(dy, r.apply(x, op.Func{Name: "Ramp", Alpha: 0x1p126, Low: -1, High: 1}))
	case "Square":
		return r.mul(dy, r.scale(x, 2))
	case "Sqrt":
		return r.do("Div", dy, r.scale(y, 2))
	case "Exp":
		return r.mul(dy, y)
	case "Expm1":
		return r.mul(dy, r.apply(x, op.Func{Name: "Exp"}))
	case "Sigmoid":
		return r.mul(dy, logistic(y))
	case "Tanh":
		return r.mul(dy, r.apply(y, square, op.Affine(-1, 1)))
	case "Erf":
		return r.mul(dy, bell(1, 2/math.SqrtPi))
	case "Gelu":
		return gated(r.apply(x, op.Affine(1/math.Sqrt2, 0), op.Func{Name: "Erf"}, op.Affine(0.5, 0.5)), bell(0.5, 1/(math.Sqrt2*math.SqrtPi)))
	case "Swish":
		s := r.apply(x, op.Affine(alpha, 0), op.Func{Name: "Sigmoid"})
		return gated(s, r.scale(logistic(s), alpha))
	case "GeluTanh":
		const k, c = 2 * math.Sqrt2 / math.SqrtPi, 0.044715
		s := r.apply(r.mul(x, r.apply(x, square, op.Affine(k*c, k))), op.Func{Name: "Sigmoid"})
		return gated(s, r.mul(logistic(s), r.apply(x, square, op.Affine(3*k*c, k))))
	}
	ramp := r.apply(x, op.Func{Name: "Ramp", Alpha: f.Alpha, Beta: f.Beta, Low: f.Low, High: f.High}) // of a Gate
	return r.mul(dy, r.do("Add", ramp, r.within(f, ramp, r.scale(x, alpha))))
}
