package rewrite

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A mask value at or below lowestScore is unchanged, in float32, by adding a real score to it.
// Replacing a score by such a value is therefore the same as adding the value.
const lowestScore = -1e30

// recogniseAttention replaces softmax(scale*Q*K + mask)*V by a BlockAttention, which never holds
// all the scores in memory. It applies only if nothing else reads the scores.
func recogniseAttention(f *fuser, n *graph.Node) {
	softmax, zeroesNaN := attentionSoftmax(n)
	if softmax == nil {
		return
	}
	product, scale, masks := scoresOf(softmax.Inputs[0], 0)
	if product == nil || product.Attrs.Flag("transB") || product.Inputs[0].Shape.Len() == 0 {
		return
	}
	q, qScale := unscaled(product.Inputs[0])
	k, kScale := unscaled(product.Inputs[1])
	operands := []*graph.Value{q, k, n.Inputs[1]}
	if mask := f.additiveMask(masks, softmax.Inputs[0].Shape); mask != nil {
		operands = append(operands, mask)
	}
	attrs := graph.Of("scale", float32(scale*qScale*kScale), "zeroesNaN", zeroesNaN)
	if !f.groupHeads(n, attrs, operands) {
		replaceOp(n, "BlockAttention", attrs, operands...)
	}
}

// attentionSoftmax returns the Softmax of rows that only n reads, if n is a MatMul, and 1 if its NaNs are replaced by zeros on the way.
func attentionSoftmax(n *graph.Node) (softmax *graph.Node, zeroesNaN int) {
	if n.Op != "MatMul" || n.Attrs.Flag("transB") || n.Inputs[0].Shape.Len() == 0 {
		return nil, 0
	}
	weights, zeroesNaN := withoutNaNGuard(n.Inputs[0])
	softmax = producer(weights, "Softmax")
	if softmax == nil || weights.Readers != 1+zeroesNaN || op.Axis(softmax, -1) != len(weights.Shape)-1 {
		return nil, 0
	}
	return softmax, zeroesNaN
}

// withoutNaNGuard returns x and 1 if v is Where(IsNaN(x), 0, x), and otherwise v and 0. The number
// is how many extra readers the guard gives x. The value is nil if v has several readers.
func withoutNaNGuard(v *graph.Value) (*graph.Value, int) {
	if v.Readers != 1 {
		return nil, 0
	}
	if where := producer(v, "Where"); where != nil {
		test, x := soleProducer(where.Inputs[0], "IsNaN"), where.Inputs[2]
		if zero, ok := where.Inputs[1].Scalar(); ok && zero == 0 && test != nil && test.Inputs[0] == x && x.Shape.Equal(v.Shape) {
			return x, 1
		}
	}
	return v, 0
}

// unscaled returns x and c such that v is c*x, looking through multiplications and divisions by constants.
func unscaled(v *graph.Value) (*graph.Value, float64) {
	n := soleProducer(v, "Mul", "Div")
	x, c, ok := withScalar(n)
	if !ok || !moderate(c) {
		return v, 1
	}
	if n.Op == "Div" {
		c = 1 / c
	}
	if earlier, inner := unscaled(x); moderate(inner * c) {
		return earlier, inner * c
	}
	return x, c
}

// A maskNode is an Add or a Where that masks the scores, with the index of the input that holds them.
type maskNode struct {
	node   *graph.Node
	scores int
}

// scoresOf splits v into a MatMul, its scale and the masks that are applied after scaling. The product is nil if v has another form.
func scoresOf(v *graph.Value, depth int) (product *graph.Node, scale float64, masks []maskNode) {
	if x, scale := unscaled(v); soleProducer(x, "MatMul") != nil {
		return x.Producer, scale, nil
	}
	const maxMasks = 3
	n := soleProducer(v, "Add", "Where")
	if n == nil || depth == maxMasks {
		return nil, 0, nil
	}
	last := len(n.Inputs) - 1
	for _, sides := range [2][2]int{{last - 1, last}, {last, last - 1}} {
		fill, constant := n.Inputs[sides[1]].Scalar()
		if !n.Inputs[sides[0]].Shape.Equal(v.Shape) || n.Op == "Where" && (!constant || fill > lowestScore || math.IsNaN(fill)) {
			continue
		}
		product, scale, masks = scoresOf(n.Inputs[sides[0]], depth+1)
		if product != nil {
			return product, scale, append(masks, maskNode{n, sides[0]})
		}
	}
	return nil, 0, nil
}

