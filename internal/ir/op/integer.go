package op

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The inputs of IntegerMatMul and IntegerConv are a uint8 tensor, an 8-bit weight, a bias, a residual, and
// then the following, which are all float32. WeightZero and ProductScale have either one element or one for
// each channel of the result.
//
// Without ProductScale the result is int32. With ResultScale and ResultZero it is uint8. The input's channels
// must be padded to a multiple of four with its zero point, unless the convolution is a ByteDepthwise.
const (
	InputZero = ResidualInput + 1 + iota
	WeightZero
	ProductScale
	ResultScale
	ResultZero
)

// NarrowMatMul is a MatMul whose weight has 16 bits or fewer for each element. A quantized weight comes with
// the following float32 inputs. They are laid out like the weight, but with one row for each block of the
// summed axis. The attribute "block" is the size of a block.
const (
	NarrowScale = ResidualInput + 1 + iota
	NarrowZero
)

// ByteInput is an attribute of a Dequantize, and then of the NarrowMatMul that absorbs it. It allows the product
// to round its other operand to 8 bits, in the same blocks as the weight.
const ByteInput = "byte_input"

func init() {
	define(Def{Internal: true, Region: integerRegion(matMulRegion), Infer: func(n *graph.Node) {
		shape := slices.Clone(n.Inputs[0].Shape)
		shape[len(shape)-1] = n.Inputs[1].Shape[1]
		setOutput(n, 0, tensor.Int32, shape)
	}}, "IntegerMatMul")
	define(Def{Internal: true, Region: integerRegion(windowRegion), Infer: func(n *graph.Node) {
		setOutput(n, 0, tensor.Int32, imageShape(n, Spans(n), n.Inputs[1].Shape[0]))
	}}, "IntegerConv")
	define(Def{Internal: true, Region: func(n *graph.Node, r *Region) bool {
		matMulRegion(n, r)
		for i := NarrowScale; n.Input(i) != nil; i++ {
			r.In[i] = r.In[1]
		}
		return true
	}}, "NarrowMatMul")

	define(Def{Internal: true, Infer: inferPool, Region: func(n *graph.Node, r *Region) bool {
		return r.Out.Axis != 1 && windowRegion(n, r) // a tile of channels might not be a multiple of four
	}}, "ByteMaxPool")
	// PadPlanes pads an image of bytes that has up to three channels to four, with a float32 zero point.
	define(Def{Internal: true, Region: across(func(_ *graph.Node, axis int) bool { return axis != 1 }), Infer: func(n *graph.Node) {
		shape := slices.Clone(n.Inputs[0].Shape)
		shape[1] = 4
		setOutput(n, 0, tensor.Uint8, shape)
	}}, "PadPlanes")

	define(decomposed(Arity{2, 4}, "", decomposeMatMulInteger), "MatMulInteger")
	define(decomposed(Arity{2, 4}, convolutionAttrs, decomposeConvInteger), "ConvInteger")
	define(decomposed(Arity{4, 7}, "", func(s decomposer, n *graph.Node) value {
		return s.scaledProduct(n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Inputs[3], n.Input(4), n.Input(5), n.Input(6))
	}), microsoft+"MatMulIntegerToFloat")
	define(decomposed(Arity{3, 5}, "", func(s decomposer, n *graph.Node) value {
		return s.dynamicProduct(n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Input(3), n.Input(4))
	}), microsoft+"DynamicQuantizeMatMul")
}

func integerRegion(rule func(*graph.Node, *Region) bool) func(*graph.Node, *Region) bool {
	return func(n *graph.Node, r *Region) bool {
		r.aligned(n, WeightZero, ProductScale)
		return rule(n, r)
	}
}

func (s decomposer) scaledProduct(x, w, xScale, wScale, xZero, wZero, bias value) value {
	return s.plus(s.do("Mul", Cast(s, s.do("MatMulInteger", x, w, xZero, wZero), tensor.Float32), s.do("Mul", xScale, wScale)), bias)
}

// dynamicProduct quantizes x by its own range, and multiplies it by a quantized weight.
func (s decomposer) dynamicProduct(x, w, wScale, wZero, bias value) value {
	q := s.AddMany("DynamicQuantizeLinear", nil, 3, x)
	return s.scaledProduct(q[0], w, q[1], wScale, q[2], wZero, bias)
}

// PadChannels pads the channels of a uint8 tensor with its zero point, so that the kernels can take four at a time.
func PadChannels(b Builder, x, zero *graph.Value, axis int) *graph.Value {
	if axis == 1 && len(x.Shape) > 2 && x.Shape[1] < 4 {
		return b.Add("PadPlanes", nil, x, zero)
	}
	if more := -x.Shape[axis] & 3; more > 0 {
		return decomposer{b}.do("Pad", x, []int{0, more}, Cast(b, zero, tensor.Uint8), []int{axis})
	}
	return x
}

