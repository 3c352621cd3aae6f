package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	const attrs = "ignore_index:i reduction:s"
	define(Def{In: Arity{2, 3}, Attrs: attrs, Expand: func(b Builder, n *graph.Node) []*graph.Value {
		return one(likelihoodLoss(b, n, n.Inputs[0]))
	}}, "NegativeLogLikelihoodLoss")
	define(Def{In: Arity{2, 3}, Out: Arity{1, 2}, Attrs: attrs, Expand: func(b Builder, n *graph.Node) []*graph.Value {
		needRank(n.Inputs[0], "the scores", 2, tensor.MaxRank)
		logs := b.Add("LogSoftmax", graph.Of("axis", 1), n.Inputs[0])
		return []*graph.Value{likelihoodLoss(b, n, logs), logs}
	}}, "SoftmaxCrossEntropyLoss")
}

// likelihoodLoss computes the loss from log-probabilities, by picking each label's entry along axis 1.
func likelihoodLoss(b Builder, n *graph.Node, logs *graph.Value) *graph.Value {
	t, labels := commonType(tensor.IsFloat, logs, n.Input(2)), n.Inputs[1]
	commonType(isIndex, labels)
	needRank(logs, "the scores", 2, tensor.MaxRank)
	needShape(labels, "the labels", slices.Delete(slices.Clone(logs.Shape), 1, 2)...)
	needShape(n.Input(2), "the weight", logs.Shape[1])
	ignored, weights := Full(b, tensor.Bool, 0), Full(b, t, 1, labels.Shape...)
	if n.Attrs.Has("ignore_index") {
		ignored = b.Add("Equal", nil, labels, Number(labels.Type, float64(n.Attrs.Int("ignore_index", 0))))
		labels = b.Add("Where", nil, ignored, Number(labels.Type, 0), labels)
	}
	if byClass := n.Input(2); byClass != nil {
		weights = b.Add("Gather", nil, byClass, labels)
	}
	picked := b.Add("GatherElements", graph.Of("axis", 1, "fromStart", 1), logs, b.Add("Unsqueeze", nil, labels, Ints(1)))
	counted := func(v *graph.Value) *graph.Value { return b.Add("Where", nil, ignored, Number(t, 0), v) }
	total := func(v *graph.Value) *graph.Value { return b.Add("ReduceSum", graph.Of("keepdims", 0), v) }
	losses := counted(b.Add("Neg", nil, b.Add("Mul", nil, Reshape(b, picked, labels.Shape...), weights)))
	switch choice(n, "reduction", "mean", "sum", "none") {
	case "none":
		return losses
	case "sum":
		return total(losses)
	}
	return b.Add("Div", nil, total(losses), total(counted(weights)))
}
