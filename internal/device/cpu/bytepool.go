package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindByteMaxPool, "ByteMaxPool") }

// bindByteMaxPool takes the channels as quads, and applies one tap at a time to a whole line of the output.
func bindByteMaxPool(b *binder) {
	w, isa, order := windowOf(b), b.isa, channelsLast(b.In[0].Layout)
	b.requireLayout(0, b.In[0].Layout.Same(tensor.Ordered(b.In[0].Layout.Shape, order)), order)
	asQuads := func(l tensor.Layout) image {
		shape := slices.Clone(l.Shape)
		shape[1] /= 4
		return imageOf(tensor.Ordered(shape, order))
	}
	shape, y, x := b.output(order).Shape, w[axisH], w[axisW]
	in, out, quads := asQuads(b.In[0].Layout), asQuads(b.Out[0]), shape[1]/4
	b.ranges(shape[0]*y.Out, b.width(shape.Len()/16*w.taps()), func(c *target.Call, first, end, _ int) {
		for line := first; line < end; line++ {
			n, row := line/y.Out, line%y.Out
			dst := out.pixels(floats(c.Out[0]), n, 0, row, 0)
			clear(dst.Data[:x.Out*quads])
			top, firstRow, endRow := y.Taps(row)
			for tap := firstRow * x.Kernel; tap < endRow*x.Kernel; tap++ {
				left := tap%x.Kernel*x.Dilation - x.Before // the column that the first pixel would read
				from, to := ceilDiv(max(-left, 0), x.Stride), min(ceilDiv(max(x.In-left, 0), x.Stride), x.Out)
				if from < to {
					src := in.pixels(floats(c.In[0]), n, 0, top+tap/x.Kernel*y.Dilation, left+from*x.Stride)
					src.Stride *= x.Stride
					isa.MaxBytes(dst.From(from, 0), src, to-from, quads)
				}
			}
		}
	})
}
