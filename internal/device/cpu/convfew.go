package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// fewOutputTerms limits the terms that a fewOutputConv holds at a time, so that they stay in the cache.
const fewOutputTerms = 4 << 10

// A fewOutputConv is a convolution, or a transposed one, with too few output channels to fill a vector, such as
// the last layer of a network that makes a picture or a sound. It multiplies each pixel of the input by the
// weights of all taps at once, which does fill vectors, and adds each term to the output that its tap reaches.
type fewOutputConv struct {
	tapColumnPacking
	window
	in, out, residual image
	weights           packed
	then              epilogue

	lines, width int // of a task's output
	down, across int
	pixels       int // of the input, multiplied at a time
	terms        scratchArea
}

// suitsFewOutputs reports whether an ungrouped convolution should be a fewOutputConv.
func suitsFewOutputs(isa *kernel.ISA, w *window, channels, outputs int, transposed bool) bool {
	taps := w[axisH].Kernel * w[axisW].Kernel
	// With a stride, most of the terms of an ordinary convolution would reach no output.
	allTermsUsed := transposed || w[axisH].Stride*w[axisW].Stride == 1 && w[axisH].Dilation <= 2
	return allTermsUsed && 2*outputs < isa.Lanes && channels >= 8*outputs && taps > 1 && taps*outputs <= fewOutputTerms/8
}

func bindFewOutputConv(b *binder, w window, transposed bool) {
	in, y, x := b.In[0].Layout, w[axisH], w[axisW]
	f := &fewOutputConv{window: w, then: b.epilogue(), in: imageOf(b.requireLayout(0, in.Contiguous(1), channelsLast(in)))}
	f.out, f.residual = b.convResult()
	outputs, taps := b.Out[0].Shape[1], y.Kernel*x.Kernel
	f.tapColumnPacking = tapColumnPacking{panels{b.isa, in.Shape[1], taps * outputs}, w[axisD].Kernel, outputs, transposed}
	f.weights = b.pack(1, f.tapColumnPacking)

	planes := in.Shape[0] * w[axisD].Out
	width := b.width(b.productCycles(planes*y.In*x.In, f.cols, f.depth*f.planes))
	// Neighbouring tasks multiply the same pixels, so a task is many windows high and wide.
	f.lines, f.width = evenPartSize(y.Out, 8*y.Reach(), y.Stride), evenPartSize(x.Out, max(2048, 8*x.Reach()), x.Stride)
	f.down, f.across = ceilDiv(y.Out, f.lines), ceilDiv(x.Out, f.width)
	f.pixels = evenPartSize(x.In, fewOutputTerms/b.isa.Padded(f.cols), kernel.TileRows)
	f.terms = b.reserve(f.pixels*b.isa.Padded(f.cols), width)
	b.add(planes*f.down*f.across, width, f.compute)
}

// inputsOf returns the range of the inputs that reach the outputs [from, to) along an axis.
func (f *fewOutputConv) inputsOf(s *op.Span, from, to int) (first, end int) {
	if f.transposed {
		return ceilDiv(max(from+s.Before-s.Reach()+1, 0), s.Stride), min((to-1+s.Before)/s.Stride+1, s.In)
	}
	return max(from-s.Before, 0), min(to-1-s.Before+s.Reach(), s.In)
}

// shift returns the output that input 0 reaches through a tap. Each further input reaches Stride further.
func (f *fewOutputConv) shift(s *op.Span, tap int) int {
	if f.transposed {
		return tap*s.Dilation - s.Before
	}
	return s.Before - tap*s.Dilation
}

// An outputPart is the outputs of one task.
type outputPart struct{ n, z, top, bottom, left, right int }

