package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindInterpolate, "Interpolate") }

// A filter resizes one axis. Each output is a weighted sum of taps consecutive inputs.
type filter struct {
	op.AxisResize
	cubic, excludes bool
	a               float64 // the cubic's coefficient
	distanceScale   float64
	half, taps      int
	inputs, outputs int // the node's sizes along the axis
	isa             *kernel.ISA
	inner           int // the distance between neighbours along the axis
	outside         float32
	starts, weights scratchArea
}

func bindInterpolate(b *binder) {
	if !b.isFloat32() {
		return
	}
	n, axis := b.Node, b.Node.Attrs.Int("axis", 0)
	f := &filter{
		AxisResize: op.AxisResizes(n)[axis], cubic: n.Attrs.Text("mode", "") == "cubic", excludes: n.Attrs.Flag("exclude_outside"),
		a: float64(n.Attrs.Float("cubic_coeff_a", -0.75)), outside: n.Attrs.Float("extrapolation_value", 0),
		inputs: n.Inputs[0].Shape[axis], outputs: n.Outputs[0].Shape[axis],
	}
	f.half, f.distanceScale = f.Filter(n)
	f.taps = min(2*f.half, f.In)
	f.starts, f.weights = b.reserve(2*f.outputs, 1), b.reserve(f.outputs*f.taps, 1)
	b.serial(f.tabulate)

	order, shape := b.In[0].Layout.Order(), b.Out[0].Shape
	if n.Attrs.Flag("row_major") && shape[axis+1:].Len() >= b.isa.Lanes { // shorter rows would not fill a vector
		order = tensor.Axes(len(shape))
	}
	in, out := b.requireLayout(0, false, order), b.output(order)
	f.isa, f.inner = b.isa, in.Strides[axis]
	b.ranges(out.Shape.Len()/f.inner, b.width(out.Shape.Len()*f.taps/min(f.inner, 4)), f.resize)
}

// resize computes the rows [line, end) of the output, each of which is inner floats.
func (f *filter) resize(c *target.Call, line, end, _ int) {
	starts, weights := f.starts.ints(c, 0), f.weights.floats(c, 0)
	b := kernel.Blend{Taps: f.taps, Cols: f.inner}
	for line < end {
		plane, o := line/f.outputs, line%f.outputs
		b.Dst, b.Src = floats(c.Out[0])[line*f.inner:], floats(c.In[0])[plane*f.inputs*f.inner:]
		b.Starts, b.Weights = starts[o:][:min(f.outputs-o, end-line, max(8*tileElements/f.inner, 1))], weights[o*f.taps:]
		if f.Mode == "tf_crop_and_resize" { // only this mode has outputs that lie outside the input
			if inside := slices.Index(b.Starts, -1); inside >= 0 {
				b.Starts = b.Starts[:inside]
				fill(b.Dst[inside*f.inner:][:f.inner], f.outside)
				line++
			}
		}
		f.isa.BlendRows(&b)
		line += len(b.Starts)
	}
}

func (f *filter) tabulate(c *target.Call) {
	starts := f.starts.ints(c, 0)
	for o := range f.outputs {
		x, inside := f.Source(f.SkipOut + o)
		if !inside {
			starts[o] = -1
			continue
		}
		lowest, weights := int(math.Floor(x))-f.half+1, f.weights.floats(c, 0)[o*f.taps:][:f.taps]
		start := min(max(lowest, 0), f.In-f.taps)
		starts[o] = (start - f.SkipIn) * f.inner
		clear(weights)
		var total float32
		for at := lowest; at < lowest+2*f.half; at++ {
			if edge := min(max(at, 0), f.In-1); edge == at || !f.excludes {
				w := float32(f.weight(math.Abs(float64(at)-x) * f.distanceScale))
				weights[edge-start] += w
				total += w
			}
		}
		for k := range weights {
			weights[k] /= total
		}
	}
}

func (f *filter) weight(d float64) float64 {
	switch {
	case !f.cubic:
		return max(1-d, 0)
	case d <= 1:
		return ((f.a+2)*d-f.a-3)*d*d + 1
	case d < 2:
		return f.a * (((d-5)*d+8)*d - 4)
	}
	return 0
}
