package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindCumulative, "CumSum", "CumProd") }

func (typed[T]) cumulative(dst, src []byte, first, step, n int, product, exclusive bool) {
	out, in, total := tensor.As[T](dst), tensor.As[T](src), T(0)
	if product {
		total = 1
	}
	for at := first; n > 0; n, at = n-1, at+step {
		before := total
		total += in[at]
		if product {
			total = before * in[at]
		}
		out[at] = total
		if exclusive {
			out[at] = before
		}
	}
}

func bindCumulative(b *binder) {
	n, out, axis := b.Node, b.Out[0], op.RunningAxis(b.Node)
	b.rowMajor(0)
	b.markUnread(1)
	b.In[0].Overwrite = true
	k, lines, length, first, step := numerics[n.Inputs[0].Type], withUnitAxes(out, axis), out.Shape[axis], 0, out.Strides[axis]
	if n.Attrs.Flag("reverse") {
		first, step = (length-1)*step, -step
	}
	product, exclusive := n.Op == "CumProd", n.Attrs.Flag("exclusive")
	b.ranges(lines.Shape.Len(), b.width(2*out.Shape.Len()), func(c *target.Call, from, to, _ int) {
		for line := from; line < to; line++ {
			k.cumulative(c.Out[0], c.In[0], lines.Offset(line)+first, step, length, product, exclusive)
		}
	})
}
