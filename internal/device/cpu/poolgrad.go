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
	if b.In[0].Unread = !g.largest; g.largest {
		g.x, g.y = imageOf(b.pixelsOf(0)), imageOf(b.pixelsOf(2))
	}
	b.add(shape[0]*ceilDiv(g.channels, poolChannels), b.width(2*shape.Len()), g.compute)
}

func (g *poolGrad) compute(c *target.Call, i, _ int) {
	across, w := ceilDiv(g.channels, poolChannels), &g.window
	n, first := i/across, i%across*poolChannels
	cols, dx := min(poolChannels, g.channels-first), floats(c.Out[0])[n*g.dx.batch+first:]
	fillRows(g.isa, kernel.Matrix{Data: dx, Stride: g.channels}, nil, g.pixels, cols)
	var share [poolChannels]float32
	var winner [poolChannels]int
	for o := range w[deep].Out * w[high].Out * w[wide].Out {
		oz, oy, ox := o/w[wide].Out/w[high].Out, o/w[wide].Out%w[high].Out, o%w[wide].Out
		dy := floats(c.In[1])[g.dy.offset(n, oz, oy, ox)+first:][:cols]
		if !g.largest {
			count := counted(w[deep], oz, g.countsPadding) * counted(w[high], oy, g.countsPadding) * counted(w[wide], ox, g.countsPadding)
			g.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: 1 / float32(count)}, kernel.Matrix{Data: share[:]}, kernel.Matrix{Data: dy}, 1, cols)
			w.backwards(oz, oy, ox, func(z, y, x int) {
				sum := kernel.Matrix{Data: dx[g.dx.offset(0, z, y, x):]}
				g.isa.Zip(kernel.Add, kernel.Both, sum, sum, kernel.Matrix{Data: share[:]}, 1, cols)
			})
			continue
		}
		tops, at := tensor.As[uint32](c.In[2])[g.y.offset(n, oz, oy, ox)+first:][:cols], winner[:cols]
		for k := range at {
			at[k] = -1
		}
		w.backwards(oz, oy, ox, func(z, y, x int) { // so that the first of equal ones wins
			markEqual(at, tensor.As[uint32](c.In[0])[g.x.offset(n, z, y, x)+first:], tops, g.dx.offset(0, z, y, x))
		})
		for k, offset := range at {
			if offset >= 0 {
				dx[offset+k] += dy[k]
			}
		}
	}
}

// markEqual compares bits, which compiles to no branch that could be mispredicted.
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
	front, z0, z1 := w[deep].Taps(oz)
	upper, y0, y1 := w[high].Taps(oy)
	left, x0, x1 := w[wide].Taps(ox)
	for z := z1 - 1; z >= z0; z-- {
		for y := y1 - 1; y >= y0; y-- {
			for x := x1 - 1; x >= x0; x-- {
				visit(front+z*w[deep].Dilation, upper+y*w[high].Dilation, left+x*w[wide].Dilation)
			}
		}
	}
}
