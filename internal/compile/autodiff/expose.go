package autodiff

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Exposed is what Expose did to a graph.
type Exposed struct {
	// Values are the constants that became inputs. The first Parameters of them are trained, and the rest are
	// running statistics.
	Values     []*graph.Value
	Parameters int
	// Assigned has, for each added output, the input whose new value it is.
	Assigned []int
	// TakesKey means that the last input is a key for random numbers.
	TakesKey bool
}

// Expose turns a model's weights and running statistics into inputs. The keys of stored are the constants
// that can be written back to the model's file, and its values say whether each is an initializer.
func Expose(g *graph.Graph, stored map[*graph.Value]bool, frozen func(name string) bool) *Exposed {
	e, inputs := &Exposed{}, graph.Copier{}
	expose := func(v value) {
		e.Values, inputs[v] = append(e.Values, v), g.Input(v.Name)
	}
	weights, readers := weightsOf(g, stored)
	for _, v := range weights {
		if frozen == nil || !frozen(v.Name) {
			expose(v)
		}
	}
	e.Parameters = len(e.Values)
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

// weightsOf returns the constants that training should change, and how often each constant is read.
func weightsOf(g *graph.Graph, stored map[*graph.Value]bool) (weights []value, readers map[value]int) {
	fixed, ofLayer, readers := map[value]bool{}, map[value]bool{}, map[value]int{}
	_ = g.Walk(func(sub *graph.Graph) error {
		for _, n := range slices.Backward(sub.Nodes) {
			passesOn := op.Lookup(n.Op).Moves && op.ReadsElements(n, 0) && slices.ContainsFunc(n.Outputs, func(v value) bool { return fixed[v] })
			for i, v := range n.Inputs {
				readers[v]++
				fixed[v] = fixed[v] || sub != g || passesOn || isSetting(n, i)
				ofLayer[v] = ofLayer[v] || i > 0 && slices.Contains(layers, n.Op)
			}
		}
		return nil
	})
	var constants []value
	for _, n := range g.Nodes {
		for _, v := range n.Inputs {
			initializer, ok := stored[v]
			switch {
			case !ok || fixed[v] || v.Type != tensor.Float32 || v.Shape.Len() == 0 || v.Shape.Len() == 1 && !ofLayer[v]:
			case initializer:
				weights = append(weights, v)
			default:
				constants = append(constants, v)
			}
			fixed[v] = true // so that it is listed only once
		}
	}
	if weights == nil {
		return constants, readers
	}
	return weights, readers
}

var layers = []string{"Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization", "RMSNormalization", "PRelu"}

// isSetting reports whether an input configures its node, rather than being something to learn.
func isSetting(n *graph.Node, input int) bool {
	switch n.Op {
	case "BatchNormalization":
		return input >= 3
	case "Clip", "Pow", "Pad", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
		return input > 0
	}
	return slices.Contains(op.Lookup(n.Op).ValueInputs, input)
}
