package tile

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	maxGroups = 128
	// A group has at least minGroupRatio times as many elements as are picked from it.
	minGroupRatio = 32
)

// SplitRankings returns a copy of g in which each TopK, ArgMax and ArgMin over a long axis takes two rounds: it
// picks the best of each group, and then the best of those. The result is the same, ties included, but the first
// round can be tiled along the ranked axis, so that a vocabulary's logits and their weight never exist whole.
// It returns nil if g has no such node.
func SplitRankings(g *graph.Graph) *graph.Graph {
	if !slices.ContainsFunc(g.Nodes, func(n *graph.Node) bool { return rankingOf(n).groups > 1 }) {
		return nil
	}
	g.Sweep()
	g = g.Clone()
	nodes := g.Nodes
	g.Nodes = nil
	for _, n := range nodes {
		if r := rankingOf(n); r.groups > 1 {
			r.split(g, n)
		} else {
			g.Nodes = append(g.Nodes, n)
		}
	}
	return g
}

// A ranking picks the best k along an axis.
type ranking struct{ axis, k, groups int }

// rankingOf returns the zero ranking for a node that cannot be split.
func rankingOf(n *graph.Node) (r ranking) {
	if n.Op != "TopK" && n.Op != "ArgMax" && n.Op != "ArgMin" {
		return r
	}
	x, out := n.Inputs[0], n.Outputs[0]
	if !out.Known() || out.Shape.Len() == 0 || x.Producer == nil || len(x.Shape) == tensor.MaxRank {
		return r
	}
	if n.Op == "TopK" {
		r.axis = op.Axis(n, -1)
		r.k = out.Shape[r.axis]
	} else {
		r.axis, r.k = op.Axis(n, 0), 1
	}
	r.groups = min(x.Shape[r.axis]/(minGroupRatio*r.k), maxGroups)
	return r
}

// split appends to g the nodes that replace n.
func (r ranking) split(g *graph.Graph, n *graph.Node) {
	x := n.Inputs[0]
	value := func(t tensor.DType, sizes ...int) *graph.Value {
		return &graph.Value{Name: n.Outputs[0].Name, Type: t, Shape: slices.Concat(x.Shape[:r.axis], sizes, x.Shape[r.axis+1:])}
	}
	add := func(name string, attrs graph.Attrs, inputs []*graph.Value, outputs ...*graph.Value) *graph.Value {
		return addNode(g, n, name, attrs, inputs, outputs...)
	}
	reshape := func(from, to *graph.Value) *graph.Value {
		return add("Reshape", nil, []*graph.Value{from, op.Ints(to.Shape...)}, to)
	}
	attrs := n.Attrs.With("axis", r.axis)
	if n.Op == "ArgMin" {
		attrs = attrs.With("largest", 0)
	}
	var result *graph.Value // the indices, if they are wanted
	if n.Op != "TopK" || len(n.Outputs) > 1 {
		result = n.Outputs[len(n.Outputs)-1]
	}
	first, second := []*graph.Value{value(x.Type, r.groups, r.k)}, []*graph.Value{value(x.Type, r.k)}
	if n.Op == "TopK" {
		second[0] = n.Outputs[0]
	}
	if result != nil {
		first, second = append(first, value(tensor.Int64, r.groups, r.k)), append(second, value(tensor.Int64, r.k))
	}
	add("GroupTopK", attrs.With("size", x.Shape[r.axis]/r.groups), []*graph.Value{x}, first...)
	add("TopK", attrs, []*graph.Value{reshape(first[0], value(x.Type, r.groups*r.k)), op.Ints(r.k)}, second...)
	if result != nil {
		indices := reshape(first[1], value(tensor.Int64, r.groups*r.k))
		reshape(add("GatherElements", graph.Of("axis", r.axis), []*graph.Value{indices, second[1]}, value(tensor.Int64, r.k)), result)
	}
}
