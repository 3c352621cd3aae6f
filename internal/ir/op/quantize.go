package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Rescale adds one or two terms, and applies the functions that Then returns. A term takes three inputs and is
// (x - zero) * scale, or just x if that is float32. If there is a scale for the result, the result is
// quantized to uint8. Each scale and zero point is a single float32. These are the indices at which the inputs
// of the second term and of the result start.
const (
	RescaleSecond = 3
	RescaleResult = 6
)

func init() {
	define(moving(decomposed(Arity{2, 3}, "axis:i block_size:i output_dtype:i precision:i saturate:i", decomposeQuantize)), "QuantizeLinear", microsoft+"QuantizeLinear")
	define(moving(decomposed(Arity{2, 3}, "axis:i block_size:i output_dtype:i", decomposeDequantize)), "DequantizeLinear", microsoft+"DequantizeLinear")
	define(decomposedMany(Arity{}, Arity{1, 3}, "", decomposeDynamicQuantize), "DynamicQuantizeLinear")

	define(Def{Internal: true, Region: eachElement, Infer: func(n *graph.Node) {
		setOutput(n, 0, tensor.Float32, n.Inputs[0].Shape)
		if n.Input(RescaleResult) != nil {
			n.Outputs[0].Type = tensor.Uint8
		}
	}}, "Rescale")
	// Flip converts int8 to uint8 by adding 128, or uint8 to int8 by subtracting it.
	define(Def{Internal: true, Region: eachElement, Infer: func(n *graph.Node) {
		setOutput(n, 0, tensor.Uint8+tensor.Int8-n.Inputs[0].Type, n.Inputs[0].Shape)
	}}, "Flip")
	// Extremes gives the minimum and the maximum of its input, widened to include 0.
	define(Def{Internal: true, Infer: func(n *graph.Node) { setOutput(n, 0, commonType(isFloat32, n.Inputs[0]), tensor.Shape{2}) }}, "Extremes")
	// Dequantize is DequantizeLinear of a weight, with float32 scales and zero points. The fusion pass merges it
	// into a product where it can, and decomposes it otherwise.
	define(Def{Internal: true, Infer: func(n *graph.Node) { setOutput(n, 0, tensor.Float32, n.Inputs[0].Shape) }}, "Dequantize")
}

// checkScales checks a quantization's scales and zero points. It returns the axis that they lie along, or -1
// if there is just one of each.
func checkScales(n *graph.Node) (axis int) {
	x, scale, zero := n.Inputs[0], n.Inputs[1], n.Input(2)
	commonType(tensor.Convertible, x)
	if zero != nil && zero.Shape.Len() != scale.Shape.Len() {
		rejectf("its scales %v and its zero points %v differ in shape", scale.Shape, zero.Shape)
	}
	if scale.Shape.Len() == 1 {
		return -1
	}
	axis = Axis(n, 1)
	want := x.Shape[axis : axis+1]
	if n.Attrs.Flag("block_size") {
		want = slices.Clone(x.Shape)
		want[axis] = ceilDiv(want[axis], size(n, "block_size", 0))
	}
	needShape(scale, "the scale", want...)
	needShape(zero, "the zero point", want...)
	return axis
}

// broadcastable converts a quantization's scales or zero points to float32, in a shape that broadcasts to its input.
func (s decomposer) broadcastable(n *graph.Node, v value) value {
	x, axis := n.Inputs[0], checkScales(n)
	v = Floats(s, v)
	switch {
	case v == nil:
		return Number(tensor.Float32, 0)
	case axis < 0:
		return Reshape(s, v)
	case !n.Attrs.Flag("block_size"):
		return along(s, v, axis, len(x.Shape))
	}
	block := min(n.Attrs.Int("block_size", 0), x.Shape[axis])
	repeated, whole := slices.Insert(slices.Clone(v.Shape), axis+1, block), slices.Clone(v.Shape)
	whole[axis] *= block
	return Slice(s, Reshape(s, s.do("Expand", s.do("Unsqueeze", v, []int{axis + 1}), []int(repeated)), whole...), axis, 0, x.Shape[axis])
}

// unsigned converts an 8-bit tensor to uint8, which the kernels take, and shifts its float32 zero point to match.
func (s decomposer) unsigned(x, zero value) (value, value) {
	if commonType(isByte, x) == tensor.Uint8 {
		return x, zero
	}
	zero = s.do("Add", zero, 128)
	if x.Producer != nil && x.Producer.Op == "Flip" {
		return x.Producer.Inputs[0], zero
	}
	return s.do("Flip", x), zero
}

func decomposeQuantize(s decomposer, n *graph.Node) value {
	t := typeOf(n, "output_dtype", tensor.Uint8)
	if zero := n.Input(2); zero != nil {
		t = commonType(tensor.Convertible, zero)
	}
	scale, zero := s.broadcastable(n, n.Inputs[1]), s.broadcastable(n, n.Input(2))
	precision := tensor.Float32
	if asksForFloat64(n, "precision") {
		precision = tensor.Float64
		scale = Cast(s, scale, precision)
		if zero != nil {
			zero = Cast(s, zero, precision)
		}
	}
	x := Cast(s, n.Inputs[0], precision)
	switch hasKernel := checkScales(n) < 0 && precision == tensor.Float32; {
	case hasKernel && t == tensor.Uint8:
		return s.do("Rescale", x, nil, nil, nil, nil, nil, scale, zero)
	case hasKernel && t == tensor.Int8:
		return s.do("Flip", s.do("Rescale", x, nil, nil, nil, nil, nil, scale, s.do("Add", zero, 128)))
	case tensor.IsTinyFloat(t):
		return s.do("Cast", n.Attrs.With("to", int(t)), s.plus(s.do("Div", x, scale), zero))
	}
	low, high := tensor.Limits(t)
	return Cast(s, s.do("Clip", s.plus(s.do("Round", s.do("Div", x, scale)), zero), low, high), t)
}

