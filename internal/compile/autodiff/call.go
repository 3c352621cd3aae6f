package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Call is a differentiable call as two lowered graphs.
type Call struct {
	// Forward gives the outputs, and after them the other values that backward nodes read.
	Forward *graph.Graph
	// Backward takes the saved values and then a gradient for each output in Seeded. It returns the gradient
	// of each wanted input.
	Backward *graph.Graph
	// Saved has indexes into Forward's inputs followed by its outputs. Seeded has indexes into its outputs.
	Saved, Seeded []int
}

// Split differentiates g with respect to the wanted inputs, and splits it into a forward and a backward
// graph. Only the first results outputs are differentiable.
func Split(d target.Target, g *graph.Graph, wanted []int, results int) (*Call, error) {
	call, inputs, outputs, b := &Call{}, len(g.Inputs), len(g.Outputs), rewrite.NewBuilder(d, g)
	seeds := make([]value, results)
	for i, v := range g.Outputs[:results] {
		if v.Type == tensor.Float32 {
			seeds[i], call.Seeded = g.Input(""), append(call.Seeded, i)
			seeds[i].Type, seeds[i].Shape = v.Type, v.Shape
		}
	}
	found, err := gradientsOrZeros(b, g, wanted, seeds)
	if err != nil {
		return nil, err
	}
	g.Outputs = append(g.Outputs, found...)
	if err := rewrite.Lower(d, g); err != nil {
		return nil, err
	}
	g = newCheckpointer(g, false).cheapest()

	call.Forward = &graph.Graph{Inputs: g.Inputs[:inputs], Outputs: slices.Clone(g.Outputs[:outputs])}
	call.Backward = &graph.Graph{Outputs: g.Outputs[outputs:]}
	saved, outputIndex := map[value]bool{}, map[value]int{}
	for i, v := range slices.Backward(call.Forward.Outputs) {
		outputIndex[v] = i
	}
	save := func(values []value) {
		for _, v := range values {
			if isVariable(v) && !saved[v] && (v.Producer == nil && v.ID < inputs || v.Producer != nil && v.Producer.Role == graph.Forward) {
				saved[v], call.Backward.Inputs, call.Saved = true, append(call.Backward.Inputs, v), append(call.Saved, call.keep(v, outputIndex))
			}
		}
	}
	for _, n := range g.Nodes {
		if n.Role == graph.Forward {
			call.Forward.Nodes = append(call.Forward.Nodes, n)
		} else {
			call.Backward.Nodes = append(call.Backward.Nodes, n)
			save(n.Inputs)
		}
	}
	save(call.Backward.Outputs)
	call.Backward.Inputs = append(call.Backward.Inputs, g.Inputs[inputs:]...)
	call.Backward = call.Backward.Clone()
	call.Backward.Sweep()
	return call, nil
}

// keep makes a value an output of the forward graph, unless it is an input, and returns its index for
// Saved. It is called once for each value. outputIndex has the values that were outputs from the start.
func (c *Call) keep(v value, outputIndex map[value]int) int {
	if v.Producer == nil {
		return v.ID
	}
	at, isOutput := outputIndex[v]
	if !isOutput {
		at = len(c.Forward.Outputs)
		c.Forward.Outputs = append(c.Forward.Outputs, v)
	}
	return len(c.Forward.Inputs) + at
}

func isVariable(v value) bool { return v != nil && !v.Constant() }

func gradientsOrZeros(b *rewrite.Builder, g *graph.Graph, wanted []int, seeds []value) ([]value, error) {
	inputs := make([]value, len(wanted))
	for i, at := range wanted {
		inputs[i] = g.Inputs[at]
	}
	found, err := gradients(b, g, inputs, seeds)
	if err != nil {
		return nil, err
	}
	return found, b.Build(graph.Backward, &graph.Node{}, func() {
		for i, v := range inputs {
			if found[i] == nil {
				found[i] = op.Full(b, v.Type, 0, v.Shape...)
			}
		}
	})
}
