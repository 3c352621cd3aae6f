package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

// Limits of the transformed inputs and sums of a task, in floats. The first suits the second-level cache.
const winogradScratch, smallWinogradScratch = 162 << 10, 24 << 10

// A winogradConv is a 3x3 convolution of stride 1, computed in blocks of outputs by Winograd's algorithm.
// A task takes some blocks of one plane and some output channels. For a few input channels at a time, it
// transforms the input and the filters into scratch, and multiplies them at each position. So the weights
// are held once, in the packing of a denseConv, and no size of the scratch changes the result.
//
// A dilated convolution is as many undilated ones as it has phases, each on its own grid of pixels. A third
// axis of the kernel just adds to the input channels.
type winogradConv struct {
	panels
	window
	in, out, residual image
	groups, channels  int // channels of a group
	weights           packed
	then              epilogue

	grid                 blockGrid
	blocks, span, step   int // blocks and output channels of a task, and input channels that it takes at a time
	tasksOfPlane, across int
	inputs, filters      scratchArea
	sums                 scratchArea
}

// A blockGrid numbers the blocks of a plane, line by line and within a line phase by phase. Blocks lie where they
// would in the whole image, so the first line of them may start above a tile.
type blockGrid struct {
	top                  int // the output row of the first line
	lines, perPhase      int
	rowPhases, colPhases int
}

func blockGridOf(w *window) blockGrid {
	y, x := w[axisH], w[axisW]
	above := y.First % (kernel.BlockRows * y.Dilation)
	return blockGrid{
		top: -above, lines: ceilDiv(above+y.Out, kernel.BlockRows*y.Dilation) * y.Dilation, perPhase: ceilDiv(x.Out, kernel.BlockCols*x.Dilation),
		rowPhases: y.Dilation, colPhases: x.Dilation,
	}
}

func (g *blockGrid) len() int { return g.lines * g.colPhases * g.perPhase }

// locate returns the first output of a block, and how many blocks from it on are neighbours.
func (g *blockGrid) locate(block int) (y, x, count int) {
	line, phase, i := block/g.perPhase/g.colPhases, block/g.perPhase%g.colPhases, block%g.perPhase
	return g.top + line/g.rowPhases*g.rowPhases*kernel.BlockRows + line%g.rowPhases, phase + i*g.colPhases*kernel.BlockCols, g.perPhase - i
}

// suitsWinograd reports whether a convolution whose groups have that many input and output channels should be a winogradConv.
// The alternative would multiply the given fraction of all taps.
func suitsWinograd(w *window, channels, cols int, fraction float64) bool {
	y, x := w[axisH], w[axisW]
	if y.Kernel != 3 || x.Kernel != 3 || y.Stride != 1 || x.Stride != 1 || channels < 8 || channels*w[axisD].Kernel < 16 {
		return false
	}
	// Transforming the filters takes about as long as a few more blocks, and the short products are less
	// efficient. The other two transforms matter where there are few channels to share them.
	const filterCost = 8
	grid, slowdown := blockGridOf(w), 1.25+8/float64(channels*w[axisD].Kernel)+8/float64(max(cols, 16))
	return slowdown*kernel.Positions*float64(grid.len()+filterCost) < 9*fraction*float64(y.Out*x.Out)
}

func bindWinograd(b *binder, w window, groups int, flipped bool) {
	in, x := b.In[0].Layout, &w[axisW]
	x.In = min(x.In, x.Out+x.Reach()-1-x.Before) // a pixel that no window covers must not change the rounding
	v := &winogradConv{window: w, in: imageOf(in), groups: groups, channels: in.Shape[1] / groups, then: b.epilogue(), grid: blockGridOf(&w)}
	v.out, v.residual = b.convResult()
	v.panels = panels{b.isa, v.channels * w.taps(), b.Out[0].Shape[1] / groups}
	v.weights = b.packFilters(filterPacking{v.panels, groups, w.taps()}, flipped)

	depth, planes := v.channels*w[axisD].Kernel, in.Shape[0]*w[axisD].Out*groups
	width := b.width(b.productCycles(planes*v.grid.len()*kernel.Positions, v.cols, depth))
	// A small layer's scratch stays below its own input and output, or it would set the peak of a small model.
	own := in.Shape.Len() + b.Out[0].Shape.Len()
	scratch, span, step := min(max(own/(2*width), smallWinogradScratch), winogradScratch), 64, 64
	if b.SaveScratch {
		scratch, span, step = smallWinogradScratch, 32, 16
	}
	v.span, v.step = evenPartSize(v.cols, span, b.isa.Panel), evenPartSize(depth, step, b.isa.Lanes)
	v.across = ceilDiv(v.cols, v.span)
	blocks := max(scratch/kernel.Positions/(v.step+v.sumsWidth())/kernel.TileRows, 1) * kernel.TileRows
	// Threads finish together only if they get equally many tasks.
	parts := ceilDiv(v.grid.len(), blocks)
	for planes*v.across*parts%width != 0 && planes*v.across*parts < tasksPerThread/2*width && v.grid.len()/(parts+1) >= 2*kernel.TileRows {
		parts++
	}
	v.blocks = ceilDiv(v.grid.len(), parts)
	if rounded := roundUp(v.blocks, kernel.TileRows); ceilDiv(v.grid.len(), rounded) == parts && parts > 2 {
		v.blocks = rounded
	}
	v.tasksOfPlane = ceilDiv(v.grid.len(), v.blocks) * v.across
	v.inputs = b.reserve(kernel.Positions*positionStep(v.blocks*v.step), width)
	v.sums = b.reserve(kernel.Positions*positionStep(v.blocks*v.sumsWidth()), width)
	// Until the filters are transformed, their scratch holds the padded copies of the input.
	v.filters = b.reserve(kernel.PositionCols*positionStep(v.step*max(min(b.isa.Panel, v.sumsWidth()), 16)), width)
	b.add(planes*v.tasksOfPlane, width, v.compute)
}