func decomposeDequantize(s decomposer, n *graph.Node) value {
	x, t := n.Inputs[0], typeOf(n, "output_dtype", n.Inputs[1].Type)
	var y value
	switch perTensor := checkScales(n) < 0; {
	case x.Weight != nil && x.Const == nil && len(x.Shape) > 1 || mayBeFilter(x):
		y = s.do("Dequantize", n.Attrs, x, Floats(s, n.Inputs[1]), Floats(s, n.Input(2)))
	case perTensor && isByte(x.Type):
		bytes, zero := s.unsigned(x, s.broadcastable(n, n.Input(2)))
		y = s.do("Rescale", bytes, s.broadcastable(n, n.Inputs[1]), zero)
	case isBias(n):
		y = Floats(s, x)
		if zero := n.Input(2); zero != nil {
			y = combine(s, "Sub", y, Floats(s, zero))
		}
		y = combine(s, "Mul", y, Floats(s, n.Inputs[1]))
	default:
		y = DecomposeDequantize(s, n)
	}
	return s.narrowed(y, t)
}

// isBias reports whether a DequantizeLinear reads a vector of int32s, with scales and zero points that broadcast to it.
func isBias(n *graph.Node) bool {
	return n.Inputs[0].Type == tensor.Int32 && len(n.Inputs[0].Shape) == 1 && !n.Attrs.Flag("block_size") &&
		!slices.ContainsFunc(n.Inputs, func(v value) bool { return v != nil && len(v.Shape) > 1 })
}

// mayBeFilter reports whether x could be the weight of an integer convolution. However small, that must not be
// folded into floats, or the convolution's input and result would be floats too.
func mayBeFilter(x value) bool {
	return x.Constant() && isByte(x.Type) && len(x.Shape) > 2 && x.Shape[0] > 1
}

// ScaleProduct returns the product of two float32 scales, as a weight if they are constant.
func ScaleProduct(b Builder, x, y *graph.Value) *graph.Value {
	if x.Shape.Len() < y.Shape.Len() {
		x, y = y, x
	}
	return combine(b, "Mul", x, y)
}

// combine returns the Mul or Sub of x and y. For constant float32 vectors that is a weight too, so no run computes it.
func combine(b Builder, name string, x, y value) value {
	if x.Weight == nil || x.Const != nil || len(x.Shape) != 1 || !y.Constant() || !tensor.Covers(x.Shape, y.Shape) || x.Type != tensor.Float32 || y.Type != x.Type {
		return b.Add(name, nil, x, y)
	}
	key, other := [2]any{name, y.Weight}, y.Weight
	if y.Const != nil {
		key[1], other = string(y.Const.Data), weight.FromDense(y.Name, y.Const)
	}
	return derived(x, key, func(w *weight.Weight) *weight.Weight {
		if name == "Sub" {
			return weight.Zip(w.Shape[0], func(v []float64) float64 { return v[0] - v[1] }, w, other)
		}
		return weight.Zip(w.Shape[0], func(v []float64) float64 { return v[0] * v[1] }, w, other)
	})
}

// narrowed converts a float32 result to type t. If that has 16 bits, the next operator may still read y unrounded.
func (s decomposer) narrowed(y value, t tensor.DType) value {
	if tensor.IsHalf(t) {
		return s.do("Cast", graph.Of("to", int(t), "widened", 1), y)
	}
	return Cast(s, y, t)
}

// DecomposeDequantize computes the float32 result of a Dequantize with ordinary operators.
func DecomposeDequantize(b Builder, n *graph.Node) *graph.Value {
	s := decomposer{b}
	x := Cast(s, n.Inputs[0], tensor.Float32)
	if zero := n.Input(2); zero != nil {
		x = s.do("Sub", x, s.broadcastable(n, zero))
	}
	return s.do("Mul", x, s.broadcastable(n, n.Inputs[1]))
}

// ScaleAxis returns the axis that a Dequantize's scales lie along, or -1 if there is just one scale.
func ScaleAxis(n *graph.Node) int { return checkScales(n) }

func decomposeDynamicQuantize(s decomposer, n *graph.Node) []value {
	ends := s.do("Extremes", n.Inputs[0])
	low, high := Reshape(s, Slice(s, ends, 0, 0, 1)), Reshape(s, Slice(s, ends, 0, 1, 2))
	scale := s.do("Where", s.do("Equal", low, high), 1, s.do("Div", s.do("Sub", high, low), 255))
	zero := Cast(s, s.do("Round", s.do("Clip", s.do("Div", s.do("Neg", low), scale), 0, 255)), tensor.Uint8)
	return []value{s.do("QuantizeLinear", n.Inputs[0], scale, zero), scale, zero}
}
