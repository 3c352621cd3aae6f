package graph

import (
	"errors"
	"fmt"
)

// Verify checks what every rewrite must preserve, in g and its subgraphs:
//
//   - Each value is assigned once, before it is read, and points to the node that produces it.
//   - A subgraph reads no value of an outer graph, and its node passes what it captures.
//   - A constant has the type and shape of its elements.
func (g *Graph) Verify() error {
	return g.Walk(func(g *Graph) error {
		verifier, err := NewVerifier(g)
		if err != nil {
			return err
		}
		for _, n := range g.Nodes {
			if err := verifier.Add(n); err != nil {
				return err
			}
		}
		for i, v := range g.Outputs {
			if err := verifier.CheckValue(v); err != nil {
				return fmt.Errorf("output %d of the graph %w", i, err)
			}
		}
		return nil
	})
}

// Verifier makes the checks of Verify one node at a time, for a graph that is still being rewritten.
type Verifier struct {
	assigned map[*Value]bool
}

// NewVerifier checks the inputs of g, and returns a verifier for which only they are assigned.
func NewVerifier(g *Graph) (*Verifier, error) {
	if g.Captures < 0 || g.Captures > len(g.Inputs) {
		return nil, fmt.Errorf("a graph with %d inputs has %d captures", len(g.Inputs), g.Captures)
	}
	assigned := map[*Value]bool{}
	for i, v := range g.Inputs {
		if v == nil || assigned[v] || v.Producer != nil {
			return nil, fmt.Errorf("input %d of the graph is missing, repeated or produced by a node", i)
		}
		assigned[v] = true
	}
	return &Verifier{assigned}, nil
}

// Add checks the next node, and records that its outputs are assigned.
func (c *Verifier) Add(n *Node) error {
	if err := c.CheckInputs(n); err != nil {
		return err
	}
	for i, v := range n.Outputs {
		if v == nil || c.assigned[v] || v.Producer != n || v.Constant() {
			return fmt.Errorf("%s is not the only source of its output %d", n.Op, i)
		}
		c.assigned[v] = true
	}
	return nil
}

// CheckInputs checks that n could run after the nodes that have been added.
func (c *Verifier) CheckInputs(n *Node) error {
	for i, v := range n.Inputs {
		if v == nil {
			continue
		}
		if err := c.CheckValue(v); err != nil {
			return fmt.Errorf("input %d of %s %w", i, n.Label(), err)
		}
	}
	for _, a := range n.Attrs {
		if sub, ok := a.Value.(*Graph); ok && sub.Captures > len(n.Inputs) {
			return fmt.Errorf("%s has %d inputs, but its %s captures %d", n.Label(), len(n.Inputs), a.Name, sub.Captures)
		}
	}
	return nil
}

// CheckValue checks that v can be read after the nodes that have been added. The caller puts the value's name before the error.
func (c *Verifier) CheckValue(v *Value) error {
	switch {
	case v == nil:
		return errors.New("is missing")
	case v.Const != nil && (v.Const.Type != v.Type || !v.Const.Shape.Equal(v.Shape)):
		return fmt.Errorf("is %v%v, but its elements are %v%v", v.Type, v.Shape, v.Const.Type, v.Const.Shape)
	case v.Weight != nil && (v.Weight.Type != v.Type || !v.Weight.Shape.Equal(v.Shape)):
		return fmt.Errorf("is %v%v, but its weight is %v%v", v.Type, v.Shape, v.Weight.Type, v.Weight.Shape)
	case !v.Constant() && !c.assigned[v]:
		return errors.New("is read before it is assigned")
	}
	return nil
}
