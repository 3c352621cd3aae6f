package cpu

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindConcat, "Concat")
	register(bindFill, "ConstantOfShape")
}

const transposeTile = 64

// move adds a phase that copies an input into output 0, starting at offset.
func (b *binder) move(t tensor.DType, input int, from tensor.Layout, offset int, to tensor.Layout) {
	if to.Shape.Len() == 0 {
		return
	}
	order := to.Order()
	sizes, strides := tensor.Collapse(tensor.Permute(to.Shape, order), tensor.Permute(to.Strides, order), tensor.Permute(from.Strides, order))
	last := len(sizes) - 1
	across := slices.Index(strides[1], 1)
	transposes := across >= 0 && strides[1][last] > 1
	if transposes { // tiles then span the axes that each side has contiguous
		for _, list := range [][]int{sizes, strides[0], strides[1]} {
			list[across], list[last-1] = list[last-1], list[across]
		}
	}
	g, isa, size := gridOf(sizes, strides).tileBy(tileElements), b.isa, t.Size()
	if transposes {
		g.tileRows = min(g.rows, transposeTile)
		g.tileCols = min(g.cols, transposeTile*transposeTile/g.tileRows)
		if size != 4 {
			g.tileRows = min(g.rows, transposeTile*transposeTile/g.tileCols)
		}
	}
	fourBytes, copyTile := size == 4 && g.colStep[0] == 1, bySize[size].copyTile
	b.tiles(g, b.width(g.len()*size/8), func(c *target.Call, t tile, _ int) {
		dst, src := c.Out[0][offset*size:], c.In[input]
		switch {
		case fourBytes && transposes:
			isa.Transpose(t.matrix(0, dst), t.lines(1, src), t.cols, t.rows)
		case fourBytes && g.colStep[1] == 1:
			isa.Copy(t.matrix(0, dst), t.matrix(1, src), t.rows, t.cols)
		default:
			copyTile(t, dst, src)
		}
	})
}

// A mover holds the loops that copy elements without interpreting them, for one element size.
type mover interface {
	copyTile(t tile, dst, src []byte)
	// pick sets dst[i] to src[offsets[i]], or to filler where the offset is negative.
	pick(dst, src []byte, offsets []int, filler []byte)
	fill(dst, element []byte)
	where() loop
}

var bySize = [...]mover{1: sized[uint8]{}, 2: sized[uint16]{}, 4: sized[uint32]{}, 8: sized[uint64]{}, 16: sized[[2]uint64]{}}

type sized[T any] struct{}

func (sized[T]) copyTile(t tile, dst, src []byte) {
	g := t.grid
	to, from := tensor.As[T](dst)[t.offset(0):], tensor.As[T](src)[t.offset(1):]
	toStep, fromStep := g.colStep[0], g.colStep[1]
	toRow, fromRow := g.rowStep[0], g.rowStep[1]
	if t.cols < 8 && t.rows > t.cols { // the longer loop goes inside
		t.rows, t.cols, toRow, fromRow, toStep, fromStep = t.cols, t.rows, toStep, fromStep, toRow, fromRow
	}
	for r := range t.rows {
		out, in := to[r*toRow:], from[r*fromRow:]
		if toStep == 1 && fromStep == 1 {
			copy(out[:t.cols], in)
			continue
		}
		for i := range t.cols {
			out[i*toStep] = in[i*fromStep]
		}
	}
}

func firstOf[T any](element []byte) (x T) {
	if len(element) > 0 {
		x = tensor.As[T](element)[0]
	}
	return x
}

func (sized[T]) pick(dst, src []byte, offsets []int, filler []byte) {
	out, in, outside := tensor.As[T](dst)[:len(offsets)], tensor.As[T](src), firstOf[T](filler)
	for i, at := range offsets {
		if at >= 0 {
			out[i] = in[at]
		} else {
			out[i] = outside
		}
	}
}

func (sized[T]) fill(dst, element []byte) {
	out, x := tensor.As[T](dst), firstOf[T](element)
	for i := range out {
		out[i] = x
	}
}

func (sized[T]) where() loop {
	return func(dst []byte, in [3]strided) error {
		out, test, yes, no := tensor.As[T](dst), in[0].data, tensor.As[T](in[1].data), tensor.As[T](in[2].data)
		for i := range out {
			if test[i*in[0].step] != 0 {
				out[i] = yes[i*in[1].step]
			} else {
				out[i] = no[i*in[2].step]
			}
		}
		return nil
	}
}

func bindConcat(b *binder) {
	n, axis := b.Node, op.Axis(b.Node, 0)
	if !slices.ContainsFunc(b.In, func(in target.Operand) bool { return in.Placed }) {
		largest := slices.MaxFunc(b.In, func(x, y target.Operand) int { return x.Layout.Shape.Len() - y.Layout.Shape.Len() })
		b.output(largest.Layout.Order())
	}
	offset, strides := 0, b.Out[0].Strides
	for i, in := range b.In {
		if !in.Placed {
			b.move(n.Outputs[0].Type, i, in.Layout, offset, tensor.Layout{Shape: in.Layout.Shape, Strides: strides})
		}
		offset += in.Layout.Shape[axis] * strides[axis]
	}
}

func bindFill(b *binder) {
	b.markUnread(0)
	element, count := op.Filler(b.Node).Data, b.Out[0].Shape.Len()
	size := len(element)
	b.ranges(count, b.width(count), func(c *target.Call, first, end, _ int) {
		bySize[size].fill(c.Out[0][first*size:end*size], element)
	})
}

// fillRows sets each row of dst to row, or to zeros if that is nil.
func fillRows(isa *kernel.ISA, dst kernel.Matrix, row []float32, rows, cols int) {
	if row != nil {
		isa.Copy(dst, kernel.Matrix{Data: row}, rows, cols)
		return
	}
	for r := range rows {
		clear(dst.Data[r*dst.Stride:][:cols])
	}
}
