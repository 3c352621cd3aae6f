package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// growSequences finds the sequences to which a Loop's body only adds items. It makes the body return just
// those items, which the Loop then adds in place. Otherwise each iteration would copy the whole sequence.
func growSequences(d target.Target, g *graph.Graph) error {
	if d.Host() != d { // only the host can edit a sequence, so another device would have to copy it anyway
		return nil
	}
	return g.Walk(func(g *graph.Graph) error {
		for _, n := range g.Nodes {
			if n.Op == "Loop" {
				growCarried(n)
			}
		}
		return nil
	})
}

func growCarried(loop *graph.Node) {
	body := op.Subgraphs(loop)[0]
	mark := func(attr string, i int) {
		loop.Attrs = loop.Attrs.With(attr, append(slices.Clone(loop.Attrs.Ints(attr)), i))
		body.Sweep()
	}
	for i := range op.Carried(loop) {
		base, result := body.Inputs[op.LoopCarried+i], body.Outputs[1+i]
		if n := result.Producer; n != nil && n.Op == "SequenceInsert" && n.Input(2) != nil && n.Inputs[0] == base && result.Readers == 1 {
			n.Op, n.Inputs = "Insertion", n.Inputs[1:]
			mark(op.LoopInserts, i)
			continue
		}
		// Types are not known yet, and a body may also pass on a tensor unchanged.
		var a appendChain
		if a.trace(body, base, 1+i) && (a.appends || len(queries(body, base)) > 0) {
			for _, edit := range a.edits {
				edit()
			}
			mark(op.LoopAppends, i)
		}
	}
}

// An appendChain is the nodes that lead from a sequence to the same sequence with more items at its end.
type appendChain struct {
	appends bool     // a node of the chain appends an item
	edits   []func() // make the chain start from an empty sequence, so that it gives only the new items
}

// trace reports whether an output of g comes from its input base by such a chain. The sequences in
// between may be read only by SequenceAt and SequenceLength.
func (a *appendChain) trace(g *graph.Graph, base *graph.Value, output int) bool {
	link := &g.Outputs[output]
	for *link != base {
		v := *link
		if v.Producer == nil {
			return false
		}
		if v.Readers > 1 {
			readers := queries(g, v)
			if v.Readers > 1+len(readers) {
				return false
			}
			for _, n := range readers {
				a.edits = append(a.edits, func() { n.Op, n.Inputs = "Joined"+n.Op, append(slices.Clone(n.Inputs), base) })
			}
		}
		if a.traceBranches(v, base) {
			return true
		}
		link = a.extended(v)
		if link == nil {
			return false
		}
	}
	a.edits = append(a.edits, func() {
		empty := graph.NewNode("SequenceEmpty", nil, 1)
		*link, g.Nodes = empty.Outputs[0], slices.Insert(g.Nodes, 0, empty)
		g.Sweep()
	})
	return true
}

// traceBranches reports whether v comes from an If whose branches both have a chain from base. Unlike
// those of an If further along the chain, they get the whole sequence, and so may read it.
func (a *appendChain) traceBranches(v, base *graph.Value) bool {
	n, inner := v.Producer, appendChain{}
	input := slices.Index(n.Inputs, base)
	if n.Op != "If" || input < 1 {
		return false
	}
	for _, branch := range op.Subgraphs(n) {
		if !inner.trace(branch, branch.Inputs[input-1], slices.Index(n.Outputs, v)) {
			return false
		}
	}
	a.appends, a.edits = a.appends || inner.appends, append(a.edits, inner.edits...)
	return true
}

// extended returns the input of v's producer to which it adds items without reading it, or nil.
func (a *appendChain) extended(v *graph.Value) **graph.Value {
	n := v.Producer
	output, subgraphs := slices.Index(n.Outputs, v), op.Subgraphs(n)
	switch {
	case n.Op == "Identity":
		return &n.Inputs[0]
	case n.Op == "SequenceInsert" && n.Input(2) == nil:
		a.appends = true
		return &n.Inputs[0]
	case n.Op == "Loop" && slices.Contains(n.Attrs.Ints(op.LoopAppends), output) && subgraphs[0].Inputs[op.LoopCarried+output].Readers == 0:
		a.appends = true
		return &n.Inputs[op.LoopCarried+output]
	case n.Op == "If":
		if input := a.source(subgraphs[0], output); input >= 0 && input == a.source(subgraphs[1], output) {
			return &n.Inputs[1+input]
		}
	}
	return nil
}

// source returns the input of g from which a chain that nothing else reads leads to an output, or -1.
func (a *appendChain) source(g *graph.Graph, output int) int {
	for link := &g.Outputs[output]; link != nil && (*link).Readers == 1; link = a.extended(*link) {
		if (*link).Producer == nil {
			return slices.Index(g.Inputs, *link)
		}
	}
	return -1
}

// queries returns the nodes that read an item or the length of a sequence.
func queries(g *graph.Graph, sequence *graph.Value) (nodes []*graph.Node) {
	for _, n := range g.Nodes {
		if (n.Op == "SequenceAt" || n.Op == "SequenceLength") && n.Inputs[0] == sequence {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
