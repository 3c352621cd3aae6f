package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindRescale, "Rescale")
	register(bindExtremes, "Extremes")
}

// narrowKinds has the types that vector kernels turn into floats.
var narrowKinds = map[tensor.DType]kernel.Kind{
	tensor.Uint8: kernel.Uint8, tensor.Uint4: kernel.Uint8, tensor.Uint2: kernel.Uint8, tensor.Int32: kernel.Int32,
	tensor.Int8: kernel.Int8, tensor.Int4: kernel.Int8, tensor.Int2: kernel.Int8, tensor.Float16: kernel.Float16, tensor.BFloat16: kernel.BFloat16,
}

func (b *binder) cast(from, to tensor.DType) loop {
	isa, rounding := b.isa, tensor.Rounding{Overflow: b.Node.Attrs.Int("saturate", 1) == 0, Mode: b.Node.Attrs.Text("round_mode", "")}
	kind, widens := narrowKinds[from]
	return func(dst []byte, in [3]strided) error {
		switch src := in[0].data[:len(dst)/to.Size()*from.Size()]; {
		case to == tensor.Float32 && widens:
			isa.Dequantize(kind, floats(dst), src, 0, 1)
		case from == tensor.Float32 && to == tensor.Float16:
			isa.ToFloat16(dst, floats(src))
		case tensor.IsTinyFloat(to):
			rounding.Convert(to, dst, from, src)
		default:
			tensor.Convert(to, dst, from, src)
		}
		return nil
	}
}

// scalar returns the float32 of an input that has one, or 0 if the node lacks it.
func scalar(c *target.Call, input int) float32 {
	if values := optional(c, input); values != nil {
		return values[0]
	}
	return 0
}

// likeOutput requests the output's layout for an input, and lets the output overwrite it.
func (b *binder) likeOutput(input int, order []int) {
	if b.has(input) {
		b.requireLayout(input, b.In[input].Layout.Same(b.Out[0]), order)
		b.In[input].Overwrite = true
	}
}

func bindRescale(b *binder) {
	order, isa, then := b.ElementOrder(1), b.isa, b.epilogue()
	count, quantizes := b.output(order).Shape.Len(), b.has(op.RescaleResult)
	b.likeOutput(0, order)
	b.likeOutput(op.RescaleSecond, order)
	sums, width := b.has(op.RescaleSecond), b.width(count/2)
	if quantizes && sums && b.has(1) && b.has(op.RescaleSecond+1) && then.onlyClamps() {
		b.addBytes(count, then)
		return
	}
	buffer := b.reserve(2*formulaTile, width)
	term := func(c *target.Call, input, first int, into []float32) kernel.Matrix {
		if optional(c, input+1) == nil {
			return kernel.Matrix{Data: floats(c.In[input])[first:]}
		}
		isa.Dequantize(kernel.Uint8, into, c.In[input][first:], scalar(c, input+2), scalar(c, input+1))
		return kernel.Matrix{Data: into}
	}
	b.ranges(ceilDiv(count, formulaTile), width, func(c *target.Call, from, to, slot int) {
		for first := from * formulaTile; first < to*formulaTile; first += formulaTile {
			n, temps := min(formulaTile, count-first), buffer.floats(c, slot)
			result := kernel.Matrix{Data: temps[:n]}
			if !quantizes {
				result.Data = floats(c.Out[0])[first:][:n]
			}
			x := term(c, 0, first, result.Data)
			if sums {
				isa.Zip(kernel.Add, kernel.NoBroadcast, result, x, term(c, op.RescaleSecond, first, temps[formulaTile:][:n]), 1, n)
				x = result
			}
			for i := range then {
				isa.Map(&then[i], result, x, 1, n)
				x = result
			}
			if quantizes {
				isa.Quantize(kernel.Bytes{Data: c.Out[0][first:]}, x, scalar(c, op.RescaleResult), scalar(c, op.RescaleResult+1), 1, n)
			}
		}
	})
}

// addBytes adds a Rescale from two tensors of bytes to a third, which takes one pass.
func (b *binder) addBytes(count int, then epilogue) {
	const second, result = op.RescaleSecond, op.RescaleResult
	isa := b.isa
	b.ranges(ceilDiv(count, formulaTile), b.width(count/4), func(c *target.Call, from, to, _ int) {
		scale := scalar(c, result)
		sum := kernel.ByteSum{ScaleA: scalar(c, 1) / scale, ScaleB: scalar(c, second+1) / scale, To: then.byteRange(scale, scalar(c, result+1))}
		// The even part of the zero point can be added before rounding, since that changes no tie. Sums that are
		// nearly ties then round as in ONNX Runtime.
		even := float32(sum.To.Zero &^ 1)
		sum.Offset = even - (float32(sum.ScaleA*scalar(c, 2)) + float32(sum.ScaleB*scalar(c, second+2)))
		sum.To = kernel.ByteRange{Low: sum.To.Low + even, High: sum.To.High + even, Zero: sum.To.Zero & 1}
		for first, end := from*formulaTile, min(to*formulaTile, count); first < end; first += tileElements {
			isa.AddBytes(c.Out[0][first:min(first+tileElements, end)], c.In[0][first:], c.In[second][first:], sum)
		}
	})
}

func bindExtremes(b *binder) {
	in, isa := b.In[0].Layout, b.isa
	count := b.requireLayout(0, in.Same(tensor.Ordered(in.Shape, in.Order())), in.Order()).Shape.Len()
	width := b.width(count / 8)
	found := b.reserve(2, width)
	b.add(width, width, func(c *target.Call, part, _ int) {
		var low, high float32
		for chunk := range slices.Chunk(floats(c.In[0])[count*part/width:count*(part+1)/width], tileElements/2) {
			low, high = max(low, isa.Largest(chunk, -1)), max(high, isa.Largest(chunk, 1))
		}
		ends := found.floats(c, part)
		ends[0], ends[1] = low, high
	})
	b.serial(func(c *target.Call) {
		out := floats(c.Out[0])
		clear(out)
		for part := range width {
			ends := found.floats(c, part)
			out[0], out[1] = min(out[0], -ends[0]), max(out[1], ends[1])
		}
	})
}
