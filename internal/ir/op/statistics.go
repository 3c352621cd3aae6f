package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	reduction := func(name string, decompose func(s decomposer, x value, sum func(value) value, n *graph.Node) value) {
		def := decomposed(Arity{1, 2}, "axes:I keepdims:i noop_with_empty_axes:i", func(s decomposer, n *graph.Node) value {
			x := n.Inputs[0]
			if tensor.IsInteger(x.Type) && name != "ReduceL1" && name != "ReduceSumSquare" {
				x = Cast(s, x, tensor.Float64)
			}
			return Cast(s, decompose(s, x, func(v value) value { return s.do("ReduceSum", n.Attrs, v, n.Input(1)) }, n), n.Inputs[0].Type)
		}, 1)
		def.Moved = map[string]int{"axes": 1}
		define(def, name)
	}
	reduction("ReduceL1", func(s decomposer, x value, sum func(value) value, _ *graph.Node) value { return sum(s.do("Abs", x)) })
	reduction("ReduceSumSquare", func(s decomposer, x value, sum func(value) value, _ *graph.Node) value { return sum(s.do("Mul", x, x)) })
	reduction("ReduceL2", func(s decomposer, x value, sum func(value) value, _ *graph.Node) value {
		return s.root(sum(s.power(x, 2)), 2)
	})
	reduction("ReduceLogSum", func(s decomposer, x value, sum func(value) value, _ *graph.Node) value { return s.do("Log", sum(x)) })
	reduction("ReduceLogSumExp", func(s decomposer, x value, sum func(value) value, n *graph.Node) value {
		top := s.do("Detach", s.do("ReduceMax", n.Attrs.With("keepdims", 1), x, n.Input(1)))
		top = s.do("Where", s.do("IsInf", top), 0, top)
		logs := s.do("Log", sum(s.do("Exp", s.do("Sub", x, top))))
		return s.do("Add", logs, Reshape(s, top, logs.Shape...))
	})

	define(decomposed(Arity{}, "axis:i p:i", func(s decomposer, n *graph.Node) value {
		x, p := n.Inputs[0], size(n, "p", 2)
		sum := s.do("ReduceSum", s.power(x, p), []int{Axis(n, -1)})
		// A zero is replaced before the root, whose infinite slope there would make the gradient NaN.
		return s.do("Div", x, s.root(s.do("Where", s.do("Equal", sum, 0), 1, sum), p))
	}), "LpNormalization")
	define(decomposed(Arity{}, "p:i", func(s decomposer, n *graph.Node) value {
		rank, p := len(shaped(n.Inputs[0], "the input", 3, tensor.MaxRank)), size(n, "p", 2)
		return s.root(s.do("ReduceSum", s.power(n.Inputs[0], p), tensor.Axes(rank)[2:]), p)
	}), "GlobalLpPool")
	define(decomposed(Arity{}, "axes:I epsilon:f", func(s decomposer, n *graph.Node) value {
		mean, variance := moments(s, n.Inputs[0], graph.Get(n.Attrs, "axes", []int{0, 2, 3}))
		return s.do("Div", s.do("Sub", n.Inputs[0], mean), s.do("Add", s.do("Sqrt", variance), number(n, "epsilon", 1e-9)))
	}), "MeanVarianceNormalization")
	define(decomposed(Arity{3, 3}, "epsilon:f num_groups:i! stash_type:i", decomposeGroupNorm), "GroupNormalization")
	define(decomposed(Arity{3, 3}, "epsilon:f", decomposeGroupNorm), "InstanceNormalization")
	define(decomposed(Arity{}, "alpha:f beta:f bias:f size:i!", decomposeLRN), "LRN")
	define(Def{In: Arity{2, 2}, Attrs: "exclusive:i reverse:i", ValueInputs: []int{1}, Infer: func(n *graph.Node) {
		RunningAxis(n)
		setOutput(n, 0, commonType(tensor.IsNumber, n.Inputs[0]), n.Inputs[0].Shape)
	}, Region: across(func(n *graph.Node, axis int) bool { return axis != RunningAxis(n) })}, "CumSum", "CumProd")
}

// RunningAxis returns the axis of a CumSum or a CumProd.
func RunningAxis(n *graph.Node) int {
	return axisIn(single(n.Inputs[1], "the axis", 0), len(n.Inputs[0].Shape))
}

// power returns the absolute value of x to the power p.
func (s decomposer) power(x value, p int) value {
	switch p {
	case 1:
		return s.do("Abs", x)
	case 2:
		return s.do("Mul", x, x)
	}
	return s.do("Pow", s.do("Abs", x), p)
}

func (s decomposer) root(x value, p int) value {
	switch p {
	case 1:
		return x
	case 2:
		return s.do("Sqrt", x)
	}
	return s.do("Pow", x, 1/float64(p))
}

// Before opset 21 there was one scale and one offset for each group. Now there is one for each channel.
func decomposeGroupNorm(s decomposer, n *graph.Node) value {
	shape := shaped(n.Inputs[0], "the input", 2, tensor.MaxRank)
	groups := size(n, "num_groups", shape[1])
	if shape[1]%groups != 0 {
		rejectf("%d channels do not make %d groups", shape[1], groups)
	}
	each, pixels := shape[1]/groups, shape[2:].Len()
	x := Reshape(s, n.Inputs[0], shape[0], groups, each, pixels)
	y := s.do("LayerNormalization", graph.Of("axis", 2, "epsilon", Epsilon(n)), x, Full(s, x.Type, 1, each, pixels))
	parameter := func(v value) value { return Reshape(s, v, groups, min(v.Shape.Len()/groups, each), 1) }
	return Reshape(s, s.do("Add", s.do("Mul", y, parameter(n.Inputs[1])), parameter(n.Inputs[2])), shape...)
}

func decomposeLRN(s decomposer, n *graph.Node) value {
	x, width := n.Inputs[0], size(n, "size", 0)
	shape := shaped(x, "the input", 2, tensor.MaxRank)
	// The window slides along the channels. The pixels take their place, since a pooling's vectors run across channels.
	window, swap := graph.Of("kernel_shape", []int{width}, "pads", []int{(width - 1) / 2, width / 2}, "count_include_pad", 1), graph.Of("perm", []int{0, 2, 1})
	squares := s.do("Transpose", swap, Reshape(s, s.power(x, 2), shape[0], shape[1], shape[2:].Len()))
	mean := s.do("Transpose", swap, s.do("AveragePool", window, squares))
	base := s.do("Add", s.do("Mul", Reshape(s, mean, shape...), number(n, "alpha", 1e-4)), number(n, "bias", 1))
	if n.Attrs.Float("beta", 0.75) == 0.75 { // the usual power is far quicker as square roots
		return s.do("Div", x, s.do("Mul", s.do("Sqrt", base), s.do("Sqrt", s.do("Sqrt", base))))
	}
	return s.do("Div", x, s.do("Pow", base, number(n, "beta", 0.75)))
}
