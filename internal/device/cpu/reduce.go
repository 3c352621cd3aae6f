package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindReduce, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum") }

// A summing is the order in which a reduction takes its elements.
type reductionOrder struct {
	combined []int // the reduced axes, outermost first
	rows     bool  // the terms of each result are contiguous, and are summed with vectors
	partSize int   // if not 0, the results are contiguous, and are summed in parts of this many terms
}

// reduction returns a grid of the output and the input, with an element for each result,
// and the number and spacing of the elements that each combines.
func (b *binder) reduction(axes []int) (g *grid, count, step int) {
	in := b.In[0].Layout
	order := in.Order()
	isReduced := func(axis int) bool { return slices.Contains(axes, axis) }
	kept := slices.DeleteFunc(slices.Clone(order), isReduced)
	how, bound := b.Method.(*reductionOrder)
	if !bound {
		how = &reductionOrder{combined: slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return !isReduced(axis) })}
		b.Method = how
	}
	combined := how.combined
	step, even := in.Permute(combined).Step()
	switch inner := innermostAxis(in.Shape, kept); {
	case how.partSize > 0 && (!even || step == 0 || inner >= 0 && in.Strides[inner] != 1):
		in = b.requireLayout(0, false, slices.Concat(combined, kept))
		step, _ = in.Permute(combined).Step()
	case !even || step == 0 || how.rows && step != 1: // copying a broadcast input lets the budget bound the work
		in, step = b.requireLayout(0, false, slices.Concat(kept, combined)), 1
	}
	results := withUnitAxes(in, axes...)
	out := tensor.Ordered(results.Shape, order)
	b.Out[0].Strides = out.Strides
	if len(b.Out[0].Shape) != len(in.Shape) {
		slices.Sort(kept)
		b.Out[0].Strides = tensor.Permute(out.Strides, kept)
	}
	b.markUnread(1)
	count = tensor.Permute(in.Shape, combined).Len()
	if count == 0 {
		results.Strides = make([]int, len(in.Shape))
	}
	return newGrid(order, out, results), count, step
}

func bindReduce(b *binder) {
	name, t, isa := b.Node.Op, b.Node.Inputs[0].Type, b.isa
	bound := b.Method != nil
	g, count, step := b.reduction(op.ReducedAxes(b.Node))
	sums, scale := t == tensor.Float32 && count > 0 && (name == "ReduceSum" || name == "ReduceMean"), float32(1)
	if name == "ReduceMean" {
		scale /= float32(count)
	}
	extreme, findsExtreme := map[string]kernel.BinaryOp{"ReduceMax": kernel.Max, "ReduceMin": kernel.Min}[name]
	findsExtreme = findsExtreme && t == tensor.Float32 && count > 0
	how := b.Method.(*reductionOrder)
	if !bound && findsExtreme { // the order decides only between the two zeros
		how.rows = step == 1
	}
	if !bound && sums {
		const maxParts, minRows, fewResults = 32, 128, 16 << 10
		how.rows = step == 1
		if !how.rows && g.colStep[1] == 1 {
			how.partSize = ceilDiv(count, max(min(maxParts, count/minRows, fewResults/g.len()), 1))
		}
	}
	switch {
	case findsExtreme && how.rows:
		b.tiles(g.tileByLines(count), b.width(g.len()*count/4), func(c *target.Call, t tile, _ int) {
			isa.Extreme(extreme, t.lines(0, c.Out[0]), t.lines(1, c.In[0]), t.cols, count)
		})
	case findsExtreme && g.colStep[0] == 1 && g.colStep[1] == 1:
		g.tileRows, g.tileCols = 1, min(g.cols, formulaTile)
		b.tiles(g, b.width(g.len()*count/4), func(c *target.Call, t tile, _ int) {
			found, rows := kernel.Matrix{Data: floats(c.Out[0])[t.offset(0):]}, kernel.Matrix{Data: floats(c.In[0])[t.offset(1):], Stride: step}
			isa.Copy(found, rows, 1, t.cols)
			isa.Zip(extreme, kernel.NoBroadcast, found, found, rows, count, t.cols)
		})
	case how.rows:
		b.tiles(g.tileByLines(count), b.width(g.len()*count/4), func(c *target.Call, t tile, _ int) {
			isa.Sum(t.lines(0, c.Out[0]), t.lines(1, c.In[0]), t.cols, count, scale)
		})
	case how.partSize > 0:
		b.sumColumns(g, count, step, how.partSize, scale)
	default:
		combine, size := numerics[t].reduce(name), t.Size()
		b.tiles(g.tileByLines(count), b.width(2*g.len()*count), func(c *target.Call, t tile, _ int) {
			for range t.cols {
				combine(c.Out[0][t.offset(0)*size:], strided{c.In[0][t.offset(1)*size:], step}, count)
				t.col++
			}
		})
	}
}

// sumColumns adds up rows of contiguous results. A long sum with few results is split into parts,
// which run in parallel and also reduce rounding error.
func (b *binder) sumColumns(g *grid, count, step, partSize int, scale float32) {
	results, isa := g.len(), b.isa
	parts, lines, across := ceilDiv(count, partSize), results/g.cols, ceilDiv(g.cols, formulaTile)
	partials := b.reserve(results, parts-1)
	b.ranges(lines*parts*across, b.width(results*count/4), func(c *target.Call, first, end, _ int) {
		for i := first; i < end; i++ {
			line, p := i/across/parts, i/across%parts
			t := tile{grid: g, plane: line / g.rows, row: line % g.rows, col: i % across * formulaTile}
			sum := kernel.Matrix{Data: partials.part(c, 0, p)[t.offset(0):][:min(formulaTile, g.cols-t.col)]}
			clear(sum.Data)
			rows := kernel.Matrix{Data: floats(c.In[0])[t.offset(1)+p*partSize*step:], Stride: step}
			isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, rows, min(partSize, count-p*partSize), len(sum.Data))
		}
	})
	b.addParts(0, partials, parts, results)
	b.serial(func(c *target.Call) {
		sum := kernel.Matrix{Data: floats(c.Out[0])}
		isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: scale}, sum, sum, 1, results)
	})
}

func (k typed[T]) reduce(name string) func(dst []byte, src strided, n int) {
	lowest, highest := k.limits()
	switch {
	case name == "ReduceMax":
		return folding[T](lowest, func(a, b T) T { return max(a, b) }, false)
	case name == "ReduceMin":
		return folding[T](highest, func(a, b T) T { return min(a, b) }, false)
	case name == "ReduceProd":
		return folding[T](T(1), func(a, b T) T { return a * b }, false)
	case k.isFloat():
		return folding[T](0, func(a, b float64) float64 { return a + b }, name == "ReduceMean")
	}
	return folding[T](0, func(a, b int64) int64 { return a + b }, name == "ReduceMean")
}

func folding[T, Sum tensor.Number](start Sum, f func(a, b Sum) Sum, mean bool) func([]byte, strided, int) {
	return func(dst []byte, src strided, n int) {
		sum, in := start, tensor.As[T](src.data)
		for i := range n {
			sum = f(sum, Sum(in[i*src.step]))
		}
		if mean && (n > 0 || (typed[Sum]{}).isFloat()) {
			sum /= Sum(n)
		}
		tensor.As[T](dst)[0] = T(sum)
	}
}

func (k typed[T]) limits() (lowest, highest T) {
	if k.isFloat() {
		return T(math.Inf(-1)), T(math.Inf(1))
	}
	for highest = 1; 2*highest+1 > highest; {
		highest = 2*highest + 1
	}
	return highest + 1, highest
}
