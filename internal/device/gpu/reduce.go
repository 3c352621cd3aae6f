package gpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(float32Only(bindReduce), "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
	register(bindSumOfProducts, "SumOfProducts")
	register(float32Only(bindSoftmax), "Softmax")
	register(float32Only(bindNorm), "LayerNormalization", "RMSNormalization")
	register(bindNormGrad, "NormGrad")
}

// A reduction combines a term over the reduced axes. The term is a C expression of the operands X(0),
// X(1) and so on.
type reduction struct {
	combine, term string
	start, scale  float32
}

func sumOf(term string) reduction { return reduction{"plus", term, 0, 1} }

// reduce writes the results densely, in the order of the kept axes. A long sum with few results is
// split into parts, to keep the whole GPU busy.
func (b *binder) reduce(r reduction, to ref, kept, combined []int, operands ...view) {
	const enoughThreads, minTerms, maxParts = 128 << 10, 16, 1024
	refs, layouts := []ref{to}, []tensor.Layout(nil)
	for _, v := range operands {
		refs, layouts = append(refs, v.ref), append(layouts, v.Layout)
	}
	outer, inner := indexerOf(kept, layouts...), indexerOf(combined, layouts...)
	results, count, lanes := outer.sizes.Len(), inner.sizes.Len(), 1
	if slices.Contains(inner.strides[0], 1) && count >= warp/2 { // neighbouring threads should read neighbours
		lanes = warp
	}
	each := ceilDiv(count, max(min(enoughThreads/(results*lanes), count/(minTerms*lanes), maxParts), 1))
	parts, scale := ceilDiv(count, each), r.scale
	if parts > 1 {
		refs[0], scale = b.scratch(parts*results), 1
	}
	f := kernelOf("reduce", "KEPT", len(outer.sizes), "COMBINED", len(inner.sizes), "OPERANDS", len(operands), "LANES", lanes, "COMBINE", r.combine, "TERM", r.term)
	b.launch(f, results*parts*lanes, refs, results, count, parts, each, r.start, scale, outer, inner)
	r.term = "X(0)"
	if parts > 1 {
		b.reduce(r, to, []int{1}, []int{0}, view{refs[0], tensor.RowMajor(tensor.Shape{parts, results})})
	}
}

func bindReduce(b *binder) bool {
	in, axes := b.input(0), op.ReducedAxes(b.Node)
	isReduced := func(axis int) bool { return slices.Contains(axes, axis) }
	kept, combined := slices.DeleteFunc(in.Order(), isReduced), slices.DeleteFunc(in.Order(), func(axis int) bool { return !isReduced(axis) })
	if in.Repeats() { // a copy lets the budget bound the work
		in = b.dense(0, in.Order()...)
	}
	order := slices.Concat(combined, kept)
	if len(b.Out[0].Shape) < len(in.Shape) {
		order = nil
		for _, axis := range kept {
			order = append(order, slices.Index(slices.Sorted(slices.Values(kept)), axis))
		}
	}
	r, infinity := sumOf("X(0)"), float32(math.Inf(1))
	switch b.Node.Op {
	case "ReduceMean":
		r.scale /= float32(tensor.Permute(in.Shape, combined).Len())
	case "ReduceProd":
		r.combine, r.start = "times", 1
	case "ReduceMax":
		r.combine, r.start = "larger", -infinity
	case "ReduceMin":
		r.combine, r.start = "smaller", infinity
	}
	b.markUnread(1)
	b.reduce(r, b.output(0, order).ref, kept, combined, in)
	return true
}

func bindSumOfProducts(b *binder) bool {
	x, r := b.input(0), sumOf("(X(0) - X(1)) * (X(0) - X(1))")
	byChannel := tensor.Layout{Shape: x.Shape, Strides: make([]int, len(x.Shape))}
	byChannel.Strides[1] = 1
	operands := []view{x, {b.dense(1).ref, byChannel}}
	if b.has(2) {
		r.term, operands = "(X(0) - X(1)) * X(2)", append(operands, b.input(2))
	}
	b.reduce(r, b.out(0), []int{1}, slices.DeleteFunc(x.Order(), func(axis int) bool { return axis == 1 }), operands...)
	return true
}

// lines makes axes [from, to) of the input and the output one line, and all lines consecutive.
func (b *binder) lines(from, to int) (in, out view, count, length int) {
	order := append(slices.DeleteFunc(b.In[0].Layout.Order(), func(axis int) bool { return axis >= from && axis < to }), tensor.Axes(to)[from:]...)
	in, b.In[0].Overwrite = b.dense(0, order...), true
	length = in.Shape[from:to].Len()
	return in, b.output(0, order), in.Shape.Len() / length, length
}

// A masking is an attention mask, indexed by head and then by query. Its zero value means no mask.
type masking struct {
	view
	queries, firstHead int
	zeroesNaN          bool
}

func (b *binder) softmax(out, in ref, lines, length int, m masking) {
	if m.operand == 0 {
		m.Layout = tensor.Layout{Shape: tensor.Shape{1, 1}, Strides: []int{0, 0}}
	}
	last := len(m.Shape) - 1
	heads := indexerOf(tensor.Axes(last-1), m.Layout)
	b.launch(kernelOf("softmax", "RANK", len(heads.sizes)), lines*warp, []ref{out, in, m.ref},
		lines, length, max(m.queries, 1), m.firstHead, m.zeroesNaN, m.Strides[last-1:], heads)
}

func bindSoftmax(b *binder) bool {
	axis := op.Axis(b.Node, -1)
	in, out, count, length := b.lines(axis, axis+1)
	b.softmax(out.ref, in.ref, count, length, masking{})
	return true
}

func bindNorm(b *binder) bool {
	n := b.Node
	in, out, count, length := b.lines(op.Axis(n, -1), len(n.Inputs[0].Shape))
	b.launch(kernelOf("norm", "GRADIENT", 0), count*warp, []ref{out.ref, in.ref, b.dense(1).ref, b.dense(2).ref}, count, length, n.Op == "LayerNormalization", op.Epsilon(n))
	return true
}

func bindNormGrad(b *binder) bool {
	n, x, dy := b.Node, b.dense(0), b.dense(2)
	axis := op.Axis(n, -1)
	table := tensor.RowMajor(tensor.Shape{x.Shape[:axis].Len(), x.Shape[axis:].Len()})
	count, byLine := table.Shape[0], tensor.Layout{Shape: table.Shape, Strides: []int{2, 0}}
	statistics := b.scratch(2 * count)
	b.launch(kernelOf("norm", "GRADIENT", 1), count*warp, []ref{b.out(0), x.ref, b.dense(1).ref, dy.ref, statistics}, count, table.Shape[1], n.Attrs.Flag("centre"), op.Epsilon(n))
	dy.Layout, x.Layout = table, table
	b.reduce(sumOf("X(0) * ((X(1) - X(2)) * X(3))"), b.out(1), []int{1}, []int{0}, dy, x, view{statistics, byLine}, view{statistics.plus(1), byLine})
	b.reduce(sumOf("X(0)"), b.out(2), []int{1}, []int{0}, dy)
	return true
}
