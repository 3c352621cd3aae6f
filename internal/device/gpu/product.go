package gpu

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(float32Only(bindMatMul), "MatMul") }

// A stack is matrices, one for each index of a batch.
type matrixStack struct {
	ref
	rows, cols, rowStep, colStep int
	batch                        tensor.Layout
	// local, if not 0, means that only the matrices of the current piece are stored, local elements apart.
	local int
}

// matrix returns one row-major matrix.
func matrix(at ref, rows, cols, rowStep int) matrixStack {
	return matrixStack{ref: at, rows: rows, cols: cols, rowStep: rowStep, colStep: 1}
}

// stackOf takes the last two axes of a view as matrices.
func stackOf(v view, batch tensor.Shape) matrixStack {
	i := len(v.Shape) - 2
	return matrixStack{v.ref, v.Shape[i], v.Shape[i+1], v.Strides[i], v.Strides[i+1], v.Sub(0, i).Broadcast(batch), 0}
}

// batched returns a batch of count matrices that are stride elements apart.
func (s matrixStack) batched(count, stride int) matrixStack {
	s.batch = tensor.Layout{Shape: tensor.Shape{count}, Strides: []int{stride}}
	return s
}

func (s matrixStack) transposed() matrixStack {
	s.rows, s.cols, s.rowStep, s.colStep = s.cols, s.rows, s.colStep, s.rowStep
	return s
}

// rowRange returns some of the rows.
func (s matrixStack) rowRange(first, rows int) matrixStack {
	s.ref, s.rows = s.plus(first*s.rowStep), rows
	return s
}

// pitch returns the distance between rows if the matrices are row-major, and else 0.
func (s matrixStack) pitch() int {
	switch {
	case s.colStep != 1 && s.cols > 1:
		return 0
	case s.rows == 1:
		return s.cols
	case s.rowStep < s.cols:
		return 0
	}
	return s.rowStep
}

// matrices requests a layout for an input in which cuBLAS can read the last two axes.
func (b *binder) matrices(input int, batch tensor.Shape) matrixStack {
	if s := stackOf(b.input(input), batch); s.pitch() > 0 || s.transposed().pitch() > 0 {
		return s
	}
	return stackOf(b.dense(input), batch)
}

// A product is c = alpha*x*y + beta*c, for count matrices of a batch from first on.
type product struct {
	alpha, beta  float32
	first, count int
	// lists, if set, is scratch memory for the addresses of count matrices of each operand.
	lists ref
}

const pointerListElements = 3 * 2 // for each matrix

func (b *binder) multiply(p product, c, x, y matrixStack) {
	if c.pitch() == 0 {
		c, x, y = c.transposed(), y.transposed(), x.transposed()
	}
	// cuBLAS is column-major, so it sees each matrix transposed. Swapping x and y makes up for that.
	operands, call := []matrixStack{y, x, c}, &card.Product{M: c.cols, N: c.rows, K: x.cols, Count: p.count, Alpha: p.alpha, Beta: p.beta}
	var batches []tensor.Layout
	var steps []int
	for _, s := range operands {
		batches, steps = append(batches, s.batch), append(steps, s.local)
	}
	w := indexerOf(tensor.Axes(len(c.batch.Shape)), batches...)
	call.Listed = len(w.sizes) > 1 && p.count > 1
	at := []ref{y.ref, x.ref, c.ref}
	if call.Listed {
		if p.lists.operand == 0 {
			p.lists = b.scratch(pointerListElements * p.count)
		}
		b.launch(kernelOf("pointers", "RANK", len(w.sizes)), p.count, slices.Concat([]ref{p.lists}, at), p.count, p.first, steps, w)
	}
	for i, m := range []*card.Matrices{&call.A, &call.B, &call.C} {
		s := operands[i]
		*m = card.Matrices{Transposed: s.pitch() == 0, Step: cmp.Or(s.pitch(), s.transposed().pitch()), Stride: s.local + w.strides[i][0]}
		at[i] = s.plus(s.batch.Offset(p.first))
		if call.Listed {
			at[i] = p.lists.plus(2 * i * p.count)
		}
	}
	b.call(func(q *card.Queue) { q.Multiply(call, at[0].address(q), at[1].address(q), at[2].address(q)) })
}

// startFromResidual copies a layer's residual input, if it has one, into the output. It returns the
// beta that makes the product add to it.
func (b *binder) startFromResidual(out view) (beta float32) {
	if !b.has(op.ResidualInput) {
		return 0
	}
	b.In[op.ResidualInput].Overwrite = true
	b.move(tensor.Float32, out, b.input(op.ResidualInput))
	return 1
}

func bindMatMul(b *binder) bool {
	out := view{b.out(0), b.Out[0]}
	last := len(out.Shape) - 1
	batch := out.Shape[:last-1]
	c, x, y := stackOf(out, batch), b.matrices(0, batch), b.matrices(1, batch)
	if b.Node.Attrs.Flag("transB") {
		y = y.transposed()
	}
	b.Flops = 2 * int64(out.Shape.Len()) * int64(x.cols)
	p := product{alpha: 1, beta: b.startFromResidual(out), count: batch.Len()}
	if left := b.In[0].Layout; y.batch.Span() == 1 && p.count > 1 { // then all the rows are one matrix
		step, even := left.Sub(0, len(left.Shape)-1).Step()
		whole := matrixStack{ref: x.ref, rows: left.Shape.Len() / x.cols, cols: x.cols, rowStep: step, colStep: x.colStep}
		if even && whole.pitch() > 0 && whole.rows == p.count*c.rows {
			c, x, y.batch, p.count = matrix(c.ref, whole.rows, c.cols, c.cols), whole, tensor.Layout{}, 1
		}
	}
	b.multiply(p, c, x, y)
	b.finish(out, last)
	return true
}
