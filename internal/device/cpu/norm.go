package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindSoftmax, "Softmax")
	register(bindNorm, "LayerNormalization", "RMSNormalization")
}

// lineGrid makes axes [from, to) one contiguous line in the input and the output,
// and returns a grid with an element for each line.
func (b *binder) lineGrid(from, to int) (g *grid, length int) {
	in := b.In[0].Layout
	line := tensor.Axes(to)[from:]
	order := append(slices.DeleteFunc(in.Order(), func(axis int) bool { return axis >= from && axis < to }), line...)
	in = b.requireLayout(0, in.Sub(from, to).IsRowMajor(), order)
	b.In[0].Overwrite = true
	length = in.Shape[from:to].Len()
	return newGrid(order, withUnitAxes(b.output(order), line...), withUnitAxes(in, line...)).tileByLines(length), length
}

func bindSoftmax(b *binder) {
	if !b.isFloat32() {
		return
	}
	axis, isa := op.Axis(b.Node, -1), b.isa
	if b.In[0].Layout.Shape[axis] <= maxShortSoftmax {
		bindShortSoftmax(b, axis)
		return
	}
	g, length := b.lineGrid(axis, axis+1)
	b.tiles(g, b.width(g.len()*(2*length+60)), func(c *target.Call, t tile, _ int) {
		isa.Softmax(t.lines(0, c.Out[0]), t.lines(1, c.In[0]), t.cols, length)
	})
}

func bindNorm(b *binder) {
	if !b.isFloat32() {
		return
	}
	n, isa := b.Node, b.isa
	g, length := b.lineGrid(op.Axis(n, -1), len(n.Inputs[0].Shape))
	b.rowMajor(1, 2)
	centre, epsilon := n.Op == "LayerNormalization", op.Epsilon(n)
	b.tiles(g, b.width(g.len()*(length+60)), func(c *target.Call, t tile, _ int) {
		norm := kernel.Norm{Centre: centre, Epsilon: epsilon, Gain: floats(c.In[1]), Offset: optional(c, 2)}
		isa.Normalize(&norm, t.lines(0, c.Out[0]), t.lines(1, c.In[0]), t.cols, length)
	})
}
