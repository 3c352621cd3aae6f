package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindConv, "Conv") }

const maxTaps = 1 << 20

func bindConv(b *binder) {
	if !b.isFloat32() {
		return
	}
	w, filters, groups := windowOf(b), b.Node.Inputs[1].Shape, b.Node.Attrs.Int("group", 1)
	b.Flops = 2 * int64(b.Out[0].Shape.Len()) * int64(filters[1:].Len())
	unstrided := w[deep].Stride*w[high].Stride*w[wide].Stride == 1
	switch {
	case w.taps() > maxTaps:
		b.refuse("its kernel is over the limit of %d taps", maxTaps)
	case groups > 1 && filters[0] == groups && filters[1] == 1 && len(filters) <= 4:
		bindSlide(b, w, kernel.Weighted)
	case groups == 1 && w.taps() == 1 && unstrided && !w.padded():
		bindPointwise(b)
	default:
		bindDense(b, w, groups, false)
	}
}

// convResult is imageResult for kernels that read each residual just before they write there.
func (b *binder) convResult() (out, residual image) {
	o, r := b.imageResult()
	if b.has(op.ResidualInput) {
		b.In[op.ResidualInput].Overwrite = true
	}
	return imageOf(o), imageOf(r)
}

// bindPointwise treats each pixel as a row of a matrix product.
func bindPointwise(b *binder) {
	in, filters := b.pixelsOf(0), b.Node.Inputs[1].Shape
	b.convResult()
	out, residual, order := b.Out[0], b.Out[0], channelsLast(in)
	if b.has(op.ResidualInput) {
		residual = b.In[op.ResidualInput].Layout
	}
	m := &matMul{product: newProduct(b.isa, filters[0], filters[1], wholeRow, b.epilogue())}
	m.weights = b.pack(1, filterPacking{m.panels, 1, 1})
	b.multiply(m, true, in.Permute(order), out.Permute(order), residual.Permute(order))
}

// A dense convolution is a product whose rows are windows of the image, read where they
// lie. An image that needs padding, or lies in another order, is first copied a band at a time.
type dense struct {
	*product
	blocks
	window
	in, out, residual image
	groups, channels  int // channels of a group
	weights           packed
	floats            *kernel.ISA

	tile    [2]int // output rows and columns of a task
	perLine int    // tiles across the output
	read    image  // what the product reads: the input or the band
	band    pad
}

// With flipped, the weight is a transposed convolution's.
func bindDense(b *binder, w window, groups int, flipped bool) {
	d := &dense{window: w, in: imageOf(b.In[0].Layout), groups: groups, channels: b.In[0].Layout.Shape[1] / groups}
	d.out, d.residual = b.convResult()
	tasks, width := d.prepare(b, b.isa)
	if packing := (filterPacking{d.panels, groups, w.taps()}); flipped {
		d.weights = b.pack(1, flippedPacking(packing))
	} else {
		d.weights = b.pack(1, packing)
	}
	b.add(tasks, width, d.compute)
}

// prepare cuts the work into tasks for the products of an instruction set.
func (d *dense) prepare(b *binder, isa *kernel.ISA) (tasks, width int) {
	w := &d.window
	cols, depth := b.Out[0].Shape[1]/d.groups, d.channels*w.taps()
	planes, pixels := b.Out[0].Shape[0]*d.groups*w[deep].Out, w[high].Out*w[wide].Out
	d.floats, width = b.isa, b.width(b.productCycles(planes*pixels, cols, depth))

	// Windows overlap, so a pixel of the output adds only this much of the input to the cache.
	footprint := min(d.channels*w[deep].Kernel*min(w[high].Stride, w[high].Reach())*min(w[wide].Stride, w[wide].Reach()), maxDepth)
	sized := product{panels: panels{isa, depth, cols}}
	d.blocks = sized.cutBlocks(pixels, footprint, tasksFor(width, planes))
	d.tile = [2]int{evenly(w[high].Out, (d.rows+w[wide].Out/2)/w[wide].Out, 1), evenly(w[wide].Out, 2*d.rows, 1)}
	if d.perLine = ceilDiv(w[wide].Out, d.tile[1]); d.perLine > 1 {
		d.tile[0] = 1
	}
	if d.down = ceilDiv(w[high].Out, d.tile[0]) * d.perLine; d.step == d.rows {
		d.step = d.tile[0] * d.tile[1]
	}

	d.prepareBand(b, width)
	run, starts := d.runs()
	d.product = newProduct(isa, cols, run, starts, b.epilogue())
	return planes * d.down * d.across, width
}

// prepareBand decides whether a tile is read in place.
func (d *dense) prepareBand(b *binder, width int) {
	w := &d.window
	if d.read = d.in; w.padded() || !d.in.ascends(w) {
		line := ((d.tile[1]-1)*w[wide].Stride + w[wide].Reach()) * d.channels
		plane := ((d.tile[0]-1)*w[high].Stride + w[high].Reach()) * line
		d.read = image{channel: 1, space: [3]int{plane, line, d.channels}}
		d.band = b.reserve(w[deep].Kernel*plane, width)
	}
}

// runs returns the pieces of a window that are consecutive in memory.
func (d *dense) runs() (length int, starts []int) {
	w, steps := d.window, d.read.space
	for axis := range steps {
		if axis != deep || d.band.size == 0 { // a band holds only the planes that are read
			steps[axis] *= w[axis].Dilation
		}
	}
	length, across := d.channels, w[wide].Kernel
	if steps[wide] == d.channels {
		length, across = length*across, 1
	}
	for z := range w[deep].Kernel {
		for y := range w[high].Kernel {
			for x := range across {
				starts = append(starts, z*steps[deep]+y*steps[high]+x*steps[wide])
			}
		}
	}
	return length, starts
}

