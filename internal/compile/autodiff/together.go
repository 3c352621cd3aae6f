package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/collective"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// addCollectives is addUpdates for a step that several ranks take together. The vote takes the place of the check of the loss.
func (u *updater) addCollectives(gradients []value) error {
	g, step := u.graph, u.step
	nodes := collective.Nodes{Terms: step.Ranks, HasState: step.Method.States() > 0}
	if !step.Given {
		nodes.Loss = g.Outputs[0]
	}
	for i, at := range step.Parameters {
		state := u.stateInputs(tensor.Shape{step.Ranks.Trainer.ShardLen(g.Inputs[at].Shape)})
		nodes.Parameters = append(nodes.Parameters, collective.Parameter{
			Value: g.Inputs[at], Gradient: gradients[i],
			Update: func(gradient, rows, scale value, first, count int) {
				inputs := []value{op.UpdateParameter: g.Inputs[at], op.UpdateGradient: gradient, op.UpdateNumbers: u.numbers, op.UpdateScale: scale, op.UpdateRows: rows}
				u.Add("Update", graph.Of("rule", step.Method, "first", first, "count", count), append(inputs, state...)...).Producer.Origin = u.origin(i)
			},
		})
	}
	if step.ClipNorm {
		if err := u.Build(graph.Backward, &graph.Node{}, func() { nodes.NormLimit = u.normLimit() }); err != nil {
			return err
		}
	}
	return u.Build(graph.Optimize, &graph.Node{}, func() { nodes.Add(u, g) })
}

// isOrdered reports whether a node is an update or a collective, whose place in the graph is chosen last.
func isOrdered(n *graph.Node) bool { return n.Op == "Update" || op.CollectiveOf(n) != nil }

// keepInOrder takes the earliest position at which each update and collective could run. It delays them so that
// none passes another, since all ranks must send in one order. The vote starts after the forward pass, and is
// waited for only when the first bucket is ready.
func keepInOrder(nodes []*graph.Node, positions []int, forwardEnd int) {
	latest := forwardEnd
	for i := range positions {
		latest = max(latest, positions[i])
		positions[i] = latest
	}
	if i := slices.IndexFunc(nodes, func(n *graph.Node) bool { return n.Op == op.VoteWait }); i >= 0 {
		positions[i] = positions[i+1]
	}
}
