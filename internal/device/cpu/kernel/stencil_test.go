package kernel

import "testing"

func TestStencil(t *testing.T) {
	holdToPortable(t, 400, 2e-5, func(r trial, isa *ISA) []float32 {
		s := Stencil{
			Lines: 1 + r.IntN(3), Pixels: 1 + r.IntN(20), Channels: 1 + r.IntN(4), Stride: 1 + r.IntN(2), Dilation: 1 + r.IntN(2),
			Rows: 1 + r.IntN(3), Planes: 1 + r.IntN(2), Cols: 1 + r.IntN(8), Then: &Func{Op: Clamp, Low: -2, High: 3},
		}
		pixels := ((s.Pixels+StencilPixels-1)/StencilPixels*StencilPixels-1)*s.Stride + (s.Cols-1)*s.Dilation + 1
		s.PlaneStep = pixels * isa.Lanes
		s.RowStep, s.LineStep = s.Planes*s.PlaneStep, s.Planes*s.PlaneStep
		spread := func(lines, before, count, after int) []float32 {
			src := r.matrix(lines*count, s.Channels)
			p := Spread{Src: src, SrcLine: count * src.Stride, Lines: lines, Pixels: count, Channels: s.Channels, Before: before, After: after}
			p.DstLine = (before + count + after) * isa.Lanes
			p.Dst = guarded(r.t, lines*p.DstLine)
			isa.SpreadLines(&p)
			return p.Dst
		}
		before, after, inputs := r.IntN(3), r.IntN(3), r.IntN(3)
		s.Src = spread((s.Lines-1+s.Rows)*s.Planes, before, pixels-before-after, after)
		if inputs > 0 {
			s.Sources = make([]int32, inputs*isa.Lanes)
			for i := range inputs * s.Channels {
				s.Sources[i/s.Channels*isa.Lanes+i%s.Channels] = int32(r.IntN(s.Channels))
			}
		}
		s.Weights, s.Bias = spread(1, 0, s.Rows*s.Planes*max(inputs, 1)*s.Cols, 0), r.sometimes(s.Channels)
		s.Dst = r.matrix(s.Lines*s.Pixels, s.Channels)
		s.DstLine = s.Pixels * s.Dst.Stride
		isa.Convolve(&s)
		return s.Dst.Data
	})
}