// A patch is the part of the output that one task computes, and its windows.
type patch struct {
	n, z, y, x, group, col int
	rows, width            int
	windows                kernel.Matrix
	lineStride             int
}

// patch finds a task's windows, with a filler for what is outside the image.
func (d *dense) patch(c *target.Call, i, slot int, outside float32) patch {
	w, plane := &d.window, i/(d.down*d.across)
	down, col := d.task(i % (d.down * d.across))
	p := patch{n: plane / d.groups / w[deep].Out, z: plane / d.groups % w[deep].Out, group: plane % d.groups, col: col}
	p.y, p.x = down/d.perLine*d.tile[0], down%d.perLine*d.tile[1]
	d.locate(c, &p, slot, outside)
	return p
}

// locate fills in a patch whose corner is set.
func (d *dense) locate(c *target.Call, p *patch, slot int, outside float32) {
	w := &d.window
	p.width, p.lineStride = min(d.tile[1], w[wide].Out-p.x), d.read.space[high]*w[high].Stride
	p.rows, p.windows.Stride = min(d.tile[0], w[high].Out-p.y)*p.width, d.read.space[wide]*w[wide].Stride

	src := floats(c.In[0])
	if src = src[min(p.n*d.in.batch+p.group*d.channels*d.in.channel, len(src)):]; d.band.size == 0 {
		p.windows.Data = src[d.in.offset(0, p.z*w[deep].Stride, p.y*w[high].Stride, p.x*w[wide].Stride):]
	} else {
		p.windows.Data = d.band.floats(c, slot)
		d.copyBand(p, src, outside)
	}
}

// product returns the A of at most that many rows, from one on.
func (p *patch) product(row, most int) kernel.Product {
	stride := p.windows.Stride
	return kernel.Product{
		A:     kernel.Matrix{Data: p.windows.Data[row/p.width*p.lineStride+row%p.width*stride:], Stride: stride},
		Width: p.width, Skip: row % p.width, Gap: p.lineStride - p.width*stride, Rows: min(most, p.rows-row),
	}
}

func (d *dense) compute(c *target.Call, i, slot int) {
	t, cols := d.patch(c, i, slot, 0), d.cols
	out := d.out.pixels(floats(c.Out[0]), t.n, t.z, t.y, t.x).From(0, t.group*cols)
	residual := d.residual.pixels(optional(c, op.ResidualInput), t.n, t.z, t.y, t.x).From(0, t.group*cols)
	bias := kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, t.group*cols).Data
	weights := right{data: d.weights.floats(c)[t.group*d.size():]}
	for row := 0; row < t.rows; row += d.step {
		p := t.product(row, d.step)
		p.C, p.Start, p.Bias = out.From(row, 0), residual.From(row, 0), bias
		d.block(&p, weights, t.col, min(t.col+d.span, cols))
	}
}

// copyBand copies what a tile of the output reads.
func (d *dense) copyBand(p *patch, src []float32, outside float32) {
	w, band, z, y, x, lines, width := &d.window, p.windows.Data, p.z, p.y, p.x, p.rows/p.width, p.width
	left, reach := x*w[wide].Stride-w[wide].Before, (width-1)*w[wide].Stride+w[wide].Reach()
	from := min(max(-left, 0), reach)
	to := max(min(w[wide].In-left, reach), from)
	for k := range w[deep].Kernel {
		inZ := z*w[deep].Stride - w[deep].Before + k*w[deep].Dilation
		for r := range (lines-1)*w[high].Stride + w[high].Reach() {
			inY := y*w[high].Stride - w[high].Before + r
			line := band[d.read.offset(0, k, r, 0):][:reach*d.channels]
			if inZ < 0 || inZ >= w[deep].In || inY < 0 || inY >= w[high].In || from == to {
				fill(line, outside)
				continue
			}
			fill(line[:from*d.channels], outside)
			fill(line[to*d.channels:], outside)
			interleave(d.floats, line[from*d.channels:to*d.channels], src[d.in.offset(0, inZ, inY, left+from):], d.channels, d.in.channel, d.in.space[wide])
		}
	}
}

// fill sets every word to the bits of one.
func fill(words []float32, word float32) {
	if math.Float32bits(word) == 0 {
		clear(words)
		return
	}
	for i := range words {
		words[i] = word
	}
}

// interleave fills dst with pixels of consecutive channels, from a line that has them any steps apart.
func interleave(isa *kernel.ISA, dst, src []float32, channels, channelStep, pixelStep int) {
	pixels := len(dst) / channels
	switch {
	case channelStep == 1 && pixelStep == channels:
		isa.Copy(kernel.Matrix{Data: dst}, kernel.Matrix{Data: src}, 1, len(dst))
	case channelStep == 1:
		isa.Copy(kernel.Matrix{Data: dst, Stride: channels}, kernel.Matrix{Data: src, Stride: pixelStep}, pixels, channels)
	case pixelStep == 1 && channels == 3: // the planes of a colour picture
		green, blue := src[channelStep:][:pixels], src[2*channelStep:][:pixels]
		for i, red := range src[:pixels] {
			pixel := dst[3*i : 3*i+3 : 3*i+3]
			pixel[0], pixel[1], pixel[2] = red, green[i], blue[i]
		}
	case pixelStep == 1:
		isa.Transpose(kernel.Matrix{Data: dst, Stride: channels}, kernel.Matrix{Data: src, Stride: channelStep}, channels, pixels)
	default:
		for i := range dst {
			dst[i] = src[i/channels*pixelStep+i%channels*channelStep]
		}
	}
}
