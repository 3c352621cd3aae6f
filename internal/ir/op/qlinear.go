package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The QLinear operators are decomposed into dequantization, a float operator and quantization. The fusion pass
// then turns that pattern into an integer kernel, where there is one.
func init() {
	define(moving(decomposed(Arity{8, 8}, "", func(s decomposer, n *graph.Node) value {
		return s.quantized(n, 6, s.do("MatMul", s.dequantized(n, 0, -2), s.dequantized(n, 3, -1)))
	})), "QLinearMatMul")
	define(decomposed(Arity{6, 9}, "alpha:f transA:i transB:i", func(s decomposer, n *graph.Node) value {
		attrs := n.Attrs.With("beta", n.Attrs.Float("alpha", 1))
		return s.quantized(n, 7, s.do("Gemm", attrs, s.dequantized(n, 0, 0), s.dequantized(n, 3, 1-min(n.Attrs.Int("transB", 0), 1)), s.dequantizedBias(n, 6)))
	}), microsoft+"QGemm")
	for _, name := range []string{"Add", "Mul"} {
		define(decomposed(Arity{2, 8}, "", func(s decomposer, n *graph.Node) value {
			return s.quantized(n, 6, s.do(name, s.dequantized(n, 0, 0), s.dequantized(n, 3, 0)))
		}), microsoft+"QLinear"+name)
	}
	define(decomposed(Arity{8, 9}, convolutionAttrs, decomposeQLinearConv), "QLinearConv")
	define(channelsLast(Arity{8, 9}, convolutionAttrs, decomposeQLinearConv), microsoft+"QLinearConv")
	for name, attrs := range map[string]string{"Sigmoid": "", "LeakyRelu": "alpha:f"} {
		define(decomposed(Arity{2, 5}, attrs, func(s decomposer, n *graph.Node) value {
			return s.requantized(n, 3, s.do(name, n.Attrs, s.dequantized(n, 0, 0)))
		}), microsoft+"QLinear"+name)
	}
	define(channelsLast(Arity{5, 5}, "", func(s decomposer, n *graph.Node) value {
		return s.quantizedMean(n, tensor.Axes(len(shaped(n.Inputs[0], "the input", 3, tensor.MaxRank)))[2:], 1)
	}), microsoft+"QLinearGlobalAveragePool")
	define(decomposed(Arity{2, 5}, "axes:I! keepdims:i!", func(s decomposer, n *graph.Node) value {
		return s.quantizedMean(n, n.Attrs.Ints("axes"), n.Attrs.Int("keepdims", 1))
	}), microsoft+"QLinearReduceMean")
	define(channelsLast(Arity{2, 5}, windowAttrs+"kernel_shape:I! ceil_mode:i count_include_pad:i ", decomposeQLinearAveragePool), microsoft+"QLinearAveragePool")
	define(decomposed(Arity{2, 5}, "axis:i opset:i!", decomposeQLinearSoftmax), microsoft+"QLinearSoftmax")
	define(decomposed(Arity{5, many}, "axis:i!", decomposeQLinearConcat), microsoft+"QLinearConcat")
	define(decomposed(Arity{9, 9}, "", func(s decomposer, n *graph.Node) value {
		return s.requantized(n, 7, s.do("Where", n.Inputs[0], s.dequantized(n, 1, 0), s.dequantized(n, 4, 0)))
	}), microsoft+"QLinearWhere")
}

// channelsLast is like decomposed, for an operator on images that also has the attribute channels_last.
func channelsLast(in Arity, attrs string, decompose func(decomposer, *graph.Node) value) Def {
	return decomposed(in, attrs+"channels_last:i", func(s decomposer, n *graph.Node) value {
		plain := &graph.Node{Op: n.Op, Attrs: n.Attrs.Without("channels_last"), Inputs: n.Inputs}
		if !n.Attrs.Flag("channels_last") {
			return decompose(s, plain)
		}
		plain.Inputs = append(one(s.moveAxis(n.Inputs[0], -1, 1)), n.Inputs[1:]...)
		return s.moveAxis(decompose(s, plain), 1, -1)
	})
}

// dequantized dequantizes the input at index first. The next two inputs are its scale and its zero point.
func (s decomposer) dequantized(n *graph.Node, first, axis int) value {
	if n.Input(first) == nil || n.Input(first+1) == nil {
		rejectf("its input %d or the scale after it is missing", first)
	}
	return s.do("DequantizeLinear", graph.Of("axis", axis, "output_dtype", int(tensor.Float32)), n.Inputs[first], n.Inputs[first+1], n.Input(first+2))
}

