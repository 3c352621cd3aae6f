package autodiff

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(topKGradient, "TopK") }

// topKGradient treats the values as gathered at the indices, which it computes again if the node lacks them.
func topKGradient(r *backprop, n *graph.Node, dy value) {
	outputs := n.Outputs
	if len(outputs) == 1 {
		outputs = r.AddMany("TopK", n.Attrs, 2, n.Inputs...)
	}
	rules["GatherElements"](r, &graph.Node{
		Op: "GatherElements", Attrs: graph.Of("axis", op.Axis(n, -1)), Inputs: []value{n.Inputs[0], outputs[1]}, Outputs: n.Outputs[:1],
	}, dy)
}
