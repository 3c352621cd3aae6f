package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindConvGrad, "ConvGrad") }

// A convGrad is a turned product whose depth is pixels: the windows of the input, read as a
// convolution reads them, times the result's gradient. A task owns a panel of columns, and
// one of a few parts of the pixels if there are too few panels to go round.
type convGrad struct {
	dense
	dy                  image
	cols, span, outputs int // of a group, of a task, and of all groups
	blocks, parts       int // blocks of lines in all images
	depthwise           bool
	run                 int
	starts, jumps       []int
	packed, partial     pad
}

func bindConvGrad(b *binder) {
	if !b.isFloat32() {
		return
	}
	w, filters, groups := windowOf(b), b.Out[0].Shape, b.Node.Attrs.Int("group", 1)
	g := &convGrad{dy: imageOf(b.pixelsOf(1)), outputs: filters[0], depthwise: groups > 1 && groups == filters[0] && filters[1] == 1}
	g.dense = dense{product: &product{panels: panels{isa: b.isa}}, floats: b.isa, window: w, in: imageOf(b.In[0].Layout), groups: groups, channels: filters[1]}
	if g.cols, g.span = filters[0]/groups, b.isa.Panel; g.depthwise { // all channels together
		g.groups, g.channels, g.cols, g.span = 1, groups, groups, groups
	}
	b.output(append(tensor.Axes(len(filters))[2:], 1, 0))
	dy := b.In[1].Layout.Shape
	b.Flops = 2 * int64(dy.Len()) * int64(filters[1:].Len())
	width, tasks := b.width(b.productCycles(filters[1:].Len(), filters[0], dy.Len()/dy[1])), g.groups*ceilDiv(g.cols, g.span)

	g.tile = [2]int{evenly(w[high].Out, turnedDepth/w[wide].Out, 1), w[wide].Out}
	if g.blocks, g.parts = dy[0]*w[deep].Out*ceilDiv(w[high].Out, g.tile[0]), 1; width > 1 {
		g.parts = min(ceilDiv(2*width, tasks), g.blocks)
	}
	g.prepareBand(b, width)
	g.run, g.starts = g.runs()
	g.jumps = append(slices.Repeat([]int{g.read.space[high] * w[high].Stride}, g.tile[0]-1), 0)
	g.packed, g.partial = b.reserve(g.tile[0]*g.tile[1]*b.isa.Padded(g.span), width), b.reserve(filters.Len(), g.parts-1)
	b.add(tasks*g.parts, width, g.compute)
	b.addParts(0, g.partial, g.parts, filters.Len())
}

// part returns where one of the parts of a sum goes: the first to an output, and the others to scratch.
func (p pad) part(c *target.Call, output, part int) []float32 {
	if part == 0 {
		return floats(c.Out[output])
	}
	return p.floats(c, part-1)
}

// addParts adds a phase that adds the other parts to an output.
func (b *binder) addParts(output int, partial pad, parts, size int) {
	if isa := b.isa; parts > 1 {
		b.ranges(size, b.width(size*parts/4), func(c *target.Call, first, end, _ int) {
			sum := kernel.Matrix{Data: floats(c.Out[output])[first:]}
			for part := 1; part < parts; part++ {
				isa.Zip(kernel.Add, kernel.Both, sum, sum, kernel.Matrix{Data: partial.part(c, output, part)[first:]}, 1, end-first)
			}
		})
	}
}

func (g *convGrad) compute(c *target.Call, i, slot int) {
	w, isa, across := &g.window, g.isa, ceilDiv(g.cols, g.span)
	tasks := g.groups * across
	part, group, col := i/tasks, i%tasks/across, i%across*g.span
	cols, down, width := min(g.span, g.cols-col), ceilDiv(w[high].Out, g.tile[0]), g.tile[1]
	sums := kernel.Matrix{Data: g.partial.part(c, 0, part)[group*g.cols+col:], Stride: g.outputs}
	rows, step := len(g.starts)*g.run, g.read.space[wide]*w[wide].Stride
	if g.depthwise {
		rows /= g.channels
	}
	fillRows(isa, sums, nil, rows, cols)
	packed := kernel.Matrix{Data: g.packed.floats(c, slot), Stride: isa.Padded(cols)}
	for block := g.blocks * part / g.parts; block < g.blocks*(part+1)/g.parts; block++ {
		n, z, y := block/down/w[deep].Out, block/down%w[deep].Out, block%down*g.tile[0]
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
				isa.Zip(kernel.Mul, kernel.Both, packed, kernel.Matrix{Data: src[start+line*g.jumps[0]:], Stride: step}, dy.From(line*width, 0), width, cols)
				isa.Zip(kernel.Add, kernel.Both, sum, sum, packed, width, cols)
			}
		}
	}
}