// dequantizedBias multiplies an integer bias by the scale of the product of inputs 0 and 3.
func (s decomposer) dequantizedBias(n *graph.Node, input int) value {
	if n.Input(input) == nil {
		return nil
	}
	return combine(s, "Mul", Floats(s, n.Inputs[input]), ScaleProduct(s, n.Inputs[1], n.Inputs[4]))
}

// quantized quantizes y with the scale at input index first and the zero point after it. Without a scale it returns y.
func (s decomposer) quantized(n *graph.Node, first int, y value) value {
	if n.Input(first) == nil {
		return y
	}
	return s.do("QuantizeLinear", graph.Of("axis", -2, "output_dtype", int(n.Inputs[0].Type)), y, n.Inputs[first], n.Input(first+1))
}

// requantized is like quantized, for an operator whose result must have a single scale.
func (s decomposer) requantized(n *graph.Node, first int, y value) value {
	resultScale(n, first)
	return s.quantized(n, first, y)
}

func resultScale(n *graph.Node, input int) value {
	shaped(n.Input(input), "the result's scale", 0, 1)
	needSingle(n.Inputs[input], "the result's scale")
	return n.Inputs[input]
}

// rounded quantizes a value that has been divided by the result's scale already.
func (s decomposer) rounded(n *graph.Node, y, zero value) value {
	return s.do("QuantizeLinear", graph.Of("output_dtype", int(n.Inputs[0].Type)), y, Number(tensor.Float32, 1), zero)
}

func decomposeQLinearConv(s decomposer, n *graph.Node) value {
	return s.quantized(n, 6, s.do("Conv", n.Attrs, s.dequantized(n, 0, 1), s.dequantized(n, 3, 0), s.dequantizedBias(n, 8)))
}

// The mean of a few integers often lies halfway between two. So that such ties round as in ONNX Runtime,
// quantizedMean and decomposeQLinearAveragePool keep to its order of operations.

func (s decomposer) quantizedMean(n *graph.Node, axes []int, keepAxes int) value {
	x := n.Inputs[0]
	needSingle(n.Inputs[1], "the input's scale")
	sum := s.do("ReduceSum", graph.Of("keepdims", keepAxes), s.do("DequantizeLinear", x, Number(tensor.Float32, 1), n.Input(2)), axes)
	factor := s.do("Div", n.Inputs[1], s.do("Mul", resultScale(n, 3), x.Shape.Len()/max(sum.Shape.Len(), 1)))
	return s.rounded(n, s.do("Mul", sum, factor), n.Input(4))
}

func decomposeQLinearAveragePool(s decomposer, n *graph.Node) value {
	mean := s.do("AveragePool", n.Attrs, s.dequantized(n, 0, 0))
	padded := slices.ContainsFunc(n.Attrs.Ints("pads"), func(pad int) bool { return pad != 0 })
	if image := n.Inputs[0].Shape[2:]; !padded && mean.Shape[2:].Len() == 1 && image.Equal(n.Attrs.Ints("kernel_shape")) && n.Attrs.Text("auto_pad", "NOTSET") == "NOTSET" {
		return s.quantizedMean(n, tensor.Axes(len(mean.Shape))[2:], 1)
	}
	return s.rounded(n, s.plus(s.do("Div", mean, resultScale(n, 3)), Floats(s, n.Input(4))), nil)
}

func decomposeQLinearSoftmax(s decomposer, n *graph.Node) value {
	attrs := graph.Of("axis", n.Attrs.Int("axis", -1))
	if n.Attrs.Int("opset", 0) < 13 {
		attrs = graph.Of("axis", n.Attrs.Int("axis", 1), "flatten", 1)
	}
	levels := s.do("Floor", s.do("Div", 1, resultScale(n, 3))) // ONNX Runtime rounds their number down
	return s.rounded(n, s.do("Mul", s.do("Softmax", attrs, s.dequantized(n, 0, 0)), levels), n.Input(4))
}

// decomposeQLinearConcat takes the result's scale and zero point first, and then three inputs for each part.
func decomposeQLinearConcat(s decomposer, n *graph.Node) value {
	if len(n.Inputs)%3 != 2 {
		rejectf("it has %d inputs, and needs two and then three for each part", len(n.Inputs))
	}
	var parts []value
	for first := 2; first < len(n.Inputs); first += 3 {
		parts = append(parts, s.requantized(n, 0, s.dequantized(n, first, 0)))
	}
	return s.concat(n.Attrs.Int("axis", 0), parts...)
}
