package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindUpdate, "Update")
	register(func(b *binder) {
		b.serial(func(c *target.Call) {
			if loss := float64(floats(c.In[0])[0]); math.IsNaN(loss) || math.IsInf(loss, 0) {
				fail(c, op.NotFinite(float32(loss)))
			}
		})
	}, "Finite")
}

// An update changes a parameter and its state in place, a piece at a time.
type update struct {
	op.Method
	isa  *kernel.ISA
	work scratchArea
	// offset is where the part of the parameter that it changes starts. Its gradient and state cover only that part.
	offset int
}

func bindUpdate(b *binder) {
	offset, size := op.UpdatedRange(b.Node)
	for i, in := range b.In {
		if (i == op.UpdateParameter || i >= op.UpdateState) && !in.Layout.IsRowMajor() {
			b.reject("a parameter must be row-major, not a view in another order")
		}
	}
	b.rowMajor(op.UpdateGradient, op.UpdateRows)
	width := b.width(size)
	u := &update{graph.Get(b.Node.Attrs, "rule", op.Method{}), b.isa, b.reserve(3*formulaTile, width), offset}
	if b.has(op.UpdateRows) {
		u.bindSparse(b, size, width)
		return
	}
	b.ranges(ceilDiv(size, formulaTile), width, func(c *target.Call, first, end, slot int) {
		for at := first * formulaTile; at < min(end*formulaTile, size); at += formulaTile {
			u.apply(c, slot, at, floats(c.In[op.UpdateGradient])[at:min(at+formulaTile, size)])
		}
	})
}

// bindSparse applies a gradient that is given for some rows only, without ever building the dense
// gradient. It skips the other rows, unless optimizer state or weight decay changes them too.
func (u *update) bindSparse(b *binder, size, width int) {
	count, cols := b.In[op.UpdateGradient].Layout.Shape[0], b.In[op.UpdateGradient].Layout.Shape[1]
	rows, indexType := size/cols, b.Node.Inputs[op.UpdateRows].Type
	sorted := b.reserve(4*count, 1)
	entries := func(c *target.Call) [][2]int64 { return tensor.As[[2]int64](sorted.bytes(c, 0))[:count] } // row and position
	order := func(a, b [2]int64) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[1], b[1])) }
	b.serial(func(c *target.Call) {
		all := entries(c)
		for i := range all {
			tensor.Convert(tensor.Int64, tensor.Raw(all[i][:1]), indexType, c.In[op.UpdateRows][i*indexType.Size():][:indexType.Size()])
			all[i] = [2]int64{(all[i][0] + int64(rows)) % int64(rows), int64(i)} // the forward pass has checked them
		}
		slices.SortFunc(all, order)
	})
	b.ranges(rows, width, func(c *target.Call, first, end, slot int) {
		numbers := floats(c.In[op.UpdateNumbers])
		idle := u.States() == 0 && numbers[op.DecayFactor] == 1 && numbers[op.Penalty] == 0
		start, _ := slices.BinarySearchFunc(entries(c), [2]int64{int64(first), 0}, order)
		for row, rest := first, entries(c)[start:]; row < end; row++ {
			matches := 0
			for matches < len(rest) && rest[matches][0] == int64(row) {
				matches++
			}
			for col := 0; col < cols && (matches > 0 || !idle); col += formulaTile {
				sum := kernel.Matrix{Data: u.work.floats(c, slot)[2*formulaTile:][:min(formulaTile, cols-col)]}
				clear(sum.Data)
				for _, entry := range rest[:matches] {
					u.isa.Zip(kernel.Add, kernel.NoBroadcast, sum, sum, kernel.Matrix{Data: floats(c.In[op.UpdateGradient])[int(entry[1])*cols+col:]}, 1, len(sum.Data))
				}
				u.apply(c, slot, row*cols+col, sum.Data)
			}
			rest = rest[matches:]
		}
	})
}

// apply updates len(gradient) elements of the parameter, starting at offset at.
func (u *update) apply(c *target.Call, slot, at int, gradient []float32) {
	isa, n, numbers := u.isa, len(gradient), floats(c.In[op.UpdateNumbers])
	input := func(i int) kernel.Matrix { return kernel.Matrix{Data: floats(c.In[i])[at:]} }
	p, g := input(op.UpdateParameter).From(0, u.offset), kernel.Matrix{Data: u.work.floats(c, slot)}
	t := g.From(0, formulaTile)
	affine := func(dst, x kernel.Matrix, alpha, beta float32) {
		isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: alpha, Beta: beta}, dst, x, 1, n)
	}
	blend := func(dst kernel.Matrix, keep float32, x kernel.Matrix, add float32) { // dst = keep*dst + add*x
		affine(t, x, add, 0)
		if keep != 1 {
			affine(dst, dst, keep, 0)
		}
		isa.Zip(kernel.Add, kernel.NoBroadcast, dst, dst, t, 1, n)
	}
	scale := float32(1)
	if given := optional(c, op.UpdateScale); given != nil {
		scale = given[0]
	}
	isa.Map(&kernel.Func{Op: kernel.Ramp, Alpha: scale, Low: -numbers[op.ClipValue], High: numbers[op.ClipValue]}, g, kernel.Matrix{Data: gradient}, 1, n)
	if numbers[op.Penalty] != 0 {
		blend(g, 1, p, numbers[op.Penalty])
	}
	direction, squares := g, kernel.Matrix{}
	if u.MeanSquare {
		squares = input(len(c.In) - 1)
		isa.Map(&kernel.Func{Op: kernel.Square}, t, g, 1, n)
		blend(squares, numbers[op.Smoothing], t, numbers[op.SquareWeight])
	}
	for _, stage := range [2]bool{!u.Late, u.Late} {
		switch {
		case stage && u.Momentum:
			blend(input(op.UpdateState), numbers[op.Momentum], direction, numbers[op.GradientWeight])
			direction = input(op.UpdateState)
			if u.Nesterov {
				blend(g, 1, direction, numbers[op.Momentum])
				direction = g
			}
		case !stage && u.MeanSquare:
			isa.Map(&kernel.Func{Op: kernel.Sqrt}, t, squares, 1, n)
			affine(t, t, numbers[op.Correction], numbers[op.Floor])
			isa.Zip(kernel.Div, kernel.NoBroadcast, g, direction, t, 1, n)
			direction = g
		}
	}
	blend(p, numbers[op.DecayFactor], direction, -numbers[op.Rate])
}
