package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// These operators let a cross-entropy and its gradient be computed from a part of the classes at a time.

// The columns of PartialSoftmax's totals, which are over all the classes so far.
const (
	SoftmaxMax    = iota // the largest logit
	SoftmaxSum           // the sum of exp(logit - the largest)
	SoftmaxTarget        // the logit of the right class, once that has come
	SoftmaxTotals
)

func init() {
	// PartialSoftmax takes the logits [rows, classes] of consecutive classes, of which the first is "from", an int32
	// vector of the right classes, and the totals [rows, SoftmaxTotals] of the earlier classes, unless there are none.
	// It gives exp(logit - the largest so far), the new totals, and for each row the factor [rows, 1] that brings the
	// earlier exponentials to the new largest logit.
	define(Def{Internal: true, Infer: inferPartialSoftmax}, "PartialSoftmax")
	// WithGradient returns input 0, a single number that was computed from input 1. Input 2 is its gradient with respect
	// to input 1, which the forward pass found along the way. Where no gradient is taken, nothing needs that input.
	define(Def{Internal: true, Lower: func(_ Builder, n *graph.Node) *graph.Value { return n.Inputs[0] }, Infer: func(n *graph.Node) {
		needSingle(n.Inputs[0], "the result")
		needShape(n.Inputs[2], "the gradient", n.Inputs[1].Shape...)
		likeInput(n)
	}}, "WithGradient")
}

func inferPartialSoftmax(n *graph.Node) {
	logits, targets, totals := n.Inputs[0], n.Inputs[1], n.Input(2)
	commonType(tensor.IsFloat, logits, totals)
	needRank(logits, "the logits", 2, 2)
	rows := logits.Shape[0]
	commonType(func(t tensor.DType) bool { return t == tensor.Int32 }, targets)
	needShape(targets, "the right classes", rows)
	if totals != nil {
		needShape(totals, "the totals", rows, SoftmaxTotals)
	}
	likeInput(n)
	setOutput(n, 1, logits.Type, tensor.Shape{rows, SoftmaxTotals})
	setOutput(n, 2, logits.Type, tensor.Shape{rows, 1})
}
