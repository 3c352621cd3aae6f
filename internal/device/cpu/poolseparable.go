package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// A separablePool pools in two passes for each line of the output: across planes and rows into a line
// of scratch, and then along that line. Overlapping windows share the first pass.
type separablePool struct {
	*depthwiseWindow
	columns scratchArea
}

// suitsSeparablePool reports whether a pooling with that many spatial axes should be a separablePool.
func suitsSeparablePool(w *window, axes int) bool {
	return axes == 3 || w[axisH].Kernel > 3 && w[axisW].Kernel > max(3, 2*w[axisW].Stride)
}

func bindSeparablePool(b *binder, w window, reduction kernel.Reduction) {
	s := &separablePool{depthwiseWindow: newDepthwiseWindow(b, w, reduction)}
	lines := b.Out[0].Shape[0] * w[axisD].Out * w[axisH].Out
	width := b.width(lines * w[axisW].In * s.channels / 8 * (2 + min(w[axisD].Kernel*w[axisH].Kernel+w[axisW].Kernel, maxTaps)))
	s.columns = b.reserve(w[axisW].In*s.channels, width)
	b.ranges(lines, width, s.lines)
}

func (s *separablePool) lines(c *target.Call, first, end, slot int) {
	d, y, x := &s.window[axisD], &s.window[axisH], &s.window[axisW]
	columns := kernel.Matrix{Data: s.columns.floats(c, slot), Stride: s.channels}
	down := kernel.Window{
		Reduction: s.reduction, Dst: columns, Pixels: x.In, Channels: s.channels, Scale: 1,
		RowStep: d.Dilation * s.in.space[axisD], ColStep: y.Dilation * s.in.space[axisH],
	}
	// The first pass treats all floats of a line alike. If they are consecutive, it can read them in order.
	lanes := s.isa.Lanes
	flat := s.in.space[axisW] == s.channels && x.In*s.channels%lanes == 0
	if flat {
		down.Dst.Stride, down.Pixels, down.Channels = lanes, x.In*s.channels/lanes, lanes
	}
	along := kernel.Window{Reduction: s.reduction, Channels: s.channels, Rows: 1, ColStep: x.Dilation * s.channels}
	for line := first; line < end; line++ {
		n, z, row := line/y.Out/d.Out, line/y.Out%d.Out, line%y.Out
		front, firstPlane, endPlane := d.Taps(z)
		top, firstRow, endRow := y.Taps(row)
		down.Rows, down.Cols = endPlane-firstPlane, endRow-firstRow
		if down.Rows > 0 && down.Cols > 0 {
			down.Src = s.in.pixels(floats(c.In[0]), n, front+firstPlane*d.Dilation, top+firstRow*y.Dilation, 0)
		}
		if flat {
			down.Src.Stride = lanes
		}
		s.isa.ReduceWindows(&down)
		out := s.out.pixels(floats(c.Out[0]), n, z, row, 0)
		divisor := averageDivisor(*d, z, s.countsPadding) * averageDivisor(*y, row, s.countsPadding)
		for col := 0; col < x.Out; col += along.Pixels {
			left, firstCol, endCol := x.Taps(col)
			along.Dst, along.Pixels, along.Cols = out.From(col, 0), s.pixelsLike(col), endCol-firstCol
			if along.Cols > 0 {
				along.Src = kernel.Matrix{Data: columns.From(left+firstCol*x.Dilation, 0).Data, Stride: x.Stride * s.channels}
			}
			along.Scale = 1 / float32(divisor*averageDivisor(*x, col, s.countsPadding))
			s.isa.ReduceWindows(&along)
		}
		s.then.apply(s.isa, out, x.Out, s.channels)
	}
}
