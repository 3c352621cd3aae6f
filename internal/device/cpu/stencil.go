package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Limits of a stencil, in pixels of its copy of the input.
const (
	stencilTile     = 512 // about fills the first-level cache
	maxStencilWidth = 128
	maxStencilReach = 4096
)

// A stencilConv is a convolution whose groups are too narrow to fill a vector, so that a vector holds several
// of them. For each vector of channels, a task copies its part of the input into scratch and pads it. There
// the pixels are adjacent and there are no borders, which pays when each pixel is read many times.
type stencilConv struct {
	stencilPacking
	window
	isa               *kernel.ISA
	in, out, residual image
	weights           packed
	then              epilogue
	sources           []int32 // see kernel.Stencil

	lines, width int // of a task's output
	down, across int
	vectors      int // of a task
	parts        int // tasks that share the channels
	line         int // floats in a line of the copy
	inputTile    scratchArea
}

// suitsStencil reports whether a grouped convolution with filters of that shape should be a stencilConv.
func suitsStencil(isa *kernel.ISA, w *window, filters tensor.Shape, groups int) bool {
	y, x, widest := w[axisH], w[axisW], max(filters[1], filters[0]/groups)
	if x.Stride > 2 || w[axisD].Kernel*y.Reach()*(x.Reach()+kernel.StencilPixels) > maxStencilReach || widest > isa.Lanes {
		return false
	}
	if !isDepthwise(filters, groups) {
		return true
	}
	// A depthwiseWindow needs no copy, and is as quick on rows of 3 or 5 taps, except at the ends of a line.
	if x.Kernel == 3 || x.Kernel == 5 && x.In > 16 {
		return false
	}
	return w.taps() > 9 && y.Dilation*x.Dilation <= 16
}

func bindStencil(b *binder, w window, groups int) {
	out, residual := b.imageResult()
	in, filters := b.In[0].Layout, b.Node.Inputs[1].Shape
	s := &stencilConv{
		window: w, isa: b.isa, then: b.epilogue(), out: imageOf(out), residual: imageOf(residual),
		in: imageOf(b.requireLayout(0, in.Contiguous(1), channelsLast(in))),
		stencilPacking: stencilPacking{
			lanes: b.isa.Lanes, groups: groups, inputs: filters[1], outputs: filters[0] / groups,
			planes: w[axisD].Kernel, rows: w[axisH].Kernel, cols: w[axisW].Kernel,
		},
	}
	s.weights = b.pack(1, s.stencilPacking)
	if s.inputs > 1 || s.outputs > 1 {
		s.sources = make([]int32, s.inputs*s.lanes)
		for input := range s.inputs {
			for lane := range s.groupsPerVector() * s.outputs {
				s.sources[input*s.lanes+lane] = int32(lane/s.outputs*s.inputs + input)
			}
		}
	}

	y, x := w[axisH], w[axisW]
	s.width = evenPartSize(x.Out, max(maxStencilWidth/x.Stride, stencilTile/(s.planes*y.Reach()*x.Stride)), kernel.StencilPixels)
	pixels := (s.width-1)*x.Stride + x.Reach()
	// Neighbouring tasks copy the same rows, so a task takes at least as many lines as a window has.
	s.lines = evenPartSize(y.Out, max((stencilTile/(pixels*s.planes)-y.Reach())/y.Stride+1, y.Reach()/y.Stride), 1)
	s.line, s.down, s.across = pixels*s.lanes, ceilDiv(y.Out, s.lines), ceilDiv(x.Out, s.width)
	tiles, width := out.Shape[0]*w[axisD].Out*s.down*s.across, b.width(out.Shape.Len()/s.lanes*(4+s.inputs*w.taps()/2))
	s.vectors = roundUp(ceilDiv(s.vectorCount(), tasksPerProduct(width, tiles)), ceilDiv(cacheLine/4, s.lanes))
	s.parts = ceilDiv(s.vectorCount(), s.vectors)
	s.inputTile = b.reserve(((s.lines-1)*y.Stride+y.Reach())*s.planes*s.line, width)
	b.add(tiles*s.parts, width, s.compute)
}