// additiveMask combines the masks into one tensor to add to the scores, by applying them to a score of zero.
func (f *fuser) additiveMask(masks []maskNode, scores tensor.Shape) (mask *graph.Value) {
	for _, m := range masks {
		inputs := slices.Clone(m.node.Inputs)
		if mask == nil && m.node.Op == "Add" {
			mask = inputs[1-m.scores]
			continue
		}
		inputs[m.scores] = mask
		if mask == nil {
			inputs[m.scores] = op.Number(tensor.Float32, 0)
		}
		mask = f.Add(m.node.Op, nil, inputs...)
	}
	if mask == nil {
		return nil
	}
	shape := slices.Concat(slices.Repeat([]int{1}, len(scores)-len(mask.Shape)), mask.Shape)
	shape[len(shape)-1] = scores[len(scores)-1]
	if mask.Shape.Equal(shape) {
		return mask
	}
	return f.Add("Expand", nil, mask, op.Ints(shape...))
}

// repeatedHeads returns x of shape [batch, heads, 1, keys, size], if v repeats each of its heads.
func repeatedHeads(v *graph.Value) *graph.Value {
	merge := producer(v, "Reshape")
	if merge == nil || len(v.Shape) != 4 {
		return nil
	}
	repeat := producer(merge.Inputs[0], "Expand")
	if repeat == nil || len(repeat.Inputs[0].Shape) != 5 {
		return nil
	}
	x := repeat.Inputs[0]
	if !x.Shape.Equal(tensor.Shape{v.Shape[0], x.Shape[1], 1, v.Shape[2], v.Shape[3]}) ||
		!merge.Inputs[0].Shape.Equal(tensor.Shape{v.Shape[0], x.Shape[1], v.Shape[1] / x.Shape[1], v.Shape[2], v.Shape[3]}) {
		return nil
	}
	return x
}

// groupHeads handles grouped-query attention, where keys and values are repeated for several heads.
// It lets the heads of a group read one copy, and reports whether it has rewritten n.
func (f *fuser) groupHeads(n *graph.Node, attrs graph.Attrs, operands []*graph.Value) bool {
	q, k, v, shape := operands[0], repeatedHeads(transposedMatrices(operands[1])), repeatedHeads(operands[2]), n.Outputs[0].Shape
	if k == nil || v == nil || len(shape) != 4 || len(q.Shape) != 4 || k.Shape[1] != v.Shape[1] ||
		slices.ContainsFunc(operands[:3], func(x *graph.Value) bool { return x.Shape[1] != shape[1] }) {
		return false
	}
	grouped := func(x *graph.Value) *graph.Value {
		groups := min(k.Shape[1], x.Shape[1])
		return op.Reshape(f, x, x.Shape[0], groups, x.Shape[1]/groups, x.Shape[2], x.Shape[3])
	}
	inputs := []*graph.Value{grouped(q), f.Add("Transpose", graph.Of("perm", swapLast(5)), k), v}
	if len(operands) > 3 {
		inputs = append(inputs, grouped(operands[3]))
	}
	out := f.keep(f.node("BlockAttention", attrs, inputs, 1))[0]
	out.Type, out.Shape = tensor.Float32, slices.Concat(shape[:1], inputs[0].Shape[1:3], shape[2:])
	useBFloat16(f, out.Producer) // no pass of this stage visits the new node
	replaceOp(n, "Reshape", nil, out, op.Ints(shape...))
	return true
}
