package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// These operators have a weight of few bits, with one scale for each block of its elements.
func init() {
	define(decomposed(Arity{3, 6}, "K:i! N:i! accuracy_level:i bits:i block_size:i! weight_prepacked:i", decomposeMatMulNBits), microsoft+"MatMulNBits")
	define(decomposed(Arity{3, 3}, "K:i! N:i! block_size:i! quant_type:i! training_mode:i transB:i", decomposeMatMulBnb4), microsoft+"MatMulBnb4")
	define(moving(decomposed(Arity{3, 4}, "bits:i block_size:i gather_axis:i quantize_axis:i", decomposeGatherBlockQuantized)), microsoft+"GatherBlockQuantized")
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
	refuseInputs(n, 4, "g_idx")
	refuseFlags(n, "weight_prepacked")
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
	attrs := graph.Of("block_size", block)
	if n.Attrs.Int("accuracy_level", 0) == 4 { // the lower levels allow 16-bit floats, which would be no faster
		attrs = attrs.With(ByteInput, 1)
	}
	w := s.do("DequantizeLinear", attrs, unpacking{t, cols, blocks * block, depth}.of(n.Inputs[1]), table(n.Inputs[2]), zero)
	return s.plus(s.do("MatMul", n.Inputs[0], s.transpose(w, 1, 0)), n.Input(5))
}

// fourBitFloats has the values of the sixteen codes of bitsandbytes' formats FP4 and NF4, by quant_type.
var fourBitFloats = [2][]float32{
	{0, 1. / 192, 2. / 3, 1, 1. / 3, 1. / 2, 1. / 6, 1. / 4, 0, -1. / 192, -2. / 3, -1, -1. / 3, -1. / 2, -1. / 6, -1. / 4},
	{-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0, 0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1},
}

// decomposeMatMulBnb4 decodes the whole weight. Its blocks run on from one row to the next, and each byte has
// its first element in the high bits.
func decomposeMatMulBnb4(s decomposer, n *graph.Node) value {
	refuseFlags(n, "training_mode")
	if n.Attrs.Int("transB", 1) == 0 {
		rejectf("its attribute %q is not supported unless it is 1", "transB")
	}
	depth, cols, kind := size(n, "K", 0), size(n, "N", 0), n.Attrs.Int("quant_type", 0)
	if kind != 0 && kind != 1 {
		rejectf("its quant_type cannot be %d", kind)
	}
	commonType(isUint8, n.Inputs[1])
	needShape(n.Inputs[1], "the weight", ceilDiv(cols*depth, 2))
	var pairs []float32
	for packed := range 256 {
		pairs = append(pairs, fourBitFloats[kind][packed>>4], fourBitFloats[kind][packed&15])
	}
	w := s.do("Gather", graph.Const("", tensor.Of(tensor.Shape{256, 2}, pairs...)), Cast(s, n.Inputs[1], tensor.Int32))
	w = s.scaledBlocks(Slice(s, Reshape(s, w, w.Shape.Len()), 0, 0, cols*depth), n.Inputs[2], nil, 0, size(n, "block_size", 0))
	return s.do("MatMul", n.Inputs[0], s.transpose(Reshape(s, w, cols, depth), 1, 0))
}

func isUint8(t tensor.DType) bool { return t == tensor.Uint8 }

// scaledBlocks returns (x - zero) * scale as float32, with one scale and zero point for each block of an axis.
func (s decomposer) scaledBlocks(x, scale, zero value, axis, block int) value {
	return DecomposeDequantize(s, &graph.Node{Attrs: graph.Of("axis", axis, "block_size", block), Inputs: []value{x, scale, zero}})
}

// unpacked splits each byte along the last axis into elements of the given width, lowest bits first, as float32.
func (s decomposer) unpacked(bytes value, bits int) value {
	var elements []float32
	for packed := range 256 {
		for shift := 0; shift < 8; shift += bits {
			elements = append(elements, float32(packed>>shift&(1<<bits-1)))
		}
	}
	shape := slices.Clone(bytes.Shape)
	shape[len(shape)-1] *= 8 / bits
	return Reshape(s, s.do("Gather", graph.Const("", tensor.Of(tensor.Shape{256, 8 / bits}, elements...)), Cast(s, bytes, tensor.Int32)), shape...)
}

// decomposeGatherBlockQuantized gathers first and dequantizes afterwards, so that only the chosen rows of the
// table, of its scales and of its zero points are read.
func decomposeGatherBlockQuantized(s decomposer, n *graph.Node) value {
	data, indices, scales, zeros := n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Input(3)
	t := commonType(func(t tensor.DType) bool { return t == tensor.Uint8 || t == tensor.Int4 || t == tensor.Uint4 }, data, zeros)
	commonType(isIndex, indices)
	commonType(tensor.IsFloat, scales)
	rank, bits, block := len(data.Shape), n.Attrs.Int("bits", 4), size(n, "block_size", 128)
	gathered, quantized := axisIn(n.Attrs.Int("gather_axis", 0), rank), axisIn(n.Attrs.Int("quantize_axis", 1), rank)
	if bits != 4 && (t != tensor.Uint8 || bits != 2 && bits != 8) {
		rejectf("its bits cannot be %d for a table of %v", bits, t)
	}
	perByte := 1
	if t == tensor.Uint8 {
		perByte = 8 / bits
	}
	if perByte > 1 && (quantized != rank-1 || gathered == quantized) {
		rejectf("a table of packed bytes needs its last axis as quantize_axis, and another as gather_axis")
	}
	blocks := slices.Clone(data.Shape)
	blocks[quantized] = ceilDiv(blocks[quantized]*perByte, block)
	needShape(scales, "the scale", blocks...)
	packedBlocks := slices.Clone(blocks)
	packedBlocks[quantized] = ceilDiv(blocks[quantized], perByte)
	needShape(zeros, "the zero point", packedBlocks...)

	// With the indices flattened, the other axes stay where they are.
	rows := Reshape(s, indices, indices.Shape.Len())
	gather := func(table, rows value) value {
		if table == nil {
			return nil
		}
		return s.do("Gather", graph.Of("axis", gathered), table, rows)
	}
	x := gather(data, rows)
	if gathered == quantized { // each chosen row then has scales of its own
		rows, block = s.do("Div", s.do("Mod", rows, max(data.Shape[gathered], 1)), block), 1
	}
	scale, zero := gather(scales, rows), gather(zeros, rows)
	if perByte > 1 {
		x = s.unpacked(x, bits)
		if zero != nil {
			zero = Slice(s, s.unpacked(zero, bits), quantized, 0, blocks[quantized])
		}
	}
	if zero == nil && t == tensor.Uint8 {
		x = s.do("Sub", Cast(s, x, tensor.Float32), 1<<(bits-1))
	}
	y := Reshape(s, s.scaledBlocks(x, scale, zero, quantized, block), slices.Concat(x.Shape[:gathered], indices.Shape, x.Shape[gathered+1:])...)
	return s.narrowed(y, scales.Type)
}
