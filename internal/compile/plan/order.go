package plan

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

// orders returns the graph in the model's order of nodes and in up to two other orders, sorted so that the
// one that needs the least memory comes first.
func (p *planner) orders() ([]*graph.Graph, error) {
	graphs, need := []*graph.Graph{p.graph}, map[*graph.Graph]int64{p.graph: p.plan.Need}
	for _, order := range []func(*graph.Graph) []*graph.Node{depthFirstOrder, greedyOrder} {
		g := &graph.Graph{Inputs: p.graph.Inputs, Outputs: p.graph.Outputs, Nodes: order(p.graph)}
		if slices.ContainsFunc(graphs, func(other *graph.Graph) bool { return slices.Equal(other.Nodes, g.Nodes) }) {
			continue
		}
		if err := verifyAfter("reordering", g); err != nil {
			return nil, err
		}
		reordered, err := p.planGraph(g, p.options)
		if err != nil {
			return nil, err
		}
		reordered.finish()
		graphs, need[g] = append(graphs, g), reordered.plan.Need
	}
	slices.SortStableFunc(graphs, func(a, b *graph.Graph) int { return cmp.Compare(need[a], need[b]) })
	return graphs, nil
}

// depthFirstOrder finishes each input of a node before it starts the next. It starts with the input whose
// peak exceeds its result by the most, as Sethi-Ullman register allocation does.
func depthFirstOrder(g *graph.Graph) (order []*graph.Node) {
	peak, done := map[*graph.Node]int{}, map[*graph.Node]bool{}
	sorted := func(values []*graph.Value) []*graph.Value {
		values = slices.DeleteFunc(slices.Clone(values), func(v *graph.Value) bool { return v == nil || v.Producer == nil })
		slices.SortStableFunc(values, func(a, b *graph.Value) int {
			return cmp.Compare(peak[b.Producer]-b.Bytes(), peak[a.Producer]-a.Bytes())
		})
		return values
	}
	for _, n := range g.Nodes {
		held := 0
		for _, v := range sorted(n.Inputs) {
			peak[n], held = max(peak[n], held+peak[v.Producer]), held+v.Bytes()
		}
		peak[n] = max(peak[n], held+n.Outputs[0].Bytes())
	}
	var visit func(values []*graph.Value)
	visit = func(values []*graph.Value) {
		for _, v := range sorted(values) {
			if n := v.Producer; !done[n] {
				done[n] = true
				visit(n.Inputs)
				order = append(order, n)
			}
		}
	}
	visit(g.Outputs)
	return order
}

// greedyOrder always runs next the ready node that adds the fewest live bytes.
func greedyOrder(g *graph.Graph) (order []*graph.Node) {
	const maxCompared = 64
	unread, missing := map[*graph.Value]int{}, map[*graph.Node]int{}
	readers := map[*graph.Node][]*graph.Node{}
	var ready []*graph.Node
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			if v != nil && v.Producer != nil {
				unread[v], readers[v.Producer] = v.Readers, append(readers[v.Producer], n)
				missing[n]++
			}
		}
		if missing[n] == 0 {
			ready = append(ready, n)
		}
	}
	growth := func(n *graph.Node) int {
		bytes := n.Outputs[0].Bytes()
		for _, v := range n.Inputs {
			if unread[v] == 1 {
				bytes -= v.Bytes()
			}
		}
		return bytes
	}
	for len(ready) > 0 {
		latest := ready[max(len(ready)-maxCompared, 0):]
		n := slices.MinFunc(latest, func(a, b *graph.Node) int { return cmp.Compare(growth(a), growth(b)) })
		at := len(ready) - len(latest) + slices.Index(latest, n)
		ready, order = slices.Delete(ready, at, at+1), append(order, n)
		for _, v := range n.Inputs {
			unread[v]--
		}
		for _, reader := range readers[n] {
			missing[reader]--
			if missing[reader] == 0 {
				ready = append(ready, reader)
			}
		}
	}
	return order
}
