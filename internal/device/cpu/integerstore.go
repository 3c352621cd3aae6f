package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An integerStore turns the int32 sums of an integer layer into its result.
type integerStore struct {
	floats *kernel.ISA
	then   epilogue
	result tensor.DType
	stride int  // of the result's rows
	direct bool // one kernel takes the sums to bytes
}

func (b *binder) integerStore(stride int) integerStore {
	s := integerStore{floats: b.isa, then: b.epilogue(), result: b.Node.Outputs[0].Type, stride: stride}
	s.direct = s.result == tensor.Uint8 && !b.has(op.ResidualInput) && s.then.onlyClamps()
	b.rowMajor(op.BiasInput, op.WeightZero, op.ProductScale)
	return s
}

func (e epilogue) onlyClamps() bool { return len(e) == 0 || len(e) == 1 && e[0].Op == kernel.Clamp }

// byteRange returns the range of a quantized result before its zero point is added. e must only clamp.
func (e epilogue) byteRange(scale, zero float32) kernel.ByteRange {
	r := kernel.ByteRange{Low: -zero, High: 255 - zero, Zero: int32(zero)}
	if len(e) > 0 {
		within := func(x float32) float32 { return min(max(x/scale, -zero), 255-zero) }
		r.Low, r.High = within(min(e[0].Low, e[0].High)), within(e[0].High)
		if scale < 0 {
			r.Low, r.High = r.High, r.Low
		}
	}
	return r
}

// maxWholeBias keeps the sums of a depthwise convolution, which are taken in float32, exact.
const maxWholeBias = 1 << 23

// channelFactors fills scales and offsets for the channels from first on, such that sum*scale + offset is what store
// goes on from. For a quantized result, the part of the bias that is a multiple of the product's scale is added to
// start instead. That is all of a bias that was stored as integers, so such a layer's sums are exact.
func (s *integerStore) channelFactors(c *target.Call, start []int32, scales, offsets []float32, first int) {
	scales, offsets = scales[:len(start)], offsets[:len(start)]
	byChannel(scales, optional(c, op.ProductScale), first)
	byChannel(offsets, optional(c, op.BiasInput), first)
	if !s.direct {
		return
	}
	const rounder = 3 << 51 // adding it rounds a float64 to a whole number
	for i, scale := range scales {
		if whole := float64(offsets[i])/float64(scale) + rounder - rounder; math.Abs(whole) < maxWholeBias {
			start[i] += int32(whole)
			offsets[i] -= float32(float32(whole) * scale)
		}
	}
	divisor := kernel.Matrix{Data: optional(c, op.ResultScale)}
	for _, m := range [...]kernel.Matrix{{Data: scales}, {Data: offsets}} {
		s.floats.Zip(kernel.Div, kernel.BroadcastB, m, m, divisor, 1, len(start))
	}
}

// byteOutput lets a kernel of isa store that many columns itself. Its Dst has no data, which the caller
// sets, and ok is false if the sums must go through store instead.
func (s *integerStore) byteOutput(c *target.Call, isa *kernel.ISA, scales, offsets []float32, cols int) (out kernel.ByteOutput, ok bool) {
	if !s.direct || !isa.StoresBytes(cols) {
		return out, false
	}
	to := s.then.byteRange(scalar(c, op.ResultScale), scalar(c, op.ResultZero))
	return kernel.ByteOutput{Dst: kernel.Bytes{Stride: s.stride}, Scale: scales, Offset: offsets, To: to}, true
}

// store writes a block of the result, from element at on. It overwrites sums, whose rows are padded to whole vectors.
func (s *integerStore) store(c *target.Call, sums kernel.Matrix, scales, offsets []float32, rows, cols, at int) {
	isa, scale, zero := s.floats, scalar(c, op.ResultScale), scalar(c, op.ResultZero)
	if s.direct {
		isa.Requantize(kernel.Bytes{Data: c.Out[0][at:], Stride: s.stride}, sums, scales, offsets, s.then.byteRange(scale, zero), rows, cols)
		return
	}
	if s.result != tensor.Int32 {
		isa.Widen(kernel.Int32, sums, kernel.Bytes{Data: tensor.Raw(sums.Data), Stride: 4 * sums.Stride}, 0, scales, offsets, rows, sums.Stride)
	}
	if residual := optional(c, op.ResidualInput); residual != nil {
		isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, kernel.Matrix{Data: residual[at:], Stride: s.stride}, rows, cols)
	}
	s.then.apply(isa, sums, rows, cols)
	if s.result == tensor.Uint8 {
		isa.Quantize(kernel.Bytes{Data: c.Out[0][at:], Stride: s.stride}, sums, scale, zero, rows, cols)
	} else {
		isa.Copy(kernel.Matrix{Data: floats(c.Out[0])[at:], Stride: s.stride}, sums, rows, cols)
	}
}
