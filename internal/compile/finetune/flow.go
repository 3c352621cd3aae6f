package finetune

import (
	"iter"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// A flow says where each value of a graph comes from.
type flow struct {
	stored map[*graph.Value]bool
	// varies holds the values that depend on the elements of an input.
	varies map[*graph.Value]bool
	// raw holds those of them that are still an input, at most rearranged, shifted and scaled.
	raw map[*graph.Value]bool
}

var shiftsAndScales = []string{"Add", "Sub", "Mul", "Div"}

func newFlow(g *graph.Graph, stored map[*graph.Value]bool) *flow {
	f := &flow{stored, map[*graph.Value]bool{}, map[*graph.Value]bool{}}
	for _, v := range g.Inputs {
		f.varies[v], f.raw[v] = true, true
	}
	for _, n := range g.Nodes {
		varies, raw := false, slices.Contains(shiftsAndScales, n.Op) || op.Lookup(n.Op).Moves && f.raw[n.Input(0)]
		for i, v := range n.Inputs {
			if f.varies[v] && op.ReadsElements(n, i) {
				varies, raw = true, raw && f.raw[v]
			}
		}
		for _, v := range n.Outputs {
			f.varies[v], f.raw[v] = varies, varies && raw
		}
	}
	return f
}

// constantsReadBy yields the stored constants that a node combines with data, each with the input that it arrives at.
// On its way there, a constant may pass through nodes that read no data, such as a Transpose.
func (f *flow) constantsReadBy(n *graph.Node) iter.Seq2[int, *graph.Value] {
	return func(yield func(int, *graph.Value) bool) {
		if len(n.Outputs) == 0 || !f.varies[n.Outputs[0]] {
			return
		}
		for input, v := range n.Inputs {
			seen := map[*graph.Value]bool{}
			for queue := []*graph.Value{v}; len(queue) > 0 && !isSetting(n, input); queue = queue[1:] {
				at := queue[0]
				if at == nil || f.varies[at] || seen[at] {
					continue
				}
				seen[at] = true
				if _, isStored := f.stored[at]; isStored && !yield(input, at) {
					return
				}
				if at.Producer != nil && op.ReadsElements(at.Producer, 0) {
					queue = append(queue, at.Producer.Inputs...)
				}
			}
		}
	}
}

// normalizes reports whether a node only uses a constant to shift or scale the model's input. Learned weights
// are not subtracted or divided by, but they are added and multiplied by. There, one that has more than
// a number for each channel, like a position embedding, or that is named like a layer's, counts as learned.
func (f *flow) normalizes(n *graph.Node, constant *graph.Value) bool {
	if !f.raw[n.Outputs[0]] || !slices.Contains(shiftsAndScales, n.Op) {
		return false
	}
	if n.Op == "Sub" || n.Op == "Div" {
		return true
	}
	perChannel := slices.Max(append([]int{1}, constant.Shape...)) == constant.Shape.Len()
	named := slices.ContainsFunc([]string{"weight", "bias", "gamma", "beta"}, func(word string) bool { return strings.HasSuffix(constant.Name, word) })
	return perChannel && !named
}
