package autodiff

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Exposed is what Expose did to a graph.
type Exposed struct {
	// Values are the constants that became inputs: the weights, and then the running statistics.
	Values []*graph.Value
	// Assigned has, for each added output, the input whose new value it is.
	Assigned []int
	// TakesKey means that the last input is a key for random numbers.
	TakesKey bool
}

// Expose turns some of a model's weights, and its running statistics, into inputs. The keys of stored are the
// constants that can be written back to the model's file.
func Expose(g *graph.Graph, stored map[*graph.Value]bool, weights []*graph.Value) *Exposed {
	e, inputs := &Exposed{}, graph.Copier{}
	expose := func(v value) {
		e.Values, inputs[v] = append(e.Values, v), g.Input(v.Name)
	}
	for _, v := range weights {
		expose(v)
	}
	readers := countReaders(g)
	var dropouts []*graph.Node
	for _, n := range g.Nodes {
		if n.Op == "Dropout" {
			dropouts = append(dropouts, n)
		}
		if n.Op != "BatchNormalization" || !n.Attrs.Flag("training_mode") {
			continue
		}
		n.Attrs = n.Attrs.With("unbiased", 1)
		for len(n.Outputs) < 3 {
			n.Produce(append(n.Outputs, new(graph.Value))...)
		}
		for i, v := range n.Inputs[3:] {
			if _, ok := stored[v]; ok && readers[v] == 1 && v.Type == tensor.Float32 && len(v.Shape) == 1 {
				e.Assigned, g.Outputs = append(e.Assigned, len(g.Inputs)), append(g.Outputs, n.Outputs[1+i])
				expose(v)
			}
		}
	}
	for _, n := range g.Nodes {
		n.Inputs = inputs.Values(n.Inputs)
	}
	g.Outputs, e.TakesKey = inputs.Values(g.Outputs), dropouts != nil
	if e.TakesKey {
		key := g.Input("")
		for i, n := range dropouts {
			n.Attrs = n.Attrs.With("seed", i)
			n.SetInput(op.DropoutKey, key)
		}
	}
	return e
}

// countReaders returns how often each value is read, in a graph and its subgraphs.
func countReaders(g *graph.Graph) map[value]int {
	readers := map[value]int{}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			for _, v := range n.Inputs {
				readers[v]++
			}
		}
		return nil
	})
	return readers
}

// ForEvaluation returns a copy of an exposed graph in which Dropout does nothing, and BatchNormalization uses its
// running statistics and leaves them alone. The copy takes no key and has no added outputs. It is nil if it would not differ.
func (e *Exposed) ForEvaluation(exposed *graph.Graph) *graph.Graph {
	g, differs := exposed.CloneWithSubgraphs(), false
	g.Outputs = g.Outputs[:len(g.Outputs)-len(e.Assigned)]
	if e.TakesKey {
		g.Inputs = g.Inputs[:len(g.Inputs)-1]
	}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range sub.Nodes {
			switch {
			case n.Op == "Dropout":
				n.Inputs, differs = n.Inputs[:1], true
			case n.Op == "BatchNormalization" && n.Attrs.Flag("training_mode"):
				n.Attrs, n.Outputs, differs = n.Attrs.With("training_mode", 0), n.Outputs[:1], true
			}
		}
		return nil
	})
	if !differs {
		return nil
	}
	return g
}
