package op

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// LoopCarried is the first input that a Loop carries.
// Its inputs are the trip count, the condition, what it carries and what it
// captures. Its body's are the same, with the trip's number first. The body returns
// the condition, what it carries, and what is stacked from all trips.
const LoopCarried = 2

// Their outputs' shapes come from their subgraphs, which is the specialiser's work.
func init() {
	define(Def{In: Arity{1, many}, Out: Arity{1, many}, Attrs: "then_branch:g! else_branch:g!", Upgrade: checkIf}, "If")
	define(Def{In: Arity{0, many}, Out: Arity{1, many}, Attrs: "body:g!", Upgrade: checkLoop}, "Loop")
}

// Subgraphs returns an If's two branches, the true one first, or a Loop's body.
func Subgraphs(n *graph.Node) []*graph.Graph {
	switch n.Op {
	case "If":
		return []*graph.Graph{n.Attrs.Graph("then_branch"), n.Attrs.Graph("else_branch")}
	case "Loop":
		return []*graph.Graph{n.Attrs.Graph("body")}
	}
	return nil
}

// Carried returns how many values a Loop carries from trip to trip.
func Carried(n *graph.Node) int {
	return len(n.Inputs) - LoopCarried - n.Attrs.Graph("body").Captures
}

// Truth returns the element of a condition.
func Truth(d *tensor.Dense) (bool, error) {
	if d.Type != tensor.Bool || d.Shape.Len() != 1 {
		return false, fmt.Errorf("a condition is %v%v, and should be one bool", d.Type, d.Shape)
	}
	return d.Data[0] != 0, nil
}

// Trips returns the element of a Loop's trip count.
func Trips(d *tensor.Dense) (int, error) {
	if d.Type != tensor.Int64 || d.Shape.Len() != 1 {
		return 0, fmt.Errorf("the trip count is %v%v, and should be one int64", d.Type, d.Shape)
	}
	return int(max(tensor.As[int64](d.Data)[0], 0)), nil
}

func checkIf(n *graph.Node) {
	for _, branch := range Subgraphs(n) {
		if len(branch.Inputs) != branch.Captures || len(n.Inputs) != 1+branch.Captures || len(branch.Outputs) != len(n.Outputs) {
			rejectf("it should have one input, and branches with none and with %d outputs", len(n.Outputs))
		}
	}
}

func checkLoop(n *graph.Node) {
	body, carried := n.Attrs.Graph("body"), Carried(n)
	if carried < 0 || len(body.Inputs) != len(n.Inputs) || len(body.Outputs) <= max(carried, len(n.Outputs)) {
		rejectf("its body's inputs and outputs do not match its own")
	}
	for i, v := range n.Inputs[LoopCarried:] {
		if v == nil {
			rejectf("its input %d is missing", LoopCarried+i)
		}
	}
}