// positionStep returns the distance between matrices of that size. It is an odd number of cache lines, so that
// the positions of a block fall in different sets of the cache.
func positionStep(size int) int {
	const line = cacheLine / 4
	return (ceilDiv(size, line) | 1) * line
}

func (v *winogradConv) sumsWidth() int { return min(v.span, v.isa.Padded(v.cols)) }

// A winogradTask is the part of a winogradConv that one task computes.
type winogradTask struct {
	*winogradConv
	n, z, group           int
	first, end            int // blocks
	from, to              int // output channels of the group
	src, weights, scratch []float32
	// A row of these is a block, and their positions are inputStep and sumStep apart.
	inputs, sums       kernel.Matrix
	inputStep, sumStep int
}

func (v *winogradConv) compute(c *target.Call, i, slot int) {
	plane, part := i/v.tasksOfPlane, i%v.tasksOfPlane
	t := winogradTask{
		winogradConv: v, n: plane / v.groups / v.window[axisD].Out, z: plane / v.groups % v.window[axisD].Out, group: plane % v.groups,
		first: part / v.across * v.blocks, from: part % v.across * v.span, scratch: v.filters.floats(c, slot),
		inputs: kernel.Matrix{Data: v.inputs.floats(c, slot), Stride: v.step}, inputStep: positionStep(v.blocks * v.step),
		sums: kernel.Matrix{Data: v.sums.floats(c, slot), Stride: v.sumsWidth()}, sumStep: positionStep(v.blocks * v.sumsWidth()),
	}
	t.end, t.to = min(t.first+v.blocks, v.grid.len()), min(t.from+v.span, v.cols)
	t.src, t.weights = floats(c.In[0]), v.weights.floats(c)[t.group*v.size():]
	for k, depth := 0, v.channels*v.window[axisD].Kernel; k < depth; k += v.step {
		end := min(k+v.step, depth)
		for at := k; at < end; at += v.runFrom(at, end) {
			t.transformInput(t.inputs.From(0, at-k), at/v.channels, at%v.channels, v.runFrom(at, end))
		}
		for col := t.from; col < t.to; col += v.isa.Panel {
			t.multiply(k, end, col)
		}
	}
	t.transformOutput(c)
}

// runFrom returns how many steps of the depth, from k on and before end, belong to one plane of the kernel.
func (v *winogradConv) runFrom(k, end int) int { return min(end-k, v.channels-k%v.channels) }

// transformInput transforms count channels of the input that one plane of the kernel reads. Blocks that reach
// into the padding, or whose channels are not consecutive, are copied first.
func (t *winogradTask) transformInput(dst kernel.Matrix, plane, channel, count int) {
	d, y, x := &t.window[axisD], &t.window[axisH], &t.window[axisW]
	inZ, blockWidth := t.z*d.Stride-d.Before+plane*d.Dilation, kernel.BlockCols*x.Dilation
	src := t.src[min(t.n*t.in.batch+(t.group*t.channels+channel)*t.in.channel, len(t.src)):]
	maxCopied := (len(t.scratch)/(kernel.PositionRows*count) - 2) / kernel.BlockCols
	k := kernel.InputTransform{PositionStep: t.inputStep, Channels: count}
	for block := t.first; block < t.end; block += k.Blocks {
		top, left, neighbours := t.grid.locate(block)
		top, left, neighbours = top-y.Before, left-x.Before, min(neighbours, t.end-block)
		inPlace := t.in.channel == 1 && inZ >= 0 && inZ < d.In && top >= 0 && top+(kernel.PositionRows-1)*y.Dilation < y.In
		inside := ceilDiv(max(x.In-left-(kernel.PositionCols-1)*x.Dilation, 0), blockWidth)
		k.Dst, k.Blocks = dst.From(block-t.first, 0), min(neighbours, maxCopied)
		if inPlace && left >= 0 && inside > 0 {
			k.Blocks, k.SrcLine = min(neighbours, inside), y.Dilation*t.in.space[axisH]
			k.Src = kernel.Matrix{Data: src[t.in.offset(0, inZ, top, left):], Stride: x.Dilation * t.in.space[axisW]}
		} else {
			if inPlace {
				k.Blocks = 1
			}
			k.Src, k.SrcLine = kernel.Matrix{Data: t.scratch, Stride: count}, (k.Blocks*kernel.BlockCols+2)*count
			t.copyPadded(&k, src, inZ, top, left)
		}
		t.isa.TransformInput(&k)
	}
}

