package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// longScores is the number of scores in a head from which their memory matters more than the speed of plain kernels.
const longScores = 512 * 512

// inlineScores makes a BlockAttention of the long attention that recogniseAttention leaves because it does more
// to the scores than scale them and add a mask. It may cap them, say, or replace some by a moderate number.
// Those steps become a formula that reads the scores. Such a formula has no gradient rule.
func inlineScores(f *fuser, n *graph.Node) {
	softmax, zeroesNaN := attentionSoftmax(n)
	if softmax == nil || f.beforeGradients || !f.device.Traits().EvaluatesMasks {
		return
	}
	x := softmax.Inputs[0]
	if x.Shape[len(x.Shape)-2:].Len() < longScores {
		return
	}
	e := f.maskExpression(x)
	_, operands := e.flatten()
	at := slices.IndexFunc(operands, func(v *graph.Value) bool { return v.Shape.Equal(x.Shape) && productBehind(v) != nil })
	if at < 0 {
		return
	}
	scores := operands[at]
	formula, operands := e.readingScores(scores).flatten()
	// The plain nodes can be tiled by queries, and so can stream a stored mask that BlockAttention would need whole.
	if slices.ContainsFunc(operands, func(v *graph.Value) bool { return v.Shape[len(v.Shape)-2:].Len() >= longScores }) {
		return
	}
	inputs := slices.Clone(productBehind(scores).Inputs)
	if from := productBehind(scores).Outputs[0].Shape; !from.Equal(x.Shape) {
		for i, v := range inputs {
			matrix := v.Shape[len(v.Shape)-2:]
			inputs[i] = op.Reshape(f, f.expand(v, slices.Concat(from[:len(from)-2], matrix)), slices.Concat(x.Shape[:len(x.Shape)-2], matrix)...)
		}
	}
	replaceOp(n, "BlockAttention", graph.Of("zeroesNaN", zeroesNaN), inputs[0], inputs[1], n.Inputs[1], nil)
	setMaskFormula(n, formula, operands)
}

// productBehind returns the float32 MatMul whose matrices v has, perhaps with other batch axes, or nil.
func productBehind(v *graph.Value) *graph.Node {
	matrix := v.Shape[len(v.Shape)-2:]
	for v.Producer != nil && op.Reshapes(v.Producer) {
		v = v.Producer.Inputs[0]
	}
	n := soleProducer(v, "MatMul")
	if n == nil || v.Type != tensor.Float32 || n.Attrs.Flag("transB") || n.Inputs[0].Shape.Len() == 0 || !v.Shape[len(v.Shape)-2:].Equal(matrix) {
		return nil
	}
	return n
}

// readingScores returns a copy of e in which one operand is the kernel's own scores.
func (e *maskExpr) readingScores(scores *graph.Value) *maskExpr {
	term := &maskExpr{term: op.MaskTerm{Op: op.Scores, Type: tensor.Float32}, size: 1}
	return e.substitute(func(x *graph.Value) *maskExpr {
		if x == scores {
			return term
		}
		return operandExpr(x)
	})
}
