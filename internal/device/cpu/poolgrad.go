package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindPoolGrad, "PoolGrad") }

// poolChannels is how many channels of one image a task owns.
const poolChannels = 64

type poolGrad struct {
	isa *kernel.ISA
	window
	x, dy, y, dx           image
	channels, pixels       int
	largest, countsPadding bool
}

func bindPoolGrad(b *binder) {
	shape := b.Out[0].Shape
	g := &poolGrad{
		isa: b.isa, window: windowOf(b), dy: imageOf(b.pixelsOf(1)), dx: imageOf(b.output(channelsLast(b.Out[0]))),
		channels: shape[1], pixels: shape[2:].Len(), largest: b.has(2), countsPadding: b.Node.Attrs.Flag("count_include_pad"),
	}
	b.In[0].Unread = !g.largest
	if g.largest {
		g.x, g.y = imageOf(b.pixelsOf(0)), imageOf(b.pixelsOf(2))
	}
	b.add(shape[0]*ceilDiv(g.channels, poolChannels), b.width(2*shape.Len()), g.compute)
}

func (g *poolGrad) compute(c *target.Call, i, _ int) {
	across, w := ceilDiv(g.channels, poolChannels), &g.window
	n, first := i/across, i%across*poolChannels
	cols, dx := min(poolChannels, g.channels-first), floats(c.Out[0])[n*g.dx.batch+first:]
	fillRows(g.isa, kernel.Matrix{Data: dx, Stride: g.channels}, nil, g.pixels, cols)
	var meanGrad [poolChannels]float32
	var argmax [poolChannels]int
	for o := range w[axisD].Out * w[axisH].Out * w[axisW].Out {
		oz, oy, ox := o/w[axisW].Out/w[axisH].Out, o/w[axisW].Out%w[axisH].Out, o%w[axisW].Out
		dy := floats(c.In[1])[g.dy.offset(n, oz, oy, ox)+first:][:cols]
		if !g.largest {
			count := averageDivisor(w[axisD], oz, g.countsPadding) * averageDivisor(w[axisH], oy, g.countsPadding) * averageDivisor(w[axisW], ox, g.countsPadding)
			g.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: 1 / float32(count)}, kernel.Matrix{Data: meanGrad[:]}, kernel.Matrix{Data: dy}, 1, cols)
			w.backwards(oz, oy, ox, func(z, y, x int) {
				sum := kernel.Matrix{Data: dx[g.dx.offset(0, z, y, x):]}
				g.isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, kernel.Matrix{Data: meanGrad[:]}, 1, cols)
			})
			continue
		}
		tops, at := tensor.As[uint32](c.In[2])[g.y.offset(n, oz, oy, ox)+first:][:cols], argmax[:cols]
		for k := range at {
			at[k] = -1
		}
		w.backwards(oz, oy, ox, func(z, y, x int) { // backwards, so that the first of equal maxima wins
			markEqual(at, tensor.As[uint32](c.In[0])[g.x.offset(n, z, y, x)+first:], tops, g.dx.offset(0, z, y, x))
		})
		for k, offset := range at {
			if offset >= 0 {
				dx[offset+k] += dy[k]
			}
		}
	}
}

// markEqual sets marks[k] to mark wherever a[k] equals b[k]. It compares bits and not floats, so that
// it compiles without a branch that could be mispredicted.
func markEqual(marks []int, a, b []uint32, mark int) {
	a, b = a[:len(marks)], b[:len(marks)]
	for k, old := range marks {
		if a[k] == b[k] {
			old = mark
		}
		marks[k] = old
	}
}

// backwards visits the inputs of one output's window, from the last to the first.
func (w *window) backwards(oz, oy, ox int, visit func(z, y, x int)) {
	front, z0, z1 := w[axisD].Taps(oz)
	upper, y0, y1 := w[axisH].Taps(oy)
	left, x0, x1 := w[axisW].Taps(ox)
	for z := z1 - 1; z >= z0; z-- {
		for y := y1 - 1; y >= y0; y-- {
			for x := x1 - 1; x >= x0; x-- {
				visit(front+z*w[axisD].Dilation, upper+y*w[axisH].Dilation, left+x*w[axisW].Dilation)
			}
		}
	}
}
