package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindScatterRows, "ScatterRows")
	register(bindScatterElements, "ScatterElements")
	register(bindScatterND, "ScatterND")
	register(bindDrop, "Drop")
}

// bindScatterRows gives each thread its own range of the result's rows, so that the order of summation
// is fixed.
func bindScatterRows(b *binder) {
	b.rowMajor(0)
	x, isa, rows, cols, count := b.indices(), b.isa, b.Out[0].Shape[0], b.Out[0].Shape[1], b.In[0].Layout.Shape[0]
	width := b.width((rows + count) * cols / 4)
	b.add(width, width, func(c *target.Call, part, _ int) {
		first, end, out, in := rows*part/width, rows*(part+1)/width, floats(c.Out[0]), floats(c.In[0])
		clear(out[first*cols : end*cols])
		for i := range count {
			switch at := x.at(c, i, rows); {
			case at < first || at >= end:
			case cols == 1:
				out[at] += in[i]
			default:
				sum := kernel.Matrix{Data: out[at*cols:]}
				isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, kernel.Matrix{Data: in[i*cols:]}, 1, cols)
			}
		}
	})
}

// mix is the output function of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func bindDrop(b *binder) {
	if !b.isFloat32() {
		return
	}
	const golden = 0x9e3779b97f4a7c15
	b.rowMajor(0)
	b.In[0].Overwrite = true
	ratio, salt, count := b.Node.Attrs.Float("ratio", 0), uint64(b.Node.Attrs.Int("seed", 0)), b.Out[0].Shape.Len()
	threshold, factors := uint64(math.Ldexp(float64(ratio), 32)), [2]float32{1 / (1 - ratio), 0}
	b.ranges(count, b.width(4*count), func(c *target.Call, first, end, _ int) {
		key := mix(mix(firstOf[uint64](c.In[1])+golden) + salt*golden)
		out := floats(c.Out[0])[first:end]
		for i, x := range floats(c.In[0])[first:end] {
			out[i] = x * factors[(mix(key+uint64(first+i)*golden)>>32-threshold)>>63]
		}
	})
}

// scatter copies input 0 to the output, unless they share memory, and then writes each run of updates
// at the position that place returns. A negative position means that place has failed the call.
func (b *binder) scatter(run int, place func(c *target.Call, i int) int) {
	b.rowMajor(0, 2)
	b.In[0].Overwrite = true
	t, updates := b.Node.Inputs[0].Type, b.In[2].Layout.Shape.Len()
	var combine loop
	if name := op.Combining(b.Node); name != "" {
		combine = numerics[t].binary(name, false)
	}
	b.serial(func(c *target.Call) {
		if &c.Out[0][0] != &c.In[0][0] {
			copy(c.Out[0], c.In[0])
		}
		for i, size := 0, run*t.Size(); i*run < updates; i++ {
			at := place(c, i)
			if at < 0 {
				return
			}
			if dst, src := c.Out[0][at*size:][:size], c.In[2][i*size:]; combine == nil {
				copy(dst, src)
			} else {
				_ = combine(dst, [3]strided{{dst, 1}, {src, 1}}) // only division can fail
			}
		}
	})
}

func bindScatterElements(b *binder) {
	out, axis, x := b.Out[0], op.Axis(b.Node, 0), b.indices()
	others := tensor.Layout{Shape: b.In[1].Layout.Shape, Strides: slices.Clone(out.Strides)}
	others.Strides[axis] = 0
	b.scatter(1, func(c *target.Call, i int) int {
		at := x.at(c, i, out.Shape[axis])
		if at < 0 {
			return at
		}
		return others.Offset(i) + at*out.Strides[axis]
	})
}

func bindScatterND(b *binder) {
	shape, tuples, x := b.Out[0].Shape, b.In[1].Layout.Shape, b.indices()
	named := shape[:tuples[len(tuples)-1]]
	b.scatter(shape[len(named):].Len(), func(c *target.Call, i int) int { return x.tuple(c, i, 0, named) })
}
