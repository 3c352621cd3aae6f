package op

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// The inputs of IntegerMatMul and IntegerConv are a uint8 tensor, an 8-bit weight, a bias, a residual, and
// then the following, which are all float32. WeightZero and ProductScale have either one element or one for
// each channel of the result.
//
// Without ProductScale the result is int32. With ResultScale and ResultZero it is uint8. The input's channels
// must be padded to a multiple of four with its zero point.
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

	const convAttrs = windowAttrs + "kernel_shape:I group:i"
	define(decomposed(Arity{2, 4}, "", decomposeMatMulInteger), "MatMulInteger")
	define(decomposed(Arity{2, 4}, convAttrs, decomposeConvInteger), "ConvInteger")
	// These are decomposed into dequantization, a float operator and quantization. The fusion pass then turns that
	// pattern into an integer kernel.
	define(moving(decomposed(Arity{8, 8}, "", func(s decomposer, n *graph.Node) value {
		return s.quantized(n, 6, s.do("MatMul", s.dequantized(n, 0, -2), s.dequantized(n, 3, -1)))
	})), "QLinearMatMul")
	define(decomposed(Arity{8, 9}, convAttrs, func(s decomposer, n *graph.Node) value {
		return s.quantized(n, 6, s.do("Conv", n.Attrs, s.dequantized(n, 0, 1), s.dequantized(n, 3, 0), s.dequantizedBias(n, 8)))
	}), "QLinearConv")
	define(decomposed(Arity{6, 9}, "alpha:f transA:i transB:i", func(s decomposer, n *graph.Node) value {
		attrs := n.Attrs.With("beta", n.Attrs.Float("alpha", 1))
		return s.quantized(n, 7, s.do("Gemm", attrs, s.dequantized(n, 0, 0), s.dequantized(n, 3, 1-min(n.Attrs.Int("transB", 0), 1)), s.dequantizedBias(n, 6)))
	}), microsoft+"QGemm")
	for _, name := range []string{"Add", "Mul"} {
		define(decomposed(Arity{2, 8}, "", func(s decomposer, n *graph.Node) value {
			return s.quantized(n, 6, s.do(name, s.dequantized(n, 0, 0), s.dequantized(n, 3, 0)))
		}), microsoft+"QLinear"+name)
	}
	define(decomposed(Arity{5, 5}, "channels_last:i", func(s decomposer, n *graph.Node) value {
		unsupported(n, nil, "channels_last")
		return s.quantized(n, 3, s.do("GlobalAveragePool", s.dequantized(n, 0, 0)))
	}), microsoft+"QLinearGlobalAveragePool")
	define(decomposed(Arity{4, 7}, "", func(s decomposer, n *graph.Node) value {
		return s.scaledProduct(n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Inputs[3], n.Input(4), n.Input(5), n.Input(6))
	}), microsoft+"MatMulIntegerToFloat")
	define(decomposed(Arity{3, 5}, "", func(s decomposer, n *graph.Node) value {
		x := s.AddMany("DynamicQuantizeLinear", nil, 3, n.Inputs[0])
		return s.scaledProduct(x[0], n.Inputs[1], x[1], n.Inputs[2], x[2], n.Input(3), n.Input(4))
	}), microsoft+"DynamicQuantizeMatMul")
	define(decomposed(Arity{3, 6}, "K:i! N:i! accuracy_level:i bits:i block_size:i!", decomposeMatMulNBits), microsoft+"MatMulNBits")
}

func integerRegion(rule func(*graph.Node, *Region) bool) func(*graph.Node, *Region) bool {
	return func(n *graph.Node, r *Region) bool {
		r.aligned(n, WeightZero, ProductScale)
		return rule(n, r)
	}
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
	return s.do("Mul", Floats(s, n.Inputs[input]), s.do("Mul", n.Inputs[1], n.Inputs[4]))
}

// quantized quantizes y with the scale at input index first and the zero point after it. Without a scale it returns y.
func (s decomposer) quantized(n *graph.Node, first int, y value) value {
	if n.Input(first) == nil {
		return y
	}
	return s.do("QuantizeLinear", graph.Of("axis", -2, "output_dtype", int(n.Inputs[0].Type)), y, n.Inputs[first], n.Input(first+1))
}

func (s decomposer) scaledProduct(x, w, xScale, wScale, xZero, wZero, bias value) value {
	return s.plus(s.do("Mul", Cast(s, s.do("MatMulInteger", x, w, xZero, wZero), tensor.Float32), s.do("Mul", xScale, wScale)), bias)
}

// PadChannels pads the channels of a uint8 tensor with its zero point, so that the kernels can take four at a time.
func PadChannels(b Builder, x, zero *graph.Value, axis int) *graph.Value {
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

// An unpacking describes how MatMulNBits reads a packed constant: as rows of length elements of type t, of
// which the first kept are used and the rest are padding.
type unpacking struct {
	t                  tensor.DType
	rows, length, kept int
}

func (u unpacking) of(v value) value {
	if !v.Constant() || v.Type != tensor.Uint8 || u.length > tensor.MaxElements/u.rows || v.Shape.Len() != u.rows*u.length*tensor.Bits(u.t)/8 {
		rejectf("it has %v%v, where it needs constant bytes for %d rows of %d %v", v.Type, v.Shape, u.rows, u.length, u.t)
	}
	return derived(v, u, func(w *weight.Weight) *weight.Weight {
		if bits := tensor.Bits(u.t); u.t == tensor.Int8 || u.t == tensor.Int4 || u.t == tensor.Int2 { // stored with an offset of half the range
			w = w.Xor(byte(0xff / (1<<bits - 1) << (bits - 1)))
		}
		shape := tensor.Shape{u.rows, u.length}
		if u.t.Size()*8 == tensor.Bits(u.t) {
			w = weight.New(w.Name, u.t, shape, w.Source)
		} else {
			w = w.Unpack(u.t, shape)
		}
		if u.kept < u.length {
			w = w.Slice(1, 0, u.kept)
		}
		return w
	})
}

func decomposeMatMulNBits(s decomposer, n *graph.Node) value {
	unsupported(n, []int{4})
	depth, cols, block, bits := size(n, "K", 0), size(n, "N", 0), size(n, "block_size", 0), n.Attrs.Int("bits", 4)
	types, known := map[int][2]tensor.DType{2: {tensor.Int2, tensor.Uint2}, 4: {tensor.Int4, tensor.Uint4}, 8: {tensor.Int8, tensor.Uint8}}[bits]
	if !known || block%8 != 0 {
		rejectf("it cannot have %d bits in blocks of %d", bits, block)
	}
	blocks, t, zero := ceilDiv(depth, block), types[0], n.Input(3)
	table := func(v value) value {
		if shape := (tensor.Shape{cols, blocks}); v.Constant() && v.Shape.Len() == shape.Len() { // so that it stays a constant
			return derived(v, [2]int{cols, blocks}, func(w *weight.Weight) *weight.Weight { return w.Reshape(shape) })
		}
		return Reshape(s, v, cols, blocks)
	}
	if zero != nil && zero.Type == tensor.Uint8 {
		t, zero = types[1], unpacking{types[1], cols, ceilDiv(blocks*bits, 8) * 8 / bits, blocks}.of(zero)
	} else if zero != nil {
		t, zero = types[1], table(zero)
	}
	w := s.do("DequantizeLinear", graph.Of("block_size", block), unpacking{t, cols, blocks * block, depth}.of(n.Inputs[1]), table(n.Inputs[2]), zero)
	return s.plus(s.do("MatMul", n.Inputs[0], s.transpose(w, 1, 0)), n.Input(5))
}
