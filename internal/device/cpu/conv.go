package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindConv, "Conv") }

const maxTaps = 1 << 20

func bindConv(b *binder) {
	if !b.isFloat32() {
		return
	}
	w, filters, groups := windowOf(b), b.Node.Inputs[1].Shape, b.Node.Attrs.Int("group", 1)
	b.Flops = 2 * int64(b.Out[0].Shape.Len()) * int64(filters[1:].Len())
	unstrided := w[axisD].Stride*w[axisH].Stride*w[axisW].Stride == 1
	switch {
	case w.taps() > maxTaps:
		b.reject("its kernel is over the limit of %d taps", maxTaps)
	case b.roundsOperands():
		bindPairConv(b, w, groups)
	case groups == 1 && w.taps() == 1 && unstrided && !w.padded():
		bindPointwise(b)
	default:
		if b.Method == nil {
			b.Method = chooseConvMethod(b, &w, groups)
		}
		bindConvMethod(b, w, groups, false)
	}
}

// isDepthwise reports whether a convolution with filters of that shape can be a depthwiseWindow.
func isDepthwise(filters tensor.Shape, groups int) bool {
	return groups > 1 && filters[0] == groups && filters[1] == 1 && len(filters) <= 4
}

// A convMethod is a way to compute a convolution. The methods round differently, so a node's tiles
// keep the one that was chosen for the whole. The method of a winogradConv is an op.ColumnBlocks instead,
// since tiling must know of it.
type convMethod int

const (
	byWindows    convMethod = iota // see denseConv
	byTaps                         // see tapConv
	byStencil                      // see stencilConv
	byDepthwise                    // see depthwiseWindow
	byFewOutputs                   // see fewOutputConv
	byScattering                   // see convTranspose
)

// chooseConvMethod returns a value for Binding.Method. It ignores the size of the batch, so that a result
// does not depend on what else shares the batch.
func chooseConvMethod(b *binder, w *window, groups int) any {
	switch filters := b.Node.Inputs[1].Shape; {
	case groups > 1 && suitsStencil(b.isa, w, filters, groups):
		return byStencil
	case isDepthwise(filters, groups):
		return byDepthwise
	case groups == 1 && suitsFewOutputs(b.isa, w, filters[1], filters[0], false):
		return byFewOutputs
	}
	return chooseProductMethod(b, w, groups)
}

// chooseProductMethod chooses among the methods that a transposed convolution of stride 1 can use too.
func chooseProductMethod(b *binder, w *window, groups int) any {
	channels, method, multiplied := b.In[0].Layout.Shape[1]/groups, byWindows, 1.0
	if suitsTaps(w, channels) {
		method, multiplied = byTaps, w.fractionInside()
	}
	if suitsWinograd(w, channels, b.Out[0].Shape[1]/groups, multiplied) {
		return op.ColumnBlocks(kernel.BlockCols * w[axisW].Dilation)
	}
	return method
}

// bindConvMethod binds a convolution by b.Method. If flipped is set, the weight belongs to a transposed convolution.
func bindConvMethod(b *binder, w window, groups int, flipped bool) {
	switch _, inBlocks := b.Method.(op.ColumnBlocks); {
	case inBlocks:
		bindWinograd(b, w, groups, flipped)
	case b.Method == byStencil:
		bindStencil(b, w, groups)
	case b.Method == byDepthwise:
		bindDepthwise(b, w, kernel.Weighted)
	case b.Method == byFewOutputs:
		bindFewOutputConv(b, windowOf(b), flipped)
	case b.Method == byTaps:
		bindTapConv(b, w, groups, flipped)
	default:
		bindDenseConv(b, w, groups, flipped)
	}
}

func (b *binder) packFilters(packing filterPacking, flipped bool) packed {
	if flipped {
		return b.pack(1, flippedPacking(packing))
	}
	return b.pack(1, packing)
}

// convResult is like imageResult, but lets the output overwrite the residual. It suits kernels that
// read each residual element just before they write the result at the same position.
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

// A denseConv is a convolution computed as an implicit im2col: a matrix product whose rows are the
// image's windows, read in place. If the image needs padding or is not channels-last, each task first
// copies the tile that it reads into scratch.
type denseConv struct {
	*product
	blocks
	window
	in, out, residual image
	groups, channels  int // channels of a group
	weights           packed
	floats            *kernel.ISA
	pairs             *kernel.ISA // if set, the tile is always copied, and is rounded to pairs, which channels then counts

	tile      [2]int // output rows and columns of a task
	perLine   int    // tiles across the output
	read      image  // what the product reads: the input, or the copied tile
	inputTile scratchArea
}