func (s *stencilConv) compute(c *target.Call, i, slot int) {
	y, x := &s.window[axisH], &s.window[axisW]
	tile, firstVector := i/s.parts, i%s.parts*s.vectors
	plane, top, left := tile/(s.down*s.across), tile/s.across%s.down*s.lines, tile%s.across*s.width
	n, z := plane/s.window[axisD].Out, plane%s.window[axisD].Out
	out := s.out.pixels(floats(c.Out[0]), n, z, top, left)
	residual := s.residual.pixels(optional(c, op.ResidualInput), n, z, top, left)
	k := kernel.Stencil{
		Src: s.inputTile.floats(c, slot), DstLine: s.out.space[axisH], Sources: s.sources,
		Lines: min(s.lines, y.Out-top), Pixels: min(s.width, x.Out-left),
		LineStep: y.Stride * s.planes * s.line, Stride: x.Stride, Dilation: x.Dilation,
		Rows: s.rows, Planes: s.planes, Cols: s.cols, RowStep: y.Dilation * s.planes * s.line, PlaneStep: s.line,
	}
	then := s.then
	if residual.Data == nil {
		k.Then, then = then.split()
	}
	together := s.groupsPerVector()
	first, end := firstVector*together, min((firstVector+s.vectors)*together, s.groups)
	for group := first; group < end; group += together {
		groups := min(together, end-group)
		s.copyInputTile(&k, floats(c.In[0])[group*s.inputs:], groups*s.inputs, n, z, top, left)
		k.Dst, k.Channels = out.From(0, group*s.outputs), groups*s.outputs
		k.Weights = s.weights.floats(c)[group/together*s.vectorSize():]
		k.Bias = kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, group*s.outputs).Data
		s.isa.Convolve(&k)
	}
	for line, channels := 0, (end-first)*s.outputs; line < k.Lines && (residual.Data != nil || len(then) > 0); line++ {
		sums := out.From(0, line*s.out.space[axisH]+first*s.outputs)
		if residual.Data != nil {
			s.isa.Zip(kernel.Add, kernel.NoBroadcast, sums, sums, residual.From(0, line*s.residual.space[axisH]+first*s.outputs), k.Pixels, channels)
		}
		then.apply(s.isa, sums, k.Pixels, channels)
	}
}

// copyInputTile fills k.Src with the first channels of src, for the outputs from position (n, z, top, left) on.
func (s *stencilConv) copyInputTile(k *kernel.Stencil, src []float32, channels, n, z, top, left int) {
	d, y, x := &s.window[axisD], &s.window[axisH], &s.window[axisW]
	inY, inX := top*y.Stride-y.Before, left*x.Stride-x.Before
	lines, pixels := (k.Lines-1)*y.Stride+y.Reach(), s.line/s.lanes
	firstPixel, endPixel := partInside(inX, pixels, x.In)
	for plane := range s.planes {
		inZ := z*d.Stride - d.Before + plane*d.Dilation
		firstLine, endLine := partInside(inY, lines, y.In)
		if inZ < 0 || inZ >= d.In || firstPixel == endPixel {
			endLine = firstLine
		}
		dst := kernel.Matrix{Data: k.Src[plane*s.line:], Stride: s.planes * s.line}
		for _, outside := range [2][2]int{{0, firstLine}, {endLine, lines}} {
			for line := outside[0]; line < outside[1]; line++ {
				clear(dst.From(line, 0).Data[:s.line])
			}
		}
		if firstLine < endLine {
			s.isa.SpreadLines(&kernel.Spread{
				Dst: dst.From(firstLine, 0).Data, DstLine: dst.Stride,
				Src: s.in.pixels(src, n, inZ, inY+firstLine, inX+firstPixel), SrcLine: s.in.space[axisH],
				Lines: endLine - firstLine, Channels: channels, Before: firstPixel, Pixels: endPixel - firstPixel, After: pixels - endPixel,
			})
		}
	}
}

// partInside returns which of the count positions from start on lie in [0, size), as a range counted from start.
func partInside(start, count, size int) (first, end int) {
	first = min(max(-start, 0), count)
	return first, max(min(size-start, count), first)
}

// stencilPacking packs filters that are stored [group][output][input][plane][row][col] as
// [vector of outputs][row][plane][input][col][lane].
type stencilPacking struct {
	lanes, groups      int
	inputs, outputs    int // of a group
	planes, rows, cols int
}

func (p stencilPacking) groupsPerVector() int { return p.lanes / max(p.inputs, p.outputs) }

func (p stencilPacking) vectorCount() int { return ceilDiv(p.groups, p.groupsPerVector()) }

func (p stencilPacking) vectorSize() int { return p.inputs * p.planes * p.rows * p.cols * p.lanes }

func (p stencilPacking) Len() int { return p.vectorCount() * p.vectorSize() }

func (p stencilPacking) Rows() (count, length, together int) {
	return p.groups * p.outputs, p.vectorSize() / p.lanes, p.groupsPerVector() * p.outputs
}

func (p stencilPacking) Pack(packed, source []byte, first int) {
	used := p.groupsPerVector() * p.outputs
	for src := floats(source); len(src) > 0; first++ {
		dst := floats(packed)[first/used*p.vectorSize()+first%used:]
		for input := range p.inputs {
			for plane := range p.planes {
				for row := range p.rows {
					at := ((row*p.planes+plane)*p.inputs + input) * p.cols
					for col, weight := range src[:p.cols] {
						dst[(at+col)*p.lanes] = weight
					}
					src = src[p.cols:]
				}
			}
		}
	}
}
