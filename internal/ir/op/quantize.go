package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of Rescale, which is Then of the sum of one or two terms. A term is (x - zero) * scale, or a
// float32 alone. With a scale for the result, that is quantized to uint8. Scales and zeros are one float32.
const (
	RescaleSecond = 3
	RescaleResult = 6
)

func init() {
	define(moving(spelled(Arity{2, 3}, "axis:i block_size:i output_dtype:i precision:i saturate:i", spellQuantize)), "QuantizeLinear", microsoft+"QuantizeLinear")
	define(moving(spelled(Arity{2, 3}, "axis:i block_size:i output_dtype:i", spellDequantize)), "DequantizeLinear", microsoft+"DequantizeLinear")
	define(spelledMany(Arity{}, Arity{1, 3}, "", spellDynamicQuantize), "DynamicQuantizeLinear")

	define(Def{Internal: true, Region: eachElement, Infer: func(n *graph.Node) {
		if yield(n, 0, tensor.Float32, n.Inputs[0].Shape); n.Input(RescaleResult) != nil {
			n.Outputs[0].Type = tensor.Uint8
		}
	}}, "Rescale")
	// Flip turns int8 into uint8 by adding 128, or back.
	define(Def{Internal: true, Region: eachElement, Infer: func(n *graph.Node) {
		yield(n, 0, tensor.Uint8+tensor.Int8-n.Inputs[0].Type, n.Inputs[0].Shape)
	}}, "Flip")
	// Extremes is the least and the largest of its input's elements and 0.
	define(Def{Internal: true, Infer: func(n *graph.Node) { yield(n, 0, alike(isFloat32, n.Inputs[0]), tensor.Shape{2}) }}, "Extremes")
	// Dequantize is DequantizeLinear of a weight, with float32 scales and zeros. Fusion spells out those that no product takes in.
	define(Def{Internal: true, Infer: func(n *graph.Node) { yield(n, 0, tensor.Float32, n.Inputs[0].Shape) }}, "Dequantize")
}

// checkScales checks a quantization's scales and zeros, and returns the axis that they lie along, or -1 for one of each.
func checkScales(n *graph.Node) (axis int) {
	x, scale, zero := n.Inputs[0], n.Inputs[1], n.Input(2)
	if alike(tensor.Convertible, x); zero != nil && zero.Shape.Len() != scale.Shape.Len() {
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

// spread makes a quantization's scales or zeros float32, in a shape that broadcasts to its input.
func (s speller) spread(n *graph.Node, v value) value {
	x, axis := n.Inputs[0], checkScales(n)
	switch v = Floats(s, v); {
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

// unsigned returns bytes and their float32 zero point as uint8, which is what the kernels take.
func (s speller) unsigned(x, zero value) (value, value) {
	if alike(isByte, x) == tensor.Uint8 {
		return x, zero
	}
	if zero = s.do("Add", zero, 128); x.Producer != nil && x.Producer.Op == "Flip" {
		return x.Producer.Inputs[0], zero
	}
	return s.do("Flip", x), zero
}

func spellQuantize(s speller, n *graph.Node) value {
	t := typeOf(n, "output_dtype", tensor.Uint8)
	if zero := n.Input(2); zero != nil {
		t = alike(tensor.Convertible, zero)
	}
	scale, zero := s.spread(n, n.Inputs[1]), s.spread(n, n.Input(2))
	x := Cast(s, n.Inputs[0], tensor.Float32)
	switch whole := checkScales(n) < 0; {
	case whole && t == tensor.Uint8:
		return s.do("Rescale", x, nil, nil, nil, nil, nil, scale, zero)
	case whole && t == tensor.Int8:
		return s.do("Flip", s.do("Rescale", x, nil, nil, nil, nil, nil, scale, s.do("Add", zero, 128)))
	case tensor.IsTinyFloat(t):
		return s.do("Cast", n.Attrs.With("to", int(t)), s.plus(s.do("Div", x, scale), zero))
	}
	low, high := tensor.Limits(t)
	return Cast(s, s.do("Clip", s.plus(s.do("Round", s.do("Div", x, scale)), zero), low, high), t)
}

func spellDequantize(s speller, n *graph.Node) value {
	x, t := n.Inputs[0], typeOf(n, "output_dtype", n.Inputs[1].Type)
	var y value
	switch whole := checkScales(n) < 0; {
	case x.Weight != nil && x.Const == nil && len(x.Shape) > 1:
		y = s.do("Dequantize", n.Attrs, x, Floats(s, n.Inputs[1]), Floats(s, n.Input(2)))
	case whole && isByte(x.Type):
		bytes, zero := s.unsigned(x, s.spread(n, n.Input(2)))
		y = s.do("Rescale", bytes, s.spread(n, n.Inputs[1]), zero)
	default:
		y = DecomposeDequantize(s, n)
	}
	if tensor.IsHalf(t) {
		return s.do("Cast", graph.Of("to", int(t), "widened", 1), y)
	}
	return Cast(s, y, t)
}

// DecomposeDequantize returns the float32 result of a Dequantize, from plain operators.
func DecomposeDequantize(b Builder, n *graph.Node) *graph.Value {
	s := speller{b}
	x := Cast(s, n.Inputs[0], tensor.Float32)
	if zero := n.Input(2); zero != nil {
		x = s.do("Sub", x, s.spread(n, zero))
	}
	return s.do("Mul", x, s.spread(n, n.Inputs[1]))
}

// ScaleAxis returns the axis that a Dequantize's scales lie along, or -1 if it has one.
func ScaleAxis(n *graph.Node) int { return checkScales(n) }

func spellDynamicQuantize(s speller, n *graph.Node) []value {
	ends := s.do("Extremes", n.Inputs[0])
	low, high := Reshape(s, Slice(s, ends, 0, 0, 1)), Reshape(s, Slice(s, ends, 0, 1, 2))
	scale := s.do("Where", s.do("Equal", low, high), 1, s.do("Div", s.do("Sub", high, low), 255))
	zero := Cast(s, s.do("Round", s.do("Clip", s.do("Div", s.do("Neg", low), scale), 0, 255)), tensor.Uint8)
	return []value{s.do("QuantizeLinear", n.Inputs[0], scale, zero), scale, zero}
}
