package gpu

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindConcat, "Concat")
	register(bindFill, "ConstantOfShape")
	register(bindRemap, "Pad", "Tile", "Nearest", "Slice")
	register(bindGather, "Gather", "GatherElements", "GatherND")
}

// bits returns the unsigned type of the same size as t, for copying elements. If there is none, it
// declines the node.
func (b *binder) bits(t tensor.DType) tensor.DType {
	plain, known := map[int]tensor.DType{1: tensor.Uint8, 2: tensor.Uint16, 4: tensor.Uint32, 8: tensor.Uint64}[t.Size()]
	b.declined = b.declined || !known
	return plain
}

func (b *binder) move(t tensor.DType, to, from view) {
	switch bytes := tensor.Bytes(t, to.Shape.Len()); {
	case bytes == 0:
	case to.Same(from.Layout) && to.Same(tensor.Ordered(to.Shape, to.Order())):
		b.call(func(q *card.Queue) { q.Copy(to.address(q), from.address(q), bytes) })
	default:
		b.each(mapping{result: "x0"}, typed{to, b.bits(t)}, typed{from, b.bits(t)})
	}
}

func (b *binder) fill(to view, t tensor.DType, element uint64) {
	b.each(mapping{result: "p.constants[0] | (u64)p.constants[1] << 32", constants: [4]int{int(element), int(element >> 32)}}, typed{to, b.bits(t)})
}

func bindFill(b *binder) bool {
	var element [16]byte
	copy(element[:], op.Filler(b.Node).Data)
	b.markUnread(0)
	b.fill(view{b.out(0), b.Out[0]}, b.Node.Outputs[0].Type, binary.LittleEndian.Uint64(element[:]))
	return true
}

func bindConcat(b *binder) bool {
	axis, t := op.Axis(b.Node, 0), b.Node.Outputs[0].Type
	largest := slices.MaxFunc(b.In, func(x, y target.Operand) int { return x.Layout.Shape.Len() - y.Layout.Shape.Len() })
	part := b.output(0, largest.Layout.Order())
	for i, in := range b.In {
		part.Shape = in.Layout.Shape
		b.move(t, part, b.input(i))
		part.offset += part.Shape[axis] * part.Strides[axis] * t.Size()
	}
	return true
}

func bindRemap(b *binder) bool {
	n, in := b.Node, b.input(0)
	if len(in.Shape) == 0 || n.Op == "Slice" && slices.Min(op.SliceRangeOf(n).Step) > 0 { // which is a view
		return false
	}
	sources, outside := op.Sources(n)
	out, filler := b.output(0, in.Order()), ref{}
	b.markUnread(1)
	if n.Op == "Pad" && b.has(2) {
		b.In[2].Unread, filler = false, b.in(2)
	} else if outside != nil {
		filler = b.table(outside)
	}
	var sizes []int
	var tables []int32
	for _, axis := range slices.Backward(in.Order()) {
		size := out.Shape[axis]
		if 4*size > card.MaxConstantBytes {
			return false
		}
		sizes, tables = append(sizes, size), append(tables, make([]int32, size)...)
		op.Tabulate(tables[len(tables)-size:], sources[axis], in.Strides[axis])
	}
	f := kernelOf("remap", "RANK", len(sizes), "BITS", cTypes[b.bits(n.Inputs[0].Type)])
	b.launch(f, out.Shape.Len(), []ref{out.ref, in.ref, b.table(tensor.Raw(tables)), filler}, out.Shape.Len(), sizes)
	return true
}

func bindGather(b *binder) bool {
	n, data, indices := b.Node, b.input(0), b.dense(1)
	zeros := func(count int) []int { return make([]int, count) }
	// For each axis of the result, how far it moves in the data and in the indices.
	var inData, inIndices []int
	var from, to int // the axes of the data that the indices name
	switch rank, indexRank := len(data.Shape), len(indices.Shape); n.Op {
	case "GatherND":
		from = n.Attrs.Int("batch_dims", 0)
		to = from + indices.Shape[indexRank-1]
		inData, inIndices = slices.Concat(data.Strides[:from], zeros(indexRank-1-from), data.Strides[to:]), slices.Concat(indices.Strides[:indexRank-1], zeros(rank-to))
	case "GatherElements":
		from = op.Axis(n, 0)
		to, inData, inIndices = from+1, slices.Concat(data.Strides[:from], zeros(1), data.Strides[from+1:]), indices.Strides
	default:
		from = op.Axis(n, 0)
		to = from + 1
		inData, inIndices = slices.Concat(data.Strides[:from], zeros(indexRank), data.Strides[to:]), slices.Concat(zeros(from), indices.Strides, zeros(rank-to))
	}
	shape, sizes := b.Out[0].Shape, []int(data.Shape[from:to])
	w := indexerOf(tensor.Axes(len(shape)), tensor.Layout{Shape: shape, Strides: inData}, tensor.Layout{Shape: shape, Strides: inIndices})
	b.mayFail(outOfRange(sizes...))
	f := kernelOf("gather", "RANK", len(w.sizes), "DEPTH", len(sizes), "BITS", cTypes[b.bits(n.Inputs[0].Type)], "INDEX", cTypes[n.Inputs[1].Type])
	b.launch(f, shape.Len(), []ref{b.out(0), data.ref, indices.ref}, shape.Len(), w, sizes, data.Strides[from:to], n.Attrs.Flag("fromStart"))
	return true
}

func outOfRange(sizes ...int) func(int64) error {
	return func(index int64) error {
		return fmt.Errorf("index %d is out of range for an axis of %s", index, strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes), "[]"), " ", " or "))
	}
}