// copyPadded fills k.Src with the pixels of one phase of the input from (z, top, left) on.
func (t *winogradTask) copyPadded(k *kernel.InputTransform, src []float32, z, top, left int) {
	y, x, pixels := &t.window[axisH], &t.window[axisW], k.Blocks*kernel.BlockCols+2
	first := min(ceilDiv(max(-left, 0), x.Dilation), pixels)
	end := max(min(ceilDiv(max(x.In-left, 0), x.Dilation), pixels), first)
	for row := range kernel.PositionRows {
		line, inY := k.Src.Data[row*k.SrcLine:][:k.SrcLine], top+row*y.Dilation
		if z < 0 || z >= t.window[axisD].In || inY < 0 || inY >= y.In || first == end {
			clear(line)
			continue
		}
		clear(line[:first*k.Channels])
		clear(line[end*k.Channels:])
		interleave(t.isa, line[first*k.Channels:end*k.Channels], src[t.in.offset(0, z, inY, left+first*x.Dilation):],
			k.Channels, t.in.channel, x.Dilation*t.in.space[axisW])
	}
}

// filtersAt returns a matrix with a row for each of the nine taps, which starts at step k of the depth in a panel.
func (t *winogradTask) filtersAt(k, col int) kernel.Matrix {
	panel := t.at(t.weights, k/t.channels*9*t.channels+k%t.channels, col)
	return kernel.Matrix{Data: panel.Data, Stride: t.channels * panel.Stride}
}

// multiply adds steps [k, end) of the depth to the sums of the panel that starts at col.
func (t *winogradTask) multiply(k, end, col int) {
	p := kernel.Product{Rows: t.end - t.first, Depth: end - k, Cols: t.isa.Padded(min(t.isa.Panel, t.to-col))}
	filters := kernel.Matrix{Data: t.scratch, Stride: positionStep(p.Depth * p.Cols)}
	next, nextLength := t.nextFilters(k, end, col)
	for row := range kernel.PositionRows {
		for at := k; at < end; at += t.runFrom(at, end) {
			t.isa.TransformFilters(&kernel.FilterTransform{Src: t.filtersAt(at, col), Dst: filters.From(0, (at-k)*p.Cols), Row: row, Count: t.runFrom(at, end) * p.Cols})
		}
		for i := range kernel.PositionCols {
			position := row*kernel.PositionCols + i
			p.A, p.B, p.C = t.inputs.From(0, position*t.inputStep), filters.From(i, 0).Data, t.sums.From(0, position*t.sumStep+col-t.from)
			if k > 0 {
				p.Start = p.C
			}
			p.Ahead = nil
			if half := position - (kernel.Positions - 18); nextLength > 0 && half >= 0 {
				p.Ahead = next.From(half/2, half%2*nextLength/2).Data[:nextLength/2]
			}
			t.isa.Multiply(&p)
		}
	}
}

// nextFilters returns the filters that are transformed after those of steps [k, end) of a panel, and the length
// of each of their taps. That is 0 if they are not worth prefetching.
func (t *winogradTask) nextFilters(k, end, col int) (next kernel.Matrix, length int) {
	depth := t.channels * t.window[axisD].Kernel
	col += t.isa.Panel
	switch {
	case col < t.to:
	case end < depth:
		k, col = end, t.from
	default:
		k = 0
	}
	if t.size() <= cachedB || col >= t.cols {
		return next, 0
	}
	next = t.filtersAt(k, col)
	return next, t.runFrom(k, min(k+t.step, depth)) * next.Stride / t.channels
}

func (t *winogradTask) transformOutput(c *target.Call) {
	y, x, channel := &t.window[axisH], &t.window[axisW], t.group*t.cols+t.from
	k := kernel.OutputTransform{PositionStep: t.sumStep, Channels: t.to - t.from, Bias: kernel.Matrix{Data: optional(c, op.BiasInput)}.From(0, channel).Data}
	var rest epilogue
	k.Then, rest = t.then.split()
	for block := t.first; block < t.end; {
		top, left, neighbours := t.grid.locate(block)
		neighbours = min(neighbours, t.end-block)
		k.Src, k.Pixels = t.sums.From(block-t.first, 0), min(neighbours*kernel.BlockCols, ceilDiv(max(x.Out-left, 0), x.Dilation))
		for k.Row = range kernel.BlockRows {
			if row := top + k.Row*y.Dilation; row >= 0 && row < y.Out && k.Pixels > 0 {
				k.Dst = t.out.pixels(floats(c.Out[0]), t.n, t.z, row, left).From(0, channel)
				k.Residual = t.residual.pixels(optional(c, op.ResidualInput), t.n, t.z, row, left).From(0, channel)
				k.Dst.Stride, k.Residual.Stride = k.Dst.Stride*x.Dilation, k.Residual.Stride*x.Dilation
				t.isa.TransformOutput(&k)
				rest.apply(t.isa, k.Dst, k.Pixels, k.Channels)
			}
		}
		block += neighbours
	}
}
