package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// A softmax of at most maxShortSoftmax elements, such as that over the classes of a pixel, would leave vectors
// mostly empty. So shortSoftmaxLines of them are computed together, one in each lane.
const maxShortSoftmax, shortSoftmaxLines = 24, 112

func bindShortSoftmax(b *binder, axis int) {
	in, isa := b.In[0].Layout, b.isa
	order, length := in.Order(), in.Shape[axis]
	in = b.requireLayout(0, false, order)
	b.In[0].Overwrite = true
	// Both are dense, so either the lines are contiguous or neighbouring lines are adjacent.
	g, step := newGrid(order, withUnitAxes(b.output(order), axis), withUnitAxes(in, axis)), in.Strides[axis]
	g.tileRows, g.tileCols = 1, min(g.cols, shortSoftmaxLines)
	width := b.width(g.len() * 2 * length)
	scratch := b.reserve((length+1)*g.tileCols, width)
	b.tiles(g, width, func(c *target.Call, t tile, slot int) {
		dst, src := t.lines(0, c.Out[0]), t.lines(1, c.In[0])
		columns := kernel.Matrix{Data: scratch.floats(c, slot), Stride: t.cols}
		if step == 1 {
			isa.Transpose(columns, src, t.cols, length)
			softmaxOfColumns(isa, columns, columns, columns.From(length, 0).Data, length, t.cols)
			isa.Transpose(dst, columns, length, t.cols)
			return
		}
		dst.Stride, src.Stride = step, step
		softmaxOfColumns(isa, dst, src, columns.Data, length, t.cols)
	})
}

// softmaxOfColumns sets each column of dst to the softmax of src's. It overwrites a row's worth of spare.
func softmaxOfColumns(isa *kernel.ISA, dst, src kernel.Matrix, spare []float32, rows, cols int) {
	each := kernel.Matrix{Data: spare}
	isa.Copy(each, src, 1, cols)
	isa.Zip(kernel.Max, kernel.NoBroadcast, each, each, src, rows, cols)
	isa.Zip(kernel.Sub, kernel.NoBroadcast, dst, src, each, rows, cols)
	isa.Map(&kernel.Func{Op: kernel.Exp}, dst, dst, rows, cols)
	clear(spare[:cols])
	isa.Zip(kernel.Add, kernel.NoBroadcast, each, each, dst, rows, cols)
	isa.Zip(kernel.Div, kernel.NoBroadcast, dst, dst, each, rows, cols)
}
