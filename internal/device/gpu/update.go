package gpu

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindUpdate, "Update")
	register(float32Only(bindScatterRows), "ScatterRows")
}

// The chain kernel takes time quadratic in the number of indices, so a longer list goes to the CPU.
const maxChained = 1 << 17

// chain builds a linked list, for each of rows, of the positions in an input of indices that name that
// row.
func (b *binder) chain(input, rows int) (first, next ref) {
	list := b.dense(input)
	count := list.Shape.Len()
	first, next = b.scratch(rows), b.scratch(count)
	b.declined = b.declined || count > maxChained || count == 0
	b.fill(view{first, tensor.RowMajor(tensor.Shape{rows})}, tensor.Int32, math.MaxUint32)
	b.mayFail(outOfRange(rows))
	b.launch(kernelOf("chain", "INDEX", cTypes[b.Node.Inputs[input].Type]), count, []ref{first, next, list.ref}, count, rows, b.Node.Attrs.Flag("fromStart"))
	return first, next
}

func bindScatterRows(b *binder) bool {
	shape := b.Out[0].Shape
	first, next := b.chain(1, shape[0])
	b.launch(kernelOf("update"), shape.Len(), []ref{b.out(0), b.dense(0).ref, first, next}, shape.Len(), shape[1], false, false)
	return true
}

func bindUpdate(b *binder) bool {
	for i, in := range b.In {
		if (i == op.UpdateParameter || i >= op.UpdateState) && !in.Layout.IsRowMajor() {
			return false // for the CPU to refuse
		}
	}
	method, gradient := graph.Get(b.Node.Attrs, "rule", op.Method{}), b.dense(op.UpdateGradient)
	offset, size := op.UpdatedRange(b.Node)
	cols := 1
	var first, next, momentum, square ref
	if b.has(op.UpdateRows) {
		cols = gradient.Shape[1]
		first, next = b.chain(op.UpdateRows, size/cols)
	}
	if method.Momentum {
		momentum = b.in(op.UpdateState)
	}
	if method.MeanSquare {
		square = b.in(len(b.In) - 1)
	}
	operands := []ref{b.in(op.UpdateParameter).plus(offset), gradient.ref, first, next, b.in(op.UpdateNumbers), b.in(op.UpdateScale), momentum, square}
	b.launch(kernelOf("update"), size, operands, size, cols, method.Nesterov, method.Late)
	return true
}
