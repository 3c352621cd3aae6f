package op

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// LoopCarried is the index of a Loop's first loop-carried input.
//
// A Loop's inputs are the maximum number of iterations, the condition, the loop-carried values and the values
// that its body captures. The body has the same inputs, except that the first is the number of the current
// iteration. It returns the condition, the loop-carried values, and the values to stack over all iterations.
const LoopCarried = 2

// These attributes of a Loop, which only a rewrite sets, list loop-carried sequences that grow in place. In place
// of such a sequence, the body returns a sequence of items to append, or the result of an Insertion.
const (
	LoopAppends = "appends"
	LoopInserts = "inserts"
)

// If and Loop have no shape rule, since specialisation finds their outputs' shapes from their subgraphs.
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

// Carried returns how many values a Loop carries from one iteration to the next.
func Carried(n *graph.Node) int {
	return len(n.Inputs) - LoopCarried - n.Attrs.Graph("body").Captures
}

// Truth reads the condition of an If or a Loop.
func Truth(d *tensor.Dense) (bool, error) {
	if d.Type != tensor.Bool || d.Shape.Len() != 1 {
		return false, fmt.Errorf("a condition is %v%v, and should be one bool", d.Type, d.Shape)
	}
	return d.Data[0] != 0, nil
}

// Iterations reads a Loop's maximum number of iterations, which ONNX calls its trip count.
func Iterations(d *tensor.Dense) (int, error) {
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
