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

// nodeID numbers a node of a swept graph. The numbers are less than countValues.
func nodeID(n *graph.Node) int { return n.Outputs[0].ID }

func countValues(g *graph.Graph) int {
	count := len(g.Inputs)
	for _, n := range g.Nodes {
		count += len(n.Outputs)
	}
	return count
}

func isComputed(v *graph.Value) bool { return v != nil && v.Producer != nil }

// depthFirstOrder finishes each input of a node before it starts the next. It starts with the input whose
// peak exceeds its result by the most, as Sethi-Ullman register allocation does.
func depthFirstOrder(g *graph.Graph) []*graph.Node {
	count := countValues(g)
	peak, started := make([]int, count), make([]bool, count)
	var buffer []*graph.Value
	sorted := func(values []*graph.Value) []*graph.Value { // valid until the next call
		buffer = slices.DeleteFunc(append(buffer[:0], values...), func(v *graph.Value) bool { return !isComputed(v) })
		slices.SortStableFunc(buffer, func(a, b *graph.Value) int {
			return cmp.Compare(peak[nodeID(b.Producer)]-b.Bytes(), peak[nodeID(a.Producer)]-a.Bytes())
		})
		return buffer
	}
	for _, n := range g.Nodes {
		most, held := 0, 0
		for _, v := range sorted(n.Inputs) {
			most, held = max(most, held+peak[nodeID(v.Producer)]), held+v.Bytes()
		}
		peak[nodeID(n)] = max(most, held+n.Outputs[0].Bytes())
	}

	// The stack is explicit because a graph may be a million nodes deep.
	type visit struct {
		node       *graph.Node
		inputsDone bool
	}
	var stack []visit
	push := func(values []*graph.Value) {
		for _, v := range slices.Backward(sorted(values)) {
			stack = append(stack, visit{node: v.Producer})
		}
	}
	order := make([]*graph.Node, 0, len(g.Nodes))
	for push(g.Outputs); len(stack) > 0; {
		top := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if top.inputsDone {
			order = append(order, top.node)
		} else if !started[nodeID(top.node)] {
			started[nodeID(top.node)] = true
			stack = append(stack, visit{top.node, true})
			push(top.node.Inputs)
		}
	}
	return order
}

// greedyOrder always runs next the ready node that adds the fewest live bytes.
func greedyOrder(g *graph.Graph) []*graph.Node {
	const maxCompared = 64
	type nodeState struct {
		growth  int // the bytes of its result, less those of the inputs that only it still has to read
		missing int // inputs that are not computed yet
		readers []*graph.Node
	}
	type valueState struct {
		unread int
		// readerSum adds up the IDs of the nodes that still have to read it, counting an output of the graph as -1.
		// When one read is left, that is the reader's ID.
		readerSum int
	}
	count := countValues(g)
	nodes, values := make([]nodeState, count), make([]valueState, count)
	creditLastReader := func(v *graph.Value) {
		if state := values[v.ID]; state.unread == 1 && state.readerSum >= 0 {
			nodes[state.readerSum].growth -= v.Bytes()
		}
	}
	for _, v := range g.Outputs {
		if isComputed(v) {
			values[v.ID].unread++
			values[v.ID].readerSum--
		}
	}
	var ready []*graph.Node
	for _, n := range g.Nodes {
		state := &nodes[nodeID(n)]
		state.growth = n.Outputs[0].Bytes()
		for _, v := range n.Inputs {
			if isComputed(v) {
				producer := &nodes[nodeID(v.Producer)]
				producer.readers = append(producer.readers, n)
				values[v.ID].unread++
				values[v.ID].readerSum += nodeID(n)
				state.missing++
			}
		}
		if state.missing == 0 {
			ready = append(ready, n)
		}
	}
	for _, n := range g.Nodes {
		for _, v := range n.Outputs {
			creditLastReader(v)
		}
	}

	order := make([]*graph.Node, 0, len(g.Nodes))
	for len(ready) > 0 {
		best := max(len(ready)-maxCompared, 0)
		for i := best + 1; i < len(ready); i++ {
			if nodes[nodeID(ready[i])].growth < nodes[nodeID(ready[best])].growth {
				best = i
			}
		}
		n := ready[best]
		ready, order = slices.Delete(ready, best, best+1), append(order, n)
		for _, v := range n.Inputs {
			if isComputed(v) {
				values[v.ID].unread--
				values[v.ID].readerSum -= nodeID(n)
				creditLastReader(v)
			}
		}
		for _, reader := range nodes[nodeID(n)].readers {
			state := &nodes[nodeID(reader)]
			state.missing--
			if state.missing == 0 {
				ready = append(ready, reader)
			}
		}
	}
	return order
}
