package cpu

import (
	"math"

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

	order := b.In[0].Layout.Order()
	in, out := b.requireLayout(0, false, order), b.output(order)
	inner, isa := in.Strides[axis], b.isa
	scratch := b.reserve(min(inner, tileElements), b.threads)
	b.ranges(out.Shape.Len()/inner, b.width(out.Shape.Len()*f.taps), func(c *target.Call, first, end, slot int) {
		starts, weights := f.starts.ints(c, 0), f.weights.floats(c, 0)
		dst, src := floats(c.Out[0]), floats(c.In[0])
		plane, o := first/f.outputs, first%f.outputs
		for line := first; line < end; line++ {
			out := dst[line*inner:][:inner]
			if starts[o] < 0 {
				sized[float32]{}.fill(tensor.Raw(out), tensor.Raw([]float32{f.outside}))
			} else {
				blend(isa, out, src[(plane*f.inputs+starts[o]-f.SkipIn)*inner:], weights[o*f.taps:][:f.taps], scratch.floats(c, slot))
			}
			o++
			if o == f.outputs {
				plane, o = plane+1, 0
			}
		}
	})
}

// blend sets out to the weighted sum of consecutive rows of its length.
func blend(isa *kernel.ISA, out, rows, weights, scratch []float32) {
	n := len(out)
	if n < 4*isa.Lanes {
		for i := range out {
			sum := float32(weights[0] * rows[i]) // the conversion prevents fusion, so this rounds like the vector path
			for k := 1; k < len(weights); k++ {
				sum += float32(weights[k] * rows[k*n+i])
			}
			out[i] = sum
		}
		return
	}
	for at := 0; at < n; at += len(scratch) {
		sum, term, cols := kernel.Matrix{Data: out[at:]}, kernel.Matrix{Data: scratch}, min(len(scratch), n-at)
		isa.Zip(kernel.Mul, kernel.BroadcastB, sum, kernel.Matrix{Data: rows[at:]}, kernel.Matrix{Data: weights}, 1, cols)
		for k := 1; k < len(weights); k++ {
			isa.Zip(kernel.Mul, kernel.BroadcastB, term, kernel.Matrix{Data: rows[k*n+at:]}, kernel.Matrix{Data: weights[k:]}, 1, cols)
			isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, term, 1, cols)
		}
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
		starts[o] = min(max(lowest, 0), f.In-f.taps)
		clear(weights)
		var total float32
		for at := lowest; at < lowest+2*f.half; at++ {
			if edge := min(max(at, 0), f.In-1); edge == at || !f.excludes {
				w := float32(f.weight(math.Abs(float64(at)-x) * f.distanceScale))
				weights[edge-starts[o]] += w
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
