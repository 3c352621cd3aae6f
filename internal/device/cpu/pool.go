package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindPool, "AveragePool", "MaxPool") }

func bindPool(b *binder) {
	if !b.isFloat32() {
		return
	}
	n, w, reduction := b.Node, windowOf(b), kernel.Mean
	if n.Op == "MaxPool" {
		reduction = kernel.Largest
	}
	if len(n.Outputs) == 1 && suitsSeparablePool(&w, len(n.Inputs[0].Shape)-2) {
		bindSeparablePool(b, w, reduction)
		return
	}
	if len(n.Outputs) == 1 {
		bindDepthwise(b, w, reduction)
		return
	}
	b.rowMajor(0)
	p := &genericPool{w, n.Attrs.Flag("storage_order")}
	count := b.Out[0].Shape.Len()
	b.ranges(count, b.width(count*(30+min(w.taps(), maxTaps))), p.compute)
}

// A genericPool handles what the vector kernels do not: returning the index of each maximum.
type genericPool struct {
	window
	columnMajor bool
}

func (p *genericPool) compute(c *target.Call, first, end, _ int) {
	z, y, x := p.window[axisD], p.window[axisH], p.window[axisW]
	size := z.In * y.In * x.In
	for i := first; i < end; i++ {
		plane, oz, oy, ox := i/x.Out/y.Out/z.Out, i/x.Out/y.Out%z.Out, i/x.Out%y.Out, i%x.Out
		top, at := p.scan(floats(c.In[0])[plane*size:], oz, oy, ox)
		floats(c.Out[0])[i] = top
		if p.columnMajor && at > 0 {
			at = (at%x.In*y.In+at/x.In%y.In)*z.In + at/x.In/y.In
		}
		tensor.As[int64](c.Out[1])[i] = int64(plane*size + at)
	}
}

// scan returns the largest element of one window, and that element's index.
func (p *genericPool) scan(in []float32, oz, oy, ox int) (top float32, at int) {
	z, y, x := &p.window[axisD], &p.window[axisH], &p.window[axisW]
	front, z0, z1 := z.Taps(oz)
	upper, y0, y1 := y.Taps(oy)
	left, x0, x1 := x.Taps(ox)
	top, at = float32(math.Inf(-1)), -1
	for kz := z0; kz < z1; kz++ {
		for ky := y0; ky < y1; ky++ {
			for kx := x0; kx < x1; kx++ {
				i := ((front+kz*z.Dilation)*y.In+upper+ky*y.Dilation)*x.In + left + kx*x.Dilation
				if in[i] > top || in[i] == top && at < 0 {
					top, at = in[i], i
				}
			}
		}
	}
	return top, at
}
