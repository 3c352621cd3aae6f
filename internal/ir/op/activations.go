package op

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	activation := func(name, attrs string, decompose func(s decomposer, n *graph.Node, x value) value) {
		define(decomposed(Arity{}, attrs, func(s decomposer, n *graph.Node) value { return decompose(s, n, n.Inputs[0]) }), name)
	}
	// The parts of these have corners at 0 where the whole has none, so they stay whole for their gradient rules.
	smooth := func(name, attrs string, decompose func(s decomposer, n *graph.Node, x value) value) {
		def := unary(tensor.IsFloat, attrs)
		def.Lower = func(b Builder, n *graph.Node) value { return decompose(decomposer{b}, n, n.Inputs[0]) }
		define(def, name)
	}
	smooth("Elu", "alpha:f", func(s decomposer, n *graph.Node, x value) value { return s.elu(x, 1, number(n, "alpha", 1)) })
	smooth("Celu", "alpha:f", func(s decomposer, n *graph.Node, x value) value {
		return s.elu(x, number(n, "alpha", 1), number(n, "alpha", 1))
	})
	smooth("Softplus", "", func(s decomposer, _ *graph.Node, x value) value {
		return s.do("Add", s.do("Relu", x), s.do("Log1p", s.do("Exp", s.do("Neg", s.do("Abs", x)))))
	})
	smooth("Softsign", "", func(s decomposer, _ *graph.Node, x value) value {
		x = s.do("Clip", x, -1e30, 1e30) // so that infinity gives 1
		return s.do("Div", x, s.do("Add", s.do("Abs", x), 1))
	})
	activation("Selu", "alpha:f gamma:f", func(s decomposer, n *graph.Node, x value) value {
		return s.do("Mul", s.do("Elu", graph.Of("alpha", n.Attrs.Float("alpha", 1.6732632)), x), number(n, "gamma", 1.050701))
	})
	activation("Mish", "", func(s decomposer, _ *graph.Node, x value) value {
		e := s.do("Exp", s.do("Clip", x, nil, 20)) // above 20, the gate rounds to 1
		grown := s.do("Mul", e, s.do("Add", e, 2))
		return s.do("Mul", x, s.do("Div", grown, s.do("Add", grown, 2)))
	})
	activation("Swish", "alpha:f", func(s decomposer, n *graph.Node, x value) value { return s.swish(x, number(n, "alpha", 1)) })
	gated := func(name, attrs, gate string) {
		define(decomposed(Arity{2, 2}, attrs, func(s decomposer, n *graph.Node) value {
			needShape(n.Inputs[1], "the second input", n.Inputs[0].Shape...)
			return s.do("Mul", s.do(gate, n.Attrs, n.Inputs[0]), n.Inputs[1])
		}), name)
	}
	gated("SwiGLU", "alpha:f", "Swish")
	gated("GeGLU", "approximate:s", "Gelu")
	activation("ThresholdedRelu", "alpha:f", func(s decomposer, n *graph.Node, x value) value {
		return s.do("Where", s.do("Greater", x, number(n, "alpha", 1)), x, 0)
	})
	activation("Shrink", "bias:f lambd:f", func(s decomposer, n *graph.Node, x value) value {
		wide, limit, bias := Cast(s, x, tensor.Float64), number(n, "lambd", 0.5), number(n, "bias", 0)
		high := s.do("Where", s.do("Greater", wide, limit), s.do("Sub", wide, bias), 0)
		return Cast(s, s.do("Where", s.do("Less", wide, -limit), s.do("Add", wide, bias), high), x.Type)
	})
	activation("IsInf", "detect_negative:i detect_positive:i", func(s decomposer, n *graph.Node, x value) value {
		wide, found := Cast(s, x, tensor.Float64), Full(s, tensor.Bool, 0, x.Shape...)
		for i, name := range []string{"detect_negative", "detect_positive"} {
			if n.Attrs.Int(name, 1) != 0 {
				found = s.do("Or", found, s.do("Equal", wide, math.Inf(2*i-1)))
			}
		}
		return found
	})
	activation("BitwiseNot", "", func(s decomposer, _ *graph.Node, x value) value { return s.do("BitwiseXor", x, -1) })
	define(decomposed(Arity{2, 2}, "", func(s decomposer, n *graph.Node) value {
		x, slope := n.Inputs[0], n.Inputs[1]
		if n.Origin != nil && n.Origin.Opset < 7 && len(slope.Shape) == 1 && len(x.Shape) > 1 { // one slope for each channel
			slope = along(s, slope, 1, len(x.Shape))
		}
		return s.do("Add", s.do("Clip", x, 0), s.do("Mul", s.do("Clip", x, nil, 0), slope))
	}), "PRelu")
	define(decomposed(Arity{1, many}, "", func(s decomposer, n *graph.Node) value {
		return s.do("Div", s.Add("Sum", nil, n.Inputs...), len(n.Inputs))
	}), "Mean")
}

// elu returns x, or alpha*(exp(x/width) - 1) below zero.
func (s decomposer) elu(x value, width, alpha float64) value {
	return s.do("Add", s.do("Relu", x), s.do("Mul", s.do("Expm1", s.do("Div", s.do("Clip", x, nil, 0), width)), alpha))
}

func (s decomposer) swish(x value, alpha float64) value {
	return s.do("Mul", x, s.do("Sigmoid", s.do("Mul", x, alpha)))
}