func bindDenseConv(b *binder, w window, groups int, flipped bool) {
	d := &denseConv{window: w, in: imageOf(b.In[0].Layout), groups: groups, channels: b.In[0].Layout.Shape[1] / groups}
	d.out, d.residual = b.convResult()
	tasks, width := d.prepare(b, b.isa)
	d.weights = b.packFilters(filterPacking{d.panels, groups, w.taps()}, flipped)
	b.add(tasks, width, d.compute)
}

// prepare splits the work into tasks for the product kernels of isa. It returns the number of tasks
// and of threads.
func (d *denseConv) prepare(b *binder, isa *kernel.ISA) (tasks, width int) {
	w := &d.window
	cols, depth := b.Out[0].Shape[1]/d.groups, d.channels*w.taps()
	planes, pixels := b.Out[0].Shape[0]*d.groups*w[axisD].Out, w[axisH].Out*w[axisW].Out
	d.floats, width = b.isa, b.width(b.productCycles(planes*pixels, cols, depth))

	// Windows overlap, so a pixel of the output adds only this much of the input to the cache.
	footprint := min(d.channels*w[axisD].Kernel*min(w[axisH].Stride, w[axisH].Reach())*min(w[axisW].Stride, w[axisW].Reach()), maxDepth)
	sized := product{panels: panels{isa, depth, cols}}
	d.blocks = sized.splitBlocks(pixels, footprint, tasksPerProduct(width, planes))
	d.tile = [2]int{evenPartSize(w[axisH].Out, (d.rows+w[axisW].Out/2)/w[axisW].Out, 1), evenPartSize(w[axisW].Out, 2*d.rows, 1)}
	d.perLine = ceilDiv(w[axisW].Out, d.tile[1])
	if d.perLine > 1 {
		d.tile[0] = 1
	}
	d.down = ceilDiv(w[axisH].Out, d.tile[0]) * d.perLine
	if d.step == d.rows {
		d.step = d.tile[0] * d.tile[1]
	}

	d.prepareInputTile(b, width)
	run, starts := d.runs()
	d.product = newProduct(isa, cols, run, starts, b.epilogue())
	return planes * d.down * d.across, width
}

// prepareInputTile reserves scratch for a copy of each task's input, unless the input can be read in
// place.
func (d *denseConv) prepareInputTile(b *binder, width int) {
	w := &d.window
	d.read = d.in
	if d.pairs != nil || w.padded() || !d.in.isChannelsLast(w) {
		line := ((d.tile[1]-1)*w[axisW].Stride + w[axisW].Reach()) * d.channels
		plane := ((d.tile[0]-1)*w[axisH].Stride + w[axisH].Reach()) * line
		d.read = image{channel: 1, space: [3]int{plane, line, d.channels}}
		d.inputTile = b.reserve(w[axisD].Kernel*plane, width)
	}
}