func (f *fewOutputConv) compute(c *target.Call, i, slot int) {
	d, y, x := &f.window[axisD], &f.window[axisH], &f.window[axisW]
	r := outputPart{n: i / f.across / f.down / d.Out, z: i / f.across / f.down % d.Out, top: i / f.across % f.down * f.lines, left: i % f.across * f.width}
	r.bottom, r.right = min(r.top+f.lines, y.Out), min(r.left+f.width, x.Out)
	for line := r.top; line < r.bottom; line++ {
		f.start(f.out.pixels(floats(c.Out[0]), r.n, r.z, line, r.left), f.residual.pixels(optional(c, op.ResidualInput), r.n, r.z, line, r.left),
			optional(c, op.BiasInput), r.right-r.left)
	}
	firstLine, endLine := f.inputsOf(y, r.top, r.bottom)
	first, end := f.inputsOf(x, r.left, r.right)
	terms := kernel.Matrix{Data: f.terms.floats(c, slot), Stride: f.isa.Padded(f.cols)}
	for plane := range d.Kernel {
		inZ := r.z*d.Stride - d.Before + plane*d.Dilation
		if f.transposed {
			inZ = origin(d, r.z, plane)
		}
		for line := firstLine; line < endLine && inZ >= 0 && inZ < d.In; line++ {
			for at := first; at < end; at += f.pixels {
				p := kernel.Product{A: f.in.pixels(floats(c.In[0]), r.n, inZ, line, at), Rows: min(f.pixels, end-at), Depth: f.depth}
				for col := 0; col < f.cols; col += f.isa.Panel {
					p.B, p.C, p.Cols = f.at(f.weights.floats(c)[plane*f.size():], 0, col).Data, terms.From(0, col), min(f.isa.Panel, terms.Stride-col)
					f.isa.Multiply(&p)
				}
				f.addTerms(floats(c.Out[0]), &r, terms, line, at, p.Rows)
			}
		}
	}
	for line := r.top; line < r.bottom; line++ {
		f.then.apply(f.isa, f.out.pixels(floats(c.Out[0]), r.n, r.z, line, r.left), r.right-r.left, f.outputs)
	}
}

// start is like startSums, but is quicker on pixels of a few floats.
func (f *fewOutputConv) start(sums, residual kernel.Matrix, bias []float32, pixels int) {
	for channel := range f.outputs {
		var value float32
		if bias != nil {
			value = bias[channel]
		}
		for i := range pixels {
			if residual.Data == nil {
				sums.Data[i*sums.Stride+channel] = value
			} else {
				sums.Data[i*sums.Stride+channel] = residual.Data[i*residual.Stride+channel] + value
			}
		}
	}
}

// addTerms adds the terms of count pixels of an input line, from pixel at on, to the outputs that they reach in r.
// Each output takes its terms in the order of the inputs, so it does not matter where a line is split.
func (f *fewOutputConv) addTerms(out []float32, r *outputPart, terms kernel.Matrix, line, at, count int) {
	y, x := &f.window[axisH], &f.window[axisW]
	for ky := range y.Kernel {
		row := line*y.Stride + f.shift(y, ky)
		for kx := 0; kx < x.Kernel && row >= r.top && row < r.bottom; kx++ {
			tap := kx
			if f.transposed {
				tap = x.Kernel - 1 - kx
			}
			col := at*x.Stride + f.shift(x, tap)
			first, end := ceilDiv(max(r.left-col, 0), x.Stride), min(ceilDiv(max(r.right-col, 0), x.Stride), count)
			for channel := 0; channel < f.outputs && first < end; channel++ {
				addSpaced(out[f.out.offset(r.n, r.z, row, col+first*x.Stride)+channel:], x.Stride*f.out.space[axisW],
					terms.From(first, (ky*x.Kernel+tap)*f.outputs+channel).Data, terms.Stride, end-first)
			}
		}
	}
}

// addSpaced is not inlined, so that its loop has the registers to itself.
//
//go:noinline
func addSpaced(sums []float32, sumStep int, terms []float32, termStep, count int) {
	for i, j := 0, 0; count > 0; i, j, count = i+sumStep, j+termStep, count-1 {
		sums[i] += terms[j]
	}
}

// tapColumnPacking packs a matrix for each plane of a kernel, with a row for each input channel and a column for
// each tap and output. The weight is stored [output][channel][tap], or if transposed [channel][output][tap].
type tapColumnPacking struct {
	panels
	planes, outputs int
	transposed      bool
}

func (p tapColumnPacking) Len() int { return p.planes * p.size() }

func (p tapColumnPacking) Rows() (count, length, together int) {
	return p.outputs * p.depth, p.planes * p.cols / p.outputs, 1
}

func (p tapColumnPacking) Pack(packed, source []byte, first int) {
	taps := p.cols / p.outputs
	for i, weight := range floats(source) {
		filter, plane, tap := first+i/taps/p.planes, i/taps%p.planes, i%taps
		output, channel := filter/p.depth, filter%p.depth
		if p.transposed {
			output, channel = filter%p.outputs, filter/p.outputs
		}
		col := tap*p.outputs + output
		p.at(floats(packed)[plane*p.size():], channel, col-col%p.isa.Panel).Data[col%p.isa.Panel] = weight
	}
}
