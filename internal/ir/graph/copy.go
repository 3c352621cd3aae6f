package graph

import "slices"

// Copier copies nodes into another graph without changing the originals. It maps each value to its latest copy.
type Copier map[*Value]*Value

// Values returns the copy of each value, or the value itself if it has no copy, as with a constant.
func (c Copier) Values(values []*Value) []*Value {
	values = slices.Clone(values)
	for i, v := range values {
		if copied := c[v]; copied != nil {
			values[i] = copied
		}
	}
	return values
}

// NewCopy makes and records a new copy of v, which has no producer yet.
func (c Copier) NewCopy(v *Value) *Value {
	c[v] = &Value{Name: v.Name, Type: v.Type, Shape: v.Shape}
	return c[v]
}

// Node appends a copy of n to a graph, reading the copies of its inputs.
func (c Copier) Node(to *Graph, n *Node) *Node {
	copied := &Node{Op: n.Op, Attrs: n.Attrs, Origin: n.Origin, Role: n.Role, Inputs: c.Values(n.Inputs)}
	for _, v := range n.Outputs {
		copied.Outputs = append(copied.Outputs, c.NewCopy(v))
	}
	copied.Produce(copied.Outputs...)
	to.Nodes = append(to.Nodes, copied)
	return copied
}

// Clone returns a copy that shares only constants and attributes.
func (g *Graph) Clone() *Graph {
	c, out := Copier{}, &Graph{}
	for _, v := range g.Inputs {
		out.Inputs = append(out.Inputs, c.NewCopy(v))
	}
	for _, n := range g.Nodes {
		c.Node(out, n)
	}
	out.Outputs = c.Values(g.Outputs)
	return out
}

// CloneWithSubgraphs is like Clone, but copies subgraphs too, so that the copy can be rewritten at any depth.
func (g *Graph) CloneWithSubgraphs() *Graph {
	out := g.Clone()
	out.Captures = g.Captures
	for _, n := range out.Nodes {
		n.Attrs = append(Attrs(nil), n.Attrs...)
		for i, a := range n.Attrs {
			if sub, ok := a.Value.(*Graph); ok {
				n.Attrs[i].Value = sub.CloneWithSubgraphs()
			}
		}
	}
	return out
}