// runs returns the pieces of a window that are consecutive in memory.
func (d *denseConv) runs() (length int, starts []int) {
	w, steps := d.window, d.read.space
	for axis := range steps {
		if axis != axisD || d.inputTile.size == 0 { // a copied tile holds only the planes that are read
			steps[axis] *= w[axis].Dilation
		}
	}
	length, across := d.channels, w[axisW].Kernel
	if steps[axisW] == d.channels {
		length, across = length*across, 1
	}
	for z := range w[axisD].Kernel {
		for y := range w[axisH].Kernel {
			for x := range across {
				starts = append(starts, z*steps[axisD]+y*steps[axisH]+x*steps[axisW])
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

// patch returns the patch of task i. Positions outside the image read as the value outside.
func (d *denseConv) patch(c *target.Call, i, slot int, outside float32) patch {
	w, plane := &d.window, i/(d.down*d.across)
	down, col := d.task(i % (d.down * d.across))
	p := patch{n: plane / d.groups / w[axisD].Out, z: plane / d.groups % w[axisD].Out, group: plane % d.groups, col: col}
	p.y, p.x = down/d.perLine*d.tile[0], down%d.perLine*d.tile[1]
	d.locate(c, &p, slot, outside)
	return p
}

// locate completes a patch of which only the position is set.
func (d *denseConv) locate(c *target.Call, p *patch, slot int, outside float32) {
	w := &d.window
	p.width, p.lineStride = min(d.tile[1], w[axisW].Out-p.x), d.read.space[axisH]*w[axisH].Stride
	p.rows, p.windows.Stride = min(d.tile[0], w[axisH].Out-p.y)*p.width, d.read.space[axisW]*w[axisW].Stride

	src := floats(c.In[0])
	channel := p.group * d.channels
	if d.pairs != nil {
		channel *= 2
	}
	src = src[min(p.n*d.in.batch+channel*d.in.channel, len(src)):]
	if d.inputTile.size == 0 {
		p.windows.Data = src[d.in.offset(0, p.z*w[axisD].Stride, p.y*w[axisH].Stride, p.x*w[axisW].Stride):]
	} else {
		p.windows.Data = d.inputTile.floats(c, slot)
		d.copyInputTile(p, src, outside)
	}
}

// product returns a product whose A is at most limit windows of the patch, starting at row.
func (p *patch) product(row, limit int) kernel.Product {
	stride := p.windows.Stride
	return kernel.Product{
		A:     kernel.Matrix{Data: p.windows.Data[row/p.width*p.lineStride+row%p.width*stride:], Stride: stride},
		Width: p.width, Skip: row % p.width, Gap: p.lineStride - p.width*stride, Rows: min(limit, p.rows-row),
	}
}

func (d *denseConv) compute(c *target.Call, i, slot int) {
	t, cols := d.patch(c, i, slot, 0), d.cols
	out := d.out.pixels(floats(c.Out[0]), t.n, t.z, t.y, t.x).From(0, t.group*cols)
	residual := d.residual.pixels(optional(c, op.ResidualInput), t.n, t.z, t.y, t.x).From(0, t.group*cols)
	bias := kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, t.group*cols).Data
	weights := rightOperand{data: d.weights.floats(c)[t.group*d.size():]}
	for row := 0; row < t.rows; row += d.step {
		p := t.product(row, d.step)
		p.C, p.Start, p.Bias = out.From(row, 0), residual.From(row, 0), bias
		d.block(&p, weights, t.col, min(t.col+d.span, cols))
	}
}

// copyInputTile copies the part of the input that a patch reads into scratch, and pads it.
func (d *denseConv) copyInputTile(p *patch, src []float32, outside float32) {
	w, inputTile, z, y, x, lines, width := &d.window, p.windows.Data, p.z, p.y, p.x, p.rows/p.width, p.width
	left, reach := x*w[axisW].Stride-w[axisW].Before, (width-1)*w[axisW].Stride+w[axisW].Reach()
	from := min(max(-left, 0), reach)
	to := max(min(w[axisW].In-left, reach), from)
	for k := range w[axisD].Kernel {
		inZ := z*w[axisD].Stride - w[axisD].Before + k*w[axisD].Dilation
		for r := range (lines-1)*w[axisH].Stride + w[axisH].Reach() {
			inY := y*w[axisH].Stride - w[axisH].Before + r
			line := inputTile[d.read.offset(0, k, r, 0):][:reach*d.channels]
			if inZ < 0 || inZ >= w[axisD].In || inY < 0 || inY >= w[axisH].In || from == to {
				fill(line, outside)
				continue
			}
			fill(line[:from*d.channels], outside)
			fill(line[to*d.channels:], outside)
			inside, pixels := line[from*d.channels:to*d.channels], src[d.in.offset(0, inZ, inY, left+from):]
			if d.pairs != nil {
				d.pairs.PairColumns(kernel.Matrix{Data: inside, Stride: d.channels}, kernel.Matrix{Data: pixels, Stride: d.in.space[axisW]}, to-from, 2*d.channels)
			} else {
				interleave(d.floats, inside, pixels, d.channels, d.in.channel, d.in.space[axisW])
			}
		}
	}
}

// fill sets every element of dst to value, bit for bit.
func fill(dst []float32, value float32) {
	if math.Float32bits(value) == 0 {
		clear(dst)
		return
	}
	for i := range dst {
		dst[i] = value
	}
}

// interleave copies a line of pixels into dst in channels-last order. In src, channels are channelStep
// apart and pixels are pixelStep apart.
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
