package graph

import (
	"fmt"
	"slices"
)

// Default is an input that has a default value. The graph reads Value, a constant, so while the input is
// not fed it is folded, packed and streamed like any other weight.
type Default struct {
	Port
	Value *Value
}

// Overriding returns a copy of the model in which the named Defaults are inputs, after the others and in the
// order given. The model's graph must still be as it was loaded, since rewrites fold constants away.
// The copy shares the model's files and weights.
func (m *Model) Overriding(names []string) (*Model, error) {
	out := *m
	out.Graph, out.Inputs, out.Defaults = m.Graph.CloneWithSubgraphs(), slices.Clone(m.Inputs), slices.Clone(m.Defaults)
	for _, name := range names {
		i := slices.IndexFunc(out.Defaults, func(d Default) bool { return d.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the model has no input %q with a default value", name)
		}
		out.Graph.replaceConstant(out.Defaults[i].Value, out.Graph.Input(name))
		out.Inputs = append(out.Inputs, out.Defaults[i].Port)
		out.Defaults = slices.Delete(out.Defaults, i, i+1)
	}
	return &out, nil
}

// replaceConstant makes the readers of a constant read an input instead. Subgraphs receive it as a capture.
func (g *Graph) replaceConstant(constant, input *Value) {
	replace := func(values []*Value) {
		for i, v := range values {
			if v == constant {
				values[i] = input
			}
		}
	}
	replace(g.Outputs)
	for _, n := range g.Nodes {
		replace(n.Inputs)
		var subgraphs []*Graph
		for _, a := range n.Attrs {
			if sub, ok := a.Value.(*Graph); ok {
				subgraphs = append(subgraphs, sub)
			}
		}
		if !slices.ContainsFunc(subgraphs, func(sub *Graph) bool { return sub.reads(constant) }) {
			continue
		}
		n.Inputs = append(n.Inputs, input)
		for _, sub := range subgraphs {
			sub.replaceConstant(constant, sub.Input(input.Name))
			sub.Captures++
		}
	}
}

// reads reports whether g or one of its subgraphs uses v.
func (g *Graph) reads(v *Value) (found bool) {
	_ = g.Walk(func(sub *Graph) error {
		found = found || slices.Contains(sub.Outputs, v) ||
			slices.ContainsFunc(sub.Nodes, func(n *Node) bool { return slices.Contains(n.Inputs, v) })
		return nil
	})
	return found
}
