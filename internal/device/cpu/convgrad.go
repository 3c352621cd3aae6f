package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindConvGrad, "ConvGrad") }

// A convGrad computes the gradient of a convolution's weight: the transposed matrix of the input's
// windows times the result's gradient, summed over pixels. Each task owns a panel of columns. If there
// are too few panels for all threads, the pixels are split into parts as well.
type convGrad struct {
	denseConv
	dy                  image
	cols, span, outputs int // of a group, of a task, and of all groups
	blocks, parts       int // blocks of lines in all images
	depthwise           bool
	run                 int
	starts, jumps       []int
	packed, partial     scratchArea
}

func bindConvGrad(b *binder) {
	if !b.isFloat32() {
		return
	}
	w, filters, groups := windowOf(b), b.Out[0].Shape, b.Node.Attrs.Int("group", 1)
	g := &convGrad{dy: imageOf(b.pixelsOf(1)), outputs: filters[0], depthwise: groups > 1 && groups == filters[0] && filters[1] == 1}
	g.denseConv = denseConv{product: &product{panels: panels{isa: b.isa}}, floats: b.isa, window: w, in: imageOf(b.In[0].Layout), groups: groups, channels: filters[1]}
	g.cols, g.span = filters[0]/groups, b.isa.Panel
	if g.depthwise { // all channels together
		g.groups, g.channels, g.cols, g.span = 1, groups, groups, groups
	}
	b.output(append(tensor.Axes(len(filters))[2:], 1, 0))
	dy := b.In[1].Layout.Shape
	b.Flops = 2 * int64(dy.Len()) * int64(filters[1:].Len())
	width, tasks := b.width(b.productCycles(filters[1:].Len(), filters[0], dy.Len()/dy[1])), g.groups*ceilDiv(g.cols, g.span)

	g.tile = [2]int{evenPartSize(w[axisH].Out, transposedDepth/w[axisW].Out, 1), w[axisW].Out}
	g.blocks, g.parts = dy[0]*w[axisD].Out*ceilDiv(w[axisH].Out, g.tile[0]), 1
	if width > 1 {
		g.parts = min(ceilDiv(2*width, tasks), g.blocks)
	}
	g.prepareInputTile(b, width)
	g.run, g.starts = g.runs()
	g.jumps = append(slices.Repeat([]int{g.read.space[axisH] * w[axisH].Stride}, g.tile[0]-1), 0)
	g.packed, g.partial = b.reserve(g.tile[0]*g.tile[1]*b.isa.Padded(g.span), width), b.reserve(filters.Len(), g.parts-1)
	b.add(tasks*g.parts, width, g.compute)
	b.addParts(0, g.partial, g.parts, filters.Len())
}

// part returns the buffer for one partial sum. Part 0 goes straight to the output, and the others go
// to scratch.
func (p scratchArea) part(c *target.Call, output, part int) []float32 {
	if part == 0 {
		return floats(c.Out[output])
	}
	return p.floats(c, part-1)
}

// addParts adds a phase that accumulates the partial sums in scratch into an output.
func (b *binder) addParts(output int, partial scratchArea, parts, size int) {
	if isa := b.isa; parts > 1 {
		b.ranges(size, b.width(size*parts/4), func(c *target.Call, first, end, _ int) {
			sum := kernel.Matrix{Data: floats(c.Out[output])[first:]}
			for part := 1; part < parts; part++ {
				isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, kernel.Matrix{Data: partial.part(c, output, part)[first:]}, 1, end-first)
			}
		})
	}
}

func (g *convGrad) compute(c *target.Call, i, slot int) {
	w, isa, across := &g.window, g.isa, ceilDiv(g.cols, g.span)
	tasks := g.groups * across
	part, group, col := i/tasks, i%tasks/across, i%across*g.span
	cols, down, width := min(g.span, g.cols-col), ceilDiv(w[axisH].Out, g.tile[0]), g.tile[1]
	sums := kernel.Matrix{Data: g.partial.part(c, 0, part)[group*g.cols+col:], Stride: g.outputs}
	rows, step := len(g.starts)*g.run, g.read.space[axisW]*w[axisW].Stride
	if g.depthwise {
		rows /= g.channels
	}
	fillRows(isa, sums, nil, rows, cols)
	packed := kernel.Matrix{Data: g.packed.floats(c, slot), Stride: isa.Padded(cols)}
	for block := g.blocks * part / g.parts; block < g.blocks*(part+1)/g.parts; block++ {
		n, z, y := block/down/w[axisD].Out, block/down%w[axisD].Out, block%down*g.tile[0]
		t := patch{n: n, z: z, y: y, group: group}
		g.locate(c, &t, slot, 0)
		lines, src, dy := t.rows/width, t.windows.Data, g.dy.pixels(floats(c.In[1]), n, z, y, 0).From(0, group*g.cols+col)
		if !g.depthwise {
			isa.Copy(packed, dy, lines*width, cols)
			p := kernel.Product{StepA: max(step, 1), Depth: width, Jumps: g.jumps[len(g.jumps)-lines:], B: packed.Data, Rows: g.run, Cols: cols}
			for k, start := range g.starts {
				p.A, p.C, p.Start = kernel.Matrix{Data: src[start:], Stride: 1}, sums.From(k*g.run, 0), sums.From(k*g.run, 0)
				isa.Multiply(&p)
			}
			continue
		}
		for tap := range rows {
			start, sum := g.starts[tap*cols/g.run]+tap*cols%g.run, kernel.Matrix{Data: sums.From(tap, 0).Data}
			for line := range lines {
				isa.Zip(kernel.Mul, kernel.NoBroadcast, packed, kernel.Matrix{Data: src[start+line*g.jumps[0]:], Stride: step}, dy.From(line*width, 0), width, cols)
				isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, packed, width, cols)
			}
		}
	}
}
