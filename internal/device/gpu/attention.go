package gpu

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(bindAttention, "BlockAttention")
	register(bindAttentionGrad, "AttentionGrad")
}

const maskInput, attentionGradient = 3, 4

// An attention processes a few heads and queries at a time, so the full matrix of scores never exists.
type attention struct {
	*binder
	q, k, v     matrixStack
	mask        view
	batch       tensor.Shape
	heads, rows int // of a piece
	scale       float32
	lists       ref
}

// attention prepares attention for a result of the given shape. tables is the number of score buffers
// that the caller needs.
func (b *binder) attention(shape tensor.Shape, tables int) *attention {
	last := len(shape) - 1
	a := &attention{binder: b, batch: shape[:last-1], scale: b.Node.Attrs.Float("scale", 1)}
	a.q, a.k, a.v = b.matrices(0, a.batch), b.matrices(1, a.batch), b.matrices(2, a.batch)
	if b.has(maskInput) {
		a.mask = view{b.in(maskInput), b.In[maskInput].Layout.Broadcast(append(shape[:last:last], a.k.cols))}
	}
	lines := b.gpu.pieceFloats / tables / a.k.cols
	a.rows = evenPartSize(a.q.rows, lines)
	a.heads = evenPartSize(a.batch.Len(), lines/a.rows)
	a.lists = b.scratch(pointerListElements * a.heads)
	b.Flops = 2 * int64(a.batch.Len()*a.q.rows) * int64(a.k.cols*(a.q.cols+a.v.cols))
	return a
}

func (a *attention) table() ref { return a.scratch(a.heads * a.rows * a.k.cols) }

// pieces computes the softmax weights of each piece, and calls use with them and with a product that
// covers the piece's heads.
func (a *attention) pieces(use func(p product, weights matrixStack, row int)) {
	scores := a.table()
	for head := 0; head < a.batch.Len(); head += a.heads {
		for row := 0; row < a.q.rows; row += a.rows {
			p, rows := product{alpha: a.scale, first: head, count: min(a.heads, a.batch.Len()-head), lists: a.lists}, min(a.rows, a.q.rows-row)
			weights := matrix(scores, rows, a.k.cols, a.k.cols)
			weights.batch, weights.local = tensor.Layout{}.Broadcast(a.batch), rows*a.k.cols
			a.multiply(p, weights, a.q.rowRange(row, rows), a.k)
			m := masking{a.mask, rows, head, a.Node.Attrs.Flag("zeroesNaN")}
			if m.operand != 0 {
				m.ref = m.plus(row * m.Strides[len(a.batch)])
			}
			a.softmax(scores, scores, p.count*rows, a.k.cols, m)
			p.alpha = 1
			use(p, weights, row)
		}
	}
}

// outputWithHeadOrder gives an output the same order of heads in memory as an input, so that merging
// the heads afterwards needs no copy.
func (a *attention) outputWithHeadOrder(output, input int) matrixStack {
	rank := len(a.Out[output].Shape)
	order, l := tensor.Axes(rank), a.In[input].Layout
	if inner := rank - 1; len(l.Shape) == rank {
		if output == 1 && !l.Contiguous(inner) { // keys are usually stored key by key
			inner--
		}
		order = append(slices.DeleteFunc(l.Order(), func(axis int) bool { return axis == inner }), inner)
	}
	return stackOf(a.output(output, order), a.batch)
}

func bindAttention(b *binder) bool {
	a := b.attention(b.Out[0].Shape, 1)
	out := a.outputWithHeadOrder(0, 0)
	a.pieces(func(p product, weights matrixStack, row int) {
		b.multiply(p, out.rowRange(row, weights.rows), weights, a.v)
	})
	return true
}

func bindAttentionGrad(b *binder) bool {
	a := b.attention(b.Node.Inputs[attentionGradient].Shape, 2)
	dy, dq, dk, dv, table := b.matrices(attentionGradient, a.batch), a.outputWithHeadOrder(0, 0), a.outputWithHeadOrder(1, 1), a.outputWithHeadOrder(2, 2), a.table()
	b.Flops = b.Flops * 5 / 2
	a.pieces(func(p product, weights matrixStack, row int) {
		scoreGrads, rows, adding := weights, weights.rows, p
		scoreGrads.ref, adding.beta = table, float32(min(row, 1))
		b.multiply(adding, dv, weights.transposed(), dy.rowRange(row, rows))
		b.multiply(p, scoreGrads, dy.rowRange(row, rows), a.v.transposed())
		b.launch(kernelOf("softmaxgrad"), p.count*rows*warp, []ref{table, weights.ref}, p.count*rows, weights.cols, a.scale)
		b.multiply(p, dq.rowRange(row, rows), scoreGrads, a.k.transposed())
		b.multiply(adding, dk, a.q.rowRange(row, rows).transposed(), scoreGrads)
	})
	return true
}
