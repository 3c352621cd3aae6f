package graph

import "slices"

// Sweep drops the nodes that no output depends on, numbers the values and counts their
// readers. It returns the number of values.
func (g *Graph) Sweep() int {
	for _, v := range g.Inputs {
		v.Readers = 0
	}
	for _, n := range g.Nodes {
		for _, v := range n.Outputs {
			if v.Producer == n {
				v.Readers = 0
			}
		}
	}
	countReads(g.Outputs)
	kept := len(g.Nodes)
	for _, n := range slices.Backward(g.Nodes) {
		if n.Role == Optimize || slices.ContainsFunc(n.Outputs, func(v *Value) bool { return v.Producer == n && v.Readers > 0 }) {
			countReads(n.Inputs)
			kept--
			g.Nodes[kept] = n
		}
	}
	g.Nodes = slices.Delete(g.Nodes, 0, kept)

	count := 0
	number := func(values []*Value) {
		for _, v := range values {
			v.ID = count
			count++
		}
	}
	number(g.Inputs)
	for _, n := range g.Nodes {
		number(n.Outputs)
	}
	return count
}

func countReads(values []*Value) {
	for _, v := range values {
		if v != nil && !v.Constant() {
			v.Readers++
		}
	}
}
