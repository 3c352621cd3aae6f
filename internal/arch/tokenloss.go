package arch

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// lossPart is how many tokens of the vocabulary have their logits at once. It is fixed, because it decides the order of
// the sums, which the budget must not change.
const lossPart = 2048

// nextTokenLoss returns the sum of each row's weight times the cross-entropy of its logits with its target token.
//
// It goes through the head a part at a time, as flash attention goes through keys, so the logits never exist whole.
// A row's gradient is the mean of the head's rows under the softmax, less the target's row. That mean is summed in
// the same pass, so the backward pass need not compute the logits again.
func (b *decoderBuilder) nextTokenLoss(hidden, targets, weights value) value {
	g, head, x := b.graph, b.Head(), b.do("Detach", hidden)
	var totals, weightedRows value
	for from := 0; from < head.Rows; from += lossPart {
		part := head.Slice(from, min(from+lossPart, head.Rows))
		logits := b.capLogits(op.Linear(g, x, part))
		n := graph.NewNode("PartialSoftmax", []value{logits, targets, totals}, 3)
		n.Attrs, g.Nodes = graph.Of("from", from), append(g.Nodes, n)
		if weightedRows != nil {
			weightedRows = b.do("Mul", weightedRows, n.Outputs[2])
		}
		totals, weightedRows = n.Outputs[1], op.LinearGrad(g, b.timesCapSlope(n.Outputs[0], logits), part, weightedRows)
	}
	total := func(column int) value { return b.do("Slice", totals, op.Ints(column), op.Ints(column+1), op.Ints(1)) }
	weights = b.do("Reshape", weights, op.Ints(-1, 1))
	losses := b.do("Add", b.do("Sub", total(op.SoftmaxMax), total(op.SoftmaxTarget)), b.do("Log", total(op.SoftmaxSum)))
	loss := g.Add("ReduceSum", graph.Of("keepdims", 0), b.do("Mul", losses, weights))

	targetRows := b.timesCapSlope(op.Embedding(g, targets, head), total(op.SoftmaxTarget))
	gradient := b.do("Mul", b.do("Sub", b.do("Div", weightedRows, total(op.SoftmaxSum)), targetRows), weights)
	return b.do("WithGradient", loss, hidden, gradient)
}

// timesCapSlope multiplies x by the slope that capLogits has where it gives some logits.
func (b *decoderBuilder) timesCapSlope(x, capped value) value {
	if b.Config.logitCap == 0 {
		return x
	}
	tanh := b.times(capped, 1/b.Config.logitCap)
	return b.do("Mul", x, b.do("Sub", op.Number(tensor.Float32, 1), b.do("Mul", tanh, tanh)))
}
