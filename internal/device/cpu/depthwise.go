package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// A depthwiseWindow is a depthwise convolution or a pooling over one or two axes. The input is never
// padded: a pixel at the border uses only the taps that fall inside the image.
type depthwiseWindow struct {
	isa *kernel.ISA
	window
	reduction         kernel.Reduction
	in, out, residual image
	channels          int
	weights           packed
	then              epilogue
	countsPadding     bool
	inner             [2]int // the pixels of a line that have all their taps
}

func bindDepthwise(b *binder, w window, reduction kernel.Reduction) {
	s, out := newDepthwiseWindow(b, w, reduction), b.Out[0].Shape
	b.ranges(out[0]*w[axisH].Out, b.width(out.Len()/8*(2+min(w.taps(), maxTaps))), s.lines)
}

func newDepthwiseWindow(b *binder, w window, reduction kernel.Reduction) *depthwiseWindow {
	out, residual := b.imageResult()
	in := b.In[0].Layout
	s := &depthwiseWindow{
		isa: b.isa, window: w, reduction: reduction, channels: out.Shape[1], then: b.epilogue(),
		in: imageOf(b.requireLayout(0, in.Contiguous(1), channelsLast(in))), out: imageOf(out), residual: imageOf(residual),
		countsPadding: b.Node.Attrs.Flag("count_include_pad"),
	}
	if reduction == kernel.Weighted {
		s.weights = b.pack(1, tapPacking{b.isa, s.channels, w.taps()})
	}
	x := w[axisW]
	s.inner[0] = min(ceilDiv(x.Before, x.Stride), x.Out)
	s.inner[1] = max(min(ceilDiv(max(x.In+x.Before-x.Reach()+1, 0), x.Stride), x.Out), s.inner[0])
	return s
}

// pixelsLike returns how many pixels of a line, from col on, have the same taps as col.
func (s *depthwiseWindow) pixelsLike(col int) int {
	if col == s.inner[0] {
		return max(s.inner[1]-col, 1)
	}
	x, count := &s.window[axisW], 1
	if x.Dilation == 1 || s.reduction == kernel.Mean { // a mean's divisor may differ even so
		return 1
	}
	_, first, end := x.Taps(col)
	for ; col+count < x.Out && col+count != s.inner[0]; count++ {
		if _, nextFirst, nextEnd := x.Taps(col + count); nextFirst != first || nextEnd != end {
			break
		}
	}
	return count
}

func (s *depthwiseWindow) lines(c *target.Call, first, end, _ int) {
	y, x := &s.window[axisH], &s.window[axisW]
	w := kernel.Window{
		Reduction: s.reduction, Channels: s.channels, WeightCols: x.Kernel, Bias: optional(c, op.BiasInput),
		RowStep: y.Dilation * s.in.space[axisH], ColStep: x.Dilation * s.in.space[axisW],
	}
	var weights kernel.Matrix
	if s.reduction == kernel.Weighted {
		weights = kernel.Matrix{Data: s.weights.floats(c), Stride: s.channels}
	}
	src, residual, then := floats(c.In[0]), optional(c, op.ResidualInput), s.then
	if residual == nil {
		w.Then, then = then.split()
	}
	for line := first; line < end; line++ {
		n, row := line/y.Out, line%y.Out
		top, firstRow, endRow := y.Taps(row)
		out := s.out.pixels(floats(c.Out[0]), n, 0, row, 0)
		for col := 0; col < x.Out; col += w.Pixels {
			w.Pixels = s.pixelsLike(col)
			left, firstCol, endCol := x.Taps(col)
			w.Dst, w.Rows, w.Cols = out.From(col, 0), endRow-firstRow, endCol-firstCol
			if w.Rows > 0 && w.Cols > 0 {
				w.Src = s.in.pixels(src, n, 0, top+firstRow*y.Dilation, left+firstCol*x.Dilation)
				w.Src.Stride *= x.Stride
				w.Weights = weights.From(firstRow*x.Kernel+firstCol, 0)
			}
			if s.reduction == kernel.Mean {
				w.Scale = 1 / float32(averageDivisor(*y, row, s.countsPadding)*averageDivisor(*x, col, s.countsPadding))
			}
			s.isa.ReduceWindows(&w)
		}
		if residual != nil {
			s.isa.Zip(kernel.Add, kernel.NoBroadcast, out, out, s.residual.pixels(residual, n, 0, row, 0), x.Out, s.channels)
		}
		then.apply(s.isa, out, x.Out, s.channels)
	}
}

// averageDivisor returns how many taps of output o's window an average divides by.
func averageDivisor(s op.Span, o int, padding bool) int {
	if padding {
		s.In, s.Before = s.In+s.Before+s.After, 0
	}
	_, first, end := s.Taps(o)
	return end - first
}
