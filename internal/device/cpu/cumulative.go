package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindCumulative, "CumSum", "CumProd") }

// maxAdjacentLines is how many lines that lie side by side in memory advance together, so that each
// cache line is read once and their additions overlap.
const maxAdjacentLines = 256

func (typed[T]) cumulative(dst, src []byte, first, step, n, lines int, product, exclusive bool) {
	var buffer [maxAdjacentLines]T
	out, in, totals := tensor.As[T](dst), tensor.As[T](src), buffer[:lines]
	for i := 0; product && i < lines; i++ {
		totals[i] = 1
	}
	if !product && !exclusive {
		runningSums(out, in, totals, first, step, n)
		return
	}
	for at := first; n > 0; n, at = n-1, at+step {
		to, from := out[at:][:len(totals)], in[at:][:len(totals)]
		for i, x := range from {
			before := totals[i]
			totals[i] = before + x
			if product {
				totals[i] = before * x
			}
			to[i] = totals[i]
			if exclusive {
				to[i] = before
			}
		}
	}
}

// runningSums advances inclusive sums by n steps. It keeps four totals at a time in registers, for as many
// steps as leave the neighbouring lines in the first-level cache.
func runningSums[T tensor.Number](out, in, totals []T, first, step, n int) {
	block := max(1024/max(step, -step, 1), 4)
	for ; n > 0; n, first = n-block, first+block*step {
		steps, line := min(n, block), 0
		for ; line+4 <= len(totals); line += 4 {
			advanceFourSums(out, in, (*[4]T)(totals[line:]), first+line, step, steps)
		}
		for ; line < len(totals); line++ {
			total := totals[line]
			for i, at := 0, first+line; i < steps; i, at = i+1, at+step {
				total += in[at]
				out[at] = total
			}
			totals[line] = total
		}
	}
}

func advanceFourSums[T tensor.Number](out, in []T, totals *[4]T, at, step, n int) {
	a, b, c, d := totals[0], totals[1], totals[2], totals[3]
	for ; n > 0; n, at = n-1, at+step {
		from, to := in[at:at+4:at+4], out[at:at+4:at+4]
		a, b, c, d = a+from[0], b+from[1], c+from[2], d+from[3]
		to[0], to[1], to[2], to[3] = a, b, c, d
	}
	*totals = [4]T{a, b, c, d}
}

// cumulativeLine is cumulative for one line, whose total can stay in a register.
func (typed[T]) cumulativeLine(dst, src []byte, first, step, n int, product, exclusive bool) {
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
	adjacent := max(out.Shape[axis+1:].Len(), 1)
	parts := ceilDiv(adjacent, maxAdjacentLines)
	b.ranges(lines.Shape.Len()/adjacent*parts, b.width(2*out.Shape.Len()), func(c *target.Call, from, to, _ int) {
		for i := from; i < to; i++ {
			col := i % parts * maxAdjacentLines
			at := i/parts*length*adjacent + col + first
			if adjacent == 1 {
				k.cumulativeLine(c.Out[0], c.In[0], at, step, length, product, exclusive)
			} else {
				k.cumulative(c.Out[0], c.In[0], at, step, length, min(maxAdjacentLines, adjacent-col), product, exclusive)
			}
		}
	})
}
