package graph

import "fmt"

// Verify checks what every pass must preserve: each value is assigned once, before
// its readers, and knows its producer.
func (g *Graph) Verify() error {
	return g.Walk(func(g *Graph) error {
		defined := map[*Value]bool{}
		for _, v := range g.Inputs {
			defined[v] = true
		}
		usable := func(v *Value) bool { return defined[v] || v.Constant() }
		for _, n := range g.Nodes {
			for i, v := range n.Inputs {
				if v != nil && !usable(v) {
					return fmt.Errorf("%s reads input %d before it is assigned", n.Label(), i)
				}
			}
			for i, v := range n.Outputs {
				if defined[v] || v.Producer != n {
					return fmt.Errorf("%s is not the one producer of its output %d", n.Label(), i)
				}
				defined[v] = true
			}
		}
		for i, v := range g.Outputs {
			if !usable(v) {
				return fmt.Errorf("output %d is never assigned", i)
			}
		}
		return nil
	})
}