// ByChannel reshapes v so that it broadcasts along the channel axis of a result. It may have one element for
// each channel, have a single element, or be nil.
func ByChannel(b Builder, v *graph.Value, axis, rank int) *graph.Value {
	if v == nil {
		return nil
	}
	return along(b, Reshape(b, v, v.Shape.Len()), axis, rank)
}

// zeros returns the float32 zero points of an integer product. The weight's may be nil.
func (s decomposer) zeros(n *graph.Node) (input, weight value) {
	commonType(isByte, n.Inputs[0])
	commonType(isByte, n.Inputs[1])
	return cmp.Or(Floats(s, n.Input(2)), Number(tensor.Float32, 0)), Floats(s, n.Input(3))
}

func (s decomposer) centred(x, zero value, t tensor.DType) value {
	x = Cast(s, x, t)
	if zero == nil {
		return x
	}
	return s.do("Sub", x, Cast(s, zero, t))
}

func decomposeMatMulInteger(s decomposer, n *graph.Node) value {
	x, w := n.Inputs[0], n.Inputs[1]
	xZero, wZero := s.zeros(n)
	last := len(x.Shape) - 1
	if len(w.Shape) == 2 && last >= 1 && x.Shape[last] == w.Shape[0] && w.Shape[0] > 0 && xZero.Shape.Len() == 1 &&
		(wZero == nil || tensor.Covers(w.Shape[1:], wZero.Shape)) {
		x, xZero = s.unsigned(x, Reshape(s, xZero))
		return s.do("IntegerMatMul", PadChannels(s, x, xZero, last), w, nil, nil, xZero, wZero)
	}
	if len(xZero.Shape) == 1 { // one zero point for each row
		xZero = along(s, xZero, 0, 2)
	}
	return s.do("MatMul", s.centred(x, xZero, tensor.Int32), s.centred(w, wZero, tensor.Int32))
}

// ChannelsPack reports whether the integer kernels, which read channels as four packed bytes, can run a
// convolution. With several groups, each group must have a multiple of four channels.
func ChannelsPack(n *graph.Node) bool {
	return n.Attrs.Int("group", 1) == 1 || n.Inputs[1].Shape[1]%4 == 0
}

// MaxDepthwiseReach limits the strides and the reach of the windows of a ByteDepthwise.
const MaxDepthwiseReach = 64

// ByteDepthwise reports whether a convolution is depthwise, with windows that the kernel for bytes takes.
// That kernel sums in float32, which is exact for a limited number of taps.
func ByteDepthwise(n *graph.Node) bool {
	const maxTaps = 128
	w, groups := n.Inputs[1].Shape, n.Attrs.Int("group", 1)
	return groups > 1 && w[0] == groups && w[1] == 1 && len(w) <= 4 && w[2:].Len() <= maxTaps &&
		!slices.ContainsFunc(Spans(n), func(s Span) bool { return max(s.Reach(), s.Stride) > MaxDepthwiseReach })
}

// PoolsBytes reports whether a MaxPool could be a ByteMaxPool, which takes unsigned bytes in groups of four channels.
// Every window must reach the input, since the maximum of no bytes is not that of no floats.
func PoolsBytes(n *graph.Node) bool {
	x := n.Inputs[0].Shape
	return len(n.Outputs) == 1 && !slices.ContainsFunc(Spans(n), func(s Span) bool {
		return s.Dilation > s.In || max(s.Before, s.After) >= s.Reach() || s.Kernel > MaxDepthwiseReach
	}) && len(x) <= 4 && x.Len() > 0 && x[1]%4 == 0
}

// withBytePooling adds the expansion into a ByteMaxPool to that of a MaxPool.
func withBytePooling(otherwise func(Builder, *graph.Node) []value) func(Builder, *graph.Node) []value {
	return func(b Builder, n *graph.Node) []value {
		if n.Inputs[0].Type == tensor.Uint8 && PoolsBytes(n) {
			return one(b.Add("ByteMaxPool", n.Attrs, n.Inputs[0]))
		}
		return otherwise(b, n)
	}
}

func decomposeConvInteger(s decomposer, n *graph.Node) value {
	x, w := n.Inputs[0], n.Inputs[1]
	xZero, wZero := s.zeros(n)
	xZero = Reshape(s, xZero)
	// The float convolution checks the shapes. It is also the fallback for groups whose channels are not a multiple of four.
	plain := s.do("Conv", n.Attrs, s.centred(x, xZero, tensor.Float32), s.centred(w, ByChannel(s, wZero, 0, max(len(w.Shape), 1)), tensor.Float32))
	if !ChannelsPack(n) || x.Shape.Len() == 0 || wZero != nil && wZero.Shape.Len() != 1 && wZero.Shape.Len() != w.Shape[0] {
		return Cast(s, plain, tensor.Int32)
	}
	x, xZero = s.unsigned(x, xZero)
	return s.do("IntegerConv", n.Attrs, PadChannels(s, x, xZero, 1), w, nil, nil, xZero, ByChannel(s, wZero, 1, len(w.Shape)))
}
