package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindRotate, "Rotate") }

func bindRotate(b *binder) {
	if !b.isFloat32() {
		return
	}
	in := b.requireLayout(0, b.In[0].Layout.Contiguous(2), tensor.Axes(3))
	b.rowMajor(1, 2)
	b.In[0].Overwrite = true
	isa, rows, heads, size := b.isa, in.Shape[0], in.Shape[1], in.Shape[2]
	half, onFirst, onSecond := size/2, kernel.Sub, kernel.Add
	if b.Node.Attrs.Flag("backwards") {
		onFirst, onSecond = onSecond, onFirst
	}
	width := b.width(in.Shape.Len())
	crossed := b.reserve(heads*size, width)
	b.ranges(rows, width, func(c *target.Call, first, end, slot int) {
		bySine := kernel.Matrix{Data: crossed.floats(c, slot), Stride: size}
		for row := first; row < end; row++ {
			x := kernel.Matrix{Data: floats(c.In[0])[row*in.Strides[0]:], Stride: in.Strides[1]}
			y := kernel.Matrix{Data: floats(c.Out[0])[row*heads*size:], Stride: size}
			cos, sin := kernel.Matrix{Data: floats(c.In[1])[row*half:]}, kernel.Matrix{Data: floats(c.In[2])[row*half:]}
			for _, from := range [2]int{0, half} {
				isa.Zip(kernel.Mul, kernel.NoBroadcast, bySine.From(0, from), x.From(0, from), sin, heads, half)
				isa.Zip(kernel.Mul, kernel.NoBroadcast, y.From(0, from), x.From(0, from), cos, heads, half)
			}
			isa.Zip(onFirst, kernel.NoBroadcast, y, y, bySine.From(0, half), heads, half)
			isa.Zip(onSecond, kernel.NoBroadcast, y.From(0, half), y.From(0, half), bySine, heads, half)
		}
	})
}
