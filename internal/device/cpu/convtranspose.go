package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindConvTranspose, "ConvTranspose") }

// A convTranspose is a transposed convolution. Each task owns a tile of output lines. For each tap, it
// multiplies the input lines that reach the tile by that tap's weights, and adds the product. If the
// windows are disjoint, every output is written only once.
type convTranspose struct {
	panels
	window
	in, out, residual image
	groups            int
	input, weights    packed
	then              epilogue
	disjoint          bool
	lines, tiles      int
	terms             scratchArea // used only by the depthwise case
}

func bindConvTranspose(b *binder) {
	if !b.isFloat32() {
		return
	}
	if b.roundsOperands() {
		b.Method = byScattering // no other has a packing for pairs
	}
	filters, w := b.Node.Inputs[1].Shape, windowOf(b)
	b.Flops = 2 * int64(b.In[0].Layout.Shape.Len()) * int64(filters[1:].Len())
	depthwise := filters[0] > 1 && filters[1] == 1 && b.Node.Attrs.Int("group", 1) == filters[0]
	equivalent, worthwhile := w.asConvolution()
	if b.Method == nil {
		switch groups := b.Node.Attrs.Int("group", 1); {
		case groups == 1 && suitsFewOutputs(b.isa, &w, filters[0], filters[1], true):
			b.Method = byFewOutputs
		case worthwhile && !depthwise:
			b.Method = chooseProductMethod(b, &equivalent, groups)
		default:
			b.Method = byScattering
		}
	}
	if b.Method != byScattering {
		bindConvMethod(b, equivalent, b.Node.Attrs.Int("group", 1), true)
		return
	}
	s := &convTranspose{window: w, in: imageOf(b.pixelsOf(0)), groups: b.Node.Attrs.Int("group", 1), then: b.epilogue(), disjoint: true}
	s.panels = panels{b.isa, filters[0] / s.groups, filters[1]}
	s.out, s.residual = b.convResult()
	switch {
	case b.roundsOperands():
		s.input, s.in = b.pairImage()
		s.panels = panels{b.isa.Pairs, s.depth / 2, s.cols}
		s.weights = b.pack(1, pairTransposePacking{s.panels, b.isa, s.groups, w.taps()})
	case depthwise:
		s.weights, s.disjoint, s.terms = b.pack(1, tapPacking{b.isa, s.groups, w.taps()}), false, b.reserve(w[axisW].In*s.groups, b.threads)
	default:
		s.weights = b.pack(1, convTransposePacking{s.panels, s.groups, w.taps()})
	}
	for _, axis := range w {
		s.disjoint = s.disjoint && axis.Kernel == axis.Stride && axis.Reach() == axis.Kernel && axis.Before == 0 && axis.Out == axis.In*axis.Stride
	}
	in := b.In[0].Layout.Shape
	planes, width := in[0]*w[axisD].Out, b.width(b.productCycles(in.Len()/s.depth, s.cols, s.depth*w.taps()))
	cached := blockOfA / max(w[axisW].In*max(s.depth, s.cols*w[axisW].Stride), 1)
	s.lines = evenPartSize(w[axisH].Out, min(max(cached, 1)*w[axisH].Stride, w[axisH].Out/tasksPerProduct(width, planes)), 1)
	s.tiles = ceilDiv(w[axisH].Out, s.lines)
	b.add(planes*s.tiles, width, s.compute)
}

// asConvolution returns the ordinary convolution that equals a transposed one of stride 1. It reports
// false if there is none, or if too much of its work would be spent on padding.
func (w window) asConvolution() (window, bool) {
	in, out := 1, 1
	for i := range w {
		s := &w[i]
		s.Before = s.Reach() - 1 - s.Before
		if s.Stride != 1 || s.Before < 0 {
			return w, false
		}
		in, out = in*s.In, out*s.Out
	}
	return w, 3*out <= 4*in && w.taps() <= maxTaps
}

// origin returns the input position that reaches output o through a tap, or -1.
func origin(s *op.Span, o, tap int) int {
	at := o + s.Before - tap*s.Dilation
	if at < 0 || at%s.Stride != 0 || at/s.Stride >= s.In {
		return -1
	}
	return at / s.Stride
}

func (s *convTranspose) compute(c *target.Call, i, slot int) {
	z, y, x := &s.window[axisD], &s.window[axisH], &s.window[axisW]
	n, oz, top := i/s.tiles/z.Out, i/s.tiles%z.Out, i%s.tiles*s.lines
	lines, channels := min(s.lines, y.Out-top), s.groups*s.cols
	outTile := s.out.pixels(floats(c.Out[0]), n, oz, top, 0)
	residual, bias := s.residual.pixels(optional(c, op.ResidualInput), n, oz, top, 0), optional(c, op.BiasInput)
	p, then := kernel.Product{Depth: s.depth}, s.then
	if s.disjoint {
		p.Then, then = then.split()
	} else {
		startSums(s.isa, outTile, residual, bias, lines*x.Out, channels)
		residual, bias = outTile, nil
	}
	for tap := range s.taps() {
		iz, ky, shift := origin(z, oz, tap/x.Kernel/y.Kernel), tap/x.Kernel%y.Kernel, tap%x.Kernel*x.Dilation-x.Before
		ix := ceilDiv(max(-shift, 0), x.Stride)
		p.Rows = min(ceilDiv(max(x.Out-shift, 0), x.Stride), x.In) - ix
		if iz < 0 || p.Rows <= 0 {
			continue
		}
		for line := 0; line < lines && s.terms.size > 0; line++ {
			if iy := origin(y, top+line, ky); iy >= 0 {
				terms, sums := kernel.Matrix{Data: s.terms.floats(c, slot), Stride: channels}, outTile.From(line*x.Out+ix*x.Stride+shift, 0)
				weights := kernel.Matrix{Data: s.weights.floats(c)[tap*channels:]}
				sums.Stride *= x.Stride
				s.isa.Zip(kernel.Mul, kernel.NoBroadcast, terms, s.in.pixels(floats(c.In[0]), n, iz, iy, ix), weights, p.Rows, channels)
				s.isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, terms, p.Rows, channels)
			}
		}
		for channel := 0; channel < channels && s.terms.size == 0; channel += p.Cols {
			group, col := channel/s.cols, channel%s.cols
			p.Cols, p.B = min(s.isa.Panel, s.cols-col), s.at(s.weights.floats(c)[(group*s.taps()+tap)*s.size():], 0, col).Data
			p.Bias = kernel.Matrix{Data: bias}.From(0, channel).Data
			for line := range lines {
				if iy := origin(y, top+line, ky); iy >= 0 {
					pixel := line*x.Out + ix*x.Stride + shift
					p.A = s.in.pixels(s.input.floats(c), n, iz, iy, ix).From(0, group*s.depth)
					p.C, p.Start = outTile.From(pixel, channel), residual.From(pixel, channel)
					p.C.Stride, p.Start.Stride = p.C.Stride*x.Stride, p.Start.Stride*x.Stride
					s.isa.Multiply(&p)
				}
			}
		}
	}
	then.apply(s.isa, outTile, lines*x.Out, channels)
}
