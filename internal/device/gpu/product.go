package gpu

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/device/gpu/card"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(inFloats(bindMatMul), "MatMul") }

// A stack is matrices, one for each index of a batch.
type stack struct {
	ref
	rows, cols, rowStep, colStep int
	batch                        tensor.Layout
	// Local, if set, means that it has only the matrices in hand, that far apart.
	local int
}

// matrix returns one row-major matrix.
func matrix(at ref, rows, cols, rowStep int) stack {
	return stack{ref: at, rows: rows, cols: cols, rowStep: rowStep, colStep: 1}
}

// stackOf takes the last two axes of a view as matrices.
func stackOf(v view, batch tensor.Shape) stack {
	i := len(v.Shape) - 2
	return stack{v.ref, v.Shape[i], v.Shape[i+1], v.Strides[i], v.Strides[i+1], v.Sub(0, i).Broadcast(batch), 0}
}

// times repeats a matrix, at a stride.
func (s stack) times(count, stride int) stack {
	s.batch = tensor.Layout{Shape: tensor.Shape{count}, Strides: []int{stride}}
	return s
}

func (s stack) turned() stack {
	s.rows, s.cols, s.rowStep, s.colStep = s.cols, s.rows, s.colStep, s.rowStep
	return s
}

// band returns some of the rows.
func (s stack) band(first, rows int) stack {
	s.ref, s.rows = s.plus(first*s.rowStep), rows
	return s
}

// pitch returns the distance between rows if the matrices are row-major, and else 0.
func (s stack) pitch() int {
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

// matrices asks for an input whose last two axes cuBLAS can read.
func (b *binder) matrices(input int, batch tensor.Shape) stack {
	if s := stackOf(b.input(input), batch); s.pitch() > 0 || s.turned().pitch() > 0 {
		return s
	}
	return stackOf(b.dense(input), batch)
}

// A product is c = alpha*x*y + beta*c, for count matrices of a batch from first on.
type product struct {
	alpha, beta  float32
	first, count int
	// Lists, if set, is scratch for the addresses of that many matrices.
	lists ref
}

const listWords = 3 * 2 // for each matrix

func (b *binder) multiply(p product, c, x, y stack) {
	if c.pitch() == 0 {
		c, x, y = c.turned(), y.turned(), x.turned()
	}
	// To cuBLAS a row-major matrix is its transpose, so it computes that of the product.
	operands, call := []stack{y, x, c}, &card.Product{M: c.cols, N: c.rows, K: x.cols, Count: p.count, Alpha: p.alpha, Beta: p.beta}
	var batches []tensor.Layout
	var steps []int
	for _, s := range operands {
		batches, steps = append(batches, s.batch), append(steps, s.local)
	}
	w := walkOf(tensor.Axes(len(c.batch.Shape)), batches...)
	call.Listed = len(w.sizes) > 1 && p.count > 1
	at := []ref{y.ref, x.ref, c.ref}
	if call.Listed {
		if p.lists.operand == 0 {
			p.lists = b.scratch(listWords * p.count)
		}
		b.launch(kernelOf("pointers", "RANK", len(w.sizes)), p.count, slices.Concat([]ref{p.lists}, at), p.count, p.first, steps, w)
	}
	for i, m := range []*card.Matrices{&call.A, &call.B, &call.C} {
		s := operands[i]
		*m = card.Matrices{Turned: s.pitch() == 0, Step: cmp.Or(s.pitch(), s.turned().pitch()), Stride: s.local + w.strides[i][0]}
		if at[i] = s.plus(s.batch.Offset(p.first)); call.Listed {
			at[i] = p.lists.plus(2 * i * p.count)
		}
	}
	b.call(func(q *card.Queue) { q.Multiply(call, at[0].address(q), at[1].address(q), at[2].address(q)) })
}

// startFromResidual puts a layer's residual, if it has one, where its result will be, and returns the beta that adds to it.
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
		y = y.turned()
	}
	b.Flops = 2 * int64(out.Shape.Len()) * int64(x.cols)
	p := product{alpha: 1, beta: b.startFromResidual(out), count: batch.Len()}
	if own := b.In[0].Layout; y.batch.Span() == 1 && p.count > 1 { // then all the rows are one matrix
		step, even := own.Sub(0, len(own.Shape)-1).Step()
		whole := stack{ref: x.ref, rows: own.Shape.Len() / x.cols, cols: x.cols, rowStep: step, colStep: x.colStep}
		if even && whole.pitch() > 0 && whole.rows == p.count*c.rows {
			c, x, y.batch, p.count = matrix(c.ref, whole.rows, c.cols, c.cols), whole, tensor.Layout{}, 1
		}
	}
	b.multiply(p, c, x, y)
	b.finish(out, last)
	return true
}
