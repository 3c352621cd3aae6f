package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindNormGrad, "NormGrad")
	register(bindSumOfProducts, "SumOfProducts")
}

// rowBlocks splits rows into blocks that fit the first-level cache. Column sums are accumulated in a
// number of parts that depends only on the shape.
type rowBlocks struct {
	rows, cols, block, parts int
}

func newRowBlocks(rows, cols int) rowBlocks {
	const maxParts, blockFloats = 16, 2 << 10
	block := max(blockFloats/cols, 1)
	return rowBlocks{rows, cols, block, min(max(rows/block/4, 1), maxParts)}
}

func (s rowBlocks) blocks(part int, do func(row, rows int)) {
	for row, end := s.rows*part/s.parts, s.rows*(part+1)/s.parts; row < end; row += s.block {
		do(row, min(s.block, end-row))
	}
}

func (s rowBlocks) matrix(data []float32, row int) kernel.Matrix {
	return kernel.Matrix{Data: data[row*s.cols:], Stride: s.cols}
}

// addRows adds the rows of m to sum, and overwrites m. It adds them pairwise, so that no addition
// waits for the previous one.
func addRows(isa *kernel.ISA, sum []float32, m kernel.Matrix, rows int) {
	for ; rows > 1; rows -= rows / 2 {
		isa.Zip(kernel.Add, kernel.NoBroadcast, m, m, m.From(rows-rows/2, 0), 1, rows/2*m.Stride)
	}
	isa.Zip(kernel.Add, kernel.NoBroadcast, kernel.Matrix{Data: sum}, kernel.Matrix{Data: sum}, m, 1, m.Stride)
}

func bindSumOfProducts(b *binder) {
	for _, input := range []int{0, 2} {
		if b.has(input) {
			l := b.In[input].Layout
			b.requireLayout(input, l.Same(tensor.Ordered(l.Shape, channelsLast(l))), channelsLast(l))
		}
	}
	b.rowMajor(1)
	shape, isa := b.In[0].Layout.Shape, b.isa
	s, width := newRowBlocks(shape.Len()/shape[1], shape[1]), b.width(shape.Len()/2)
	terms, partial := b.reserve(s.block*s.cols, width), b.reserve(s.cols, s.parts-1)
	b.add(s.parts, width, func(c *target.Call, part, slot int) {
		sum, t := partial.part(c, 0, part), s.matrix(terms.floats(c, slot), 0)
		clear(sum)
		s.blocks(part, func(row, rows int) {
			other := t
			if given := optional(c, 2); given != nil {
				other = s.matrix(given, row)
			}
			isa.Zip(kernel.Sub, kernel.NoBroadcast, t, s.matrix(floats(c.In[0]), row), kernel.Matrix{Data: floats(c.In[1])}, rows, s.cols)
			isa.Zip(kernel.Mul, kernel.NoBroadcast, t, t, other, 1, rows*s.cols)
			addRows(isa, sum, t, rows)
		})
	})
	b.addParts(0, partial, s.parts, s.cols)
}

type normGrad struct {
	rowBlocks
	isa                  *kernel.ISA
	centre               bool
	epsilon              float32
	work, gains, offsets scratchArea
}

func bindNormGrad(b *binder) {
	b.rowMajor(0, 1, 2)
	b.In[2].Overwrite = true
	shape, axis := b.Out[0].Shape, op.Axis(b.Node, -1)
	g := &normGrad{rowBlocks: newRowBlocks(shape[:axis].Len(), shape[axis:].Len()), isa: b.isa, centre: b.Node.Attrs.Flag("centre"), epsilon: op.Epsilon(b.Node)}
	width := b.width(2 * shape.Len())
	g.work, g.gains, g.offsets = b.reserve(g.block*(3*g.cols+2), width), b.reserve(g.cols, g.parts-1), b.reserve(g.cols, g.parts-1)
	b.add(g.parts, width, g.compute)
	b.addParts(1, g.gains, g.parts, g.cols)
	b.addParts(2, g.offsets, g.parts, g.cols)
}

// With x normalised to n by a deviation d, and s the result's gradient times the gain,
// x's gradient is (s - mean(s) - n*mean(s*n)) / d.
func (g *normGrad) compute(c *target.Call, part, slot int) {
	isa, cols, work := g.isa, g.cols, g.work.floats(c, slot)
	n, s, t := g.matrix(work, 0), g.matrix(work, g.block), g.matrix(work, 2*g.block)
	mean := kernel.Matrix{Data: work[3*g.block*cols:], Stride: 1}
	deviation, gains, offsets := mean.From(g.block, 0), g.gains.part(c, 1, part), g.offsets.part(c, 2, part)
	clear(gains)
	clear(offsets)
	g.blocks(part, func(row, rows int) {
		product := func(a, b kernel.Matrix) kernel.Matrix {
			isa.Zip(kernel.Mul, kernel.NoBroadcast, t, a, b, 1, rows*cols)
			return t
		}
		centred := func(dst, src kernel.Matrix) kernel.Matrix {
			if !g.centre {
				return src
			}
			isa.Sum(mean, src, rows, cols, 1/float32(cols))
			isa.Zip(kernel.Sub, kernel.BroadcastB, dst, src, mean, rows, cols)
			return dst
		}
		x, dy := centred(n, g.matrix(floats(c.In[0]), row)), g.matrix(floats(c.In[2]), row)
		isa.Sum(deviation, product(x, x), rows, cols, 1/float32(cols))
		isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: 1, Beta: g.epsilon}, deviation, deviation, 1, rows)
		isa.Map(&kernel.Func{Op: kernel.Sqrt}, deviation, deviation, 1, rows)
		for r, d := range deviation.Data[:rows] {
			deviation.Data[r] = 1 / d
		}
		isa.Zip(kernel.Mul, kernel.BroadcastB, n, x, deviation, rows, cols)
		addRows(isa, gains, product(dy, n), rows)
		isa.Copy(t, dy, 1, rows*cols)
		addRows(isa, offsets, t, rows)

		isa.Zip(kernel.Mul, kernel.NoBroadcast, s, dy, kernel.Matrix{Data: floats(c.In[1])}, rows, cols)
		isa.Sum(mean, product(s, n), rows, cols, 1/float32(cols))
		isa.Zip(kernel.Mul, kernel.BroadcastB, n, n, mean, rows, cols)
		isa.Zip(kernel.Sub, kernel.NoBroadcast, s, centred(s, s), n, 1, rows*cols)
		isa.Zip(kernel.Mul, kernel.BroadcastB, g.matrix(floats(c.Out[0]), row), s, deviation, rows, cols)
	})
}
