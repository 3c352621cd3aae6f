package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// A tapConv is a convolution computed one tap at a time, each as a product over just the pixels for which
// that tap lies inside the image. It neither copies the input nor multiplies by padding, so it suits
// windows that are widely dilated or mostly border.
type tapConv struct {
	panels
	window
	in, out, residual image
	groups, channels  int // channels of a group
	input, weights    packed
	then              epilogue

	lines, width, span  int // output lines, pixels and channels of a task
	down, across, parts int
}

// suitsTaps reports whether a convolution with that many input channels in a group should be a tapConv.
func suitsTaps(w *window, channels int) bool {
	if !w.padded() || channels < 16 || w[axisW].Out < kernel.TileRows {
		return false
	}
	y, x := w[axisH], w[axisW]
	return y.Reach()-y.Kernel >= 6 || x.Reach()-x.Kernel >= 64 || channels >= 64 && w.fractionInside() < 0.7
}

// fractionInside returns the fraction of the taps of all windows that are not padding.
func (w *window) fractionInside() float64 {
	inside := 1.0
	for _, s := range w {
		count := 0
		for tap := range s.Kernel {
			first, end := outputsOfTap(&s, tap, 0, s.Out)
			count += end - first
		}
		inside *= float64(count) / float64(s.Kernel*s.Out)
	}
	return inside
}

// outputsOfTap returns those of the outputs [from, to) for which a tap lies inside the input.
func outputsOfTap(s *op.Span, tap, from, to int) (first, end int) {
	shift := tap*s.Dilation - s.Before
	first = max(ceilDiv(max(-shift, 0), s.Stride), from)
	return first, max(min(ceilDiv(max(s.In-shift, 0), s.Stride), to), first)
}

func bindTapConv(b *binder, w window, groups int, flipped bool) {
	in := b.In[0].Layout
	t := &tapConv{window: w, groups: groups, channels: in.Shape[1] / groups, then: b.epilogue()}
	t.in = imageOf(b.requireLayout(0, in.Contiguous(1), channelsLast(in)))
	t.out, t.residual = b.convResult()
	t.panels = panels{b.isa, t.channels * w.taps(), b.Out[0].Shape[1] / groups}
	if b.roundsOperands() {
		t.input, t.in = b.pairImage()
		t.channels, t.panels = t.channels/2, panels{b.isa.Pairs, t.depth / 2, t.cols}
		t.weights = b.pack(1, pairFilterPacking{t.panels, b.isa, groups, w.taps()})
	} else {
		t.weights = b.packFilters(filterPacking{t.panels, groups, w.taps()}, flipped)
	}

	y, x := w[axisH], w[axisW]
	planes := in.Shape[0] * w[axisD].Out * groups
	width := b.width(b.productCycles(planes*y.Out*x.Out, t.cols, t.depth))
	pixels := 4 * shortBlock // enough to pay for fetching each tap's weights
	t.width, t.span = evenPartSize(x.Out, pixels, kernel.TileRows), evenPartSize(t.cols, 256, b.isa.Panel)
	t.across, t.parts = ceilDiv(x.Out, t.width), ceilDiv(t.cols, t.span)
	t.lines = evenPartSize(y.Out, min(pixels/t.width, ceilDiv(y.Out*planes*t.across*t.parts, 2*width)), 1)
	t.down = ceilDiv(y.Out, t.lines)
	b.add(planes*t.parts*t.down*t.across, width, t.compute)
}

func (t *tapConv) compute(c *target.Call, i, _ int) {
	d, y, x := &t.window[axisD], &t.window[axisH], &t.window[axisW]
	top, left, rest := i/t.across%t.down*t.lines, i%t.across*t.width, i/t.across/t.down
	from, group, plane := rest%t.parts*t.span, rest/t.parts%t.groups, rest/t.parts/t.groups
	n, z := plane/d.Out, plane%d.Out
	bottom, right, to := min(top+t.lines, y.Out), min(left+t.width, x.Out), min(from+t.span, t.cols)
	src, dst := t.input.floats(c)[group*t.channels:], floats(c.Out[0])[group*t.cols:]
	bias := kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, group*t.cols+from).Data
	for line := top; line < bottom; line++ {
		residual := t.residual.pixels(optional(c, op.ResidualInput), n, z, line, left).From(0, group*t.cols+from)
		startSums(t.isa, t.out.pixels(dst, n, z, line, left).From(0, from), residual, bias, right-left, to-from)
	}
	weights := t.weights.floats(c)[group*t.size():]
	for tap := range t.taps() {
		kz, ky, kx := tap/x.Kernel/y.Kernel, tap/x.Kernel%y.Kernel, tap%x.Kernel
		inZ := z*d.Stride - d.Before + kz*d.Dilation
		firstLine, endLine := outputsOfTap(y, ky, top, bottom)
		first, end := outputsOfTap(x, kx, left, right)
		if inZ < 0 || inZ >= d.In || first == end {
			continue
		}
		p := kernel.Product{Rows: end - first}
		for done, step := 0, evenPartSize(t.channels, maxDepth/2, 1); done < t.channels; done += step {
			for col := from; col < to; col += t.isa.Panel {
				p.Depth, p.Cols, p.B = min(step, t.channels-done), min(t.isa.Panel, to-col), t.at(weights, tap*t.channels+done, col).Data
				for line := firstLine; line < endLine; line++ {
					p.A = t.in.pixels(src, n, inZ, line*y.Stride-y.Before+ky*y.Dilation, first*x.Stride-x.Before+kx*x.Dilation).From(0, done)
					p.A.Stride *= x.Stride
					p.C = t.out.pixels(dst, n, z, line, first).From(0, col)
					p.Start = p.C
					t.isa.Multiply(&p)
				}
			}
		}
	}
	for line := top; line < bottom; line++ {
		t.then.apply(t.isa, t.out.pixels(dst, n, z, line, left).From(0, from), right-left, to-from)
	}
}

// startSums sets sums to the residual plus the bias. Either may be absent, and the residual may be sums.
func startSums(isa *kernel.ISA, sums, residual kernel.Matrix, bias []float32, rows, cols int) {
	switch {
	case residual.Data == nil:
		fillRows(isa, sums, bias, rows, cols)
	case bias == nil:
		isa.Copy(sums, residual, rows, cols)
	default:
		isa.Zip(kernel.Add, kernel.NoBroadcast, sums, residual, kernel.Matrix{Data: bias}, rows, cols)
	}
}
