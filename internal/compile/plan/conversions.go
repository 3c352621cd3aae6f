package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// convertedInputs is the attribute in which deferConversions leaves a node's original inputs.
const convertedInputs = "convertedInputs"

// A conversions holds the inputs of a node that are computed from a weight, by index.
type conversions struct{ inputs map[int]*graph.Value }

// deferConversions takes the conversions of weights, such as a Cast, out of a specialised graph if their reader's
// shapes depend on data. They become part of that reader's call, where they can be fused into it or sliced
// with it. Otherwise the converted weight would have to exist whole.
func deferConversions(g *graph.Graph) {
	changed := false
	for _, n := range g.Nodes {
		if n.Outputs[0].Known() || op.Subgraphs(n) != nil {
			continue
		}
		deferred := map[int]*graph.Value{}
		for i, v := range n.Inputs {
			decidesShape := slices.Contains(op.Lookup(n.Op).ValueInputs, i) // the call must be given its elements
			if w := convertedWeight(v); w != nil && w != v && !decidesShape {
				deferred[i], n.Inputs[i] = v, w
			}
		}
		if len(deferred) > 0 {
			n.Attrs, changed = n.Attrs.With(convertedInputs, &conversions{deferred}), true
		}
	}
	if changed {
		g.Sweep()
	}
}

// convertedWeight returns the large weight that v is, or is converted from. It returns nil for any other value.
func convertedWeight(v *graph.Value) *graph.Value {
	for isComputed(v) {
		n := v.Producer
		isVariable := func(in *graph.Value) bool { return in != nil && !in.Constant() }
		if n.Op != "Cast" && n.Op != "Dequantize" && n.Op != "Transpose" || slices.ContainsFunc(n.Inputs[1:], isVariable) {
			return nil
		}
		v = n.Inputs[0]
	}
	if v == nil || v.Weight == nil || v.Const != nil {
		return nil
	}
	return v
}

// restoreConversions adds to g the conversions that were deferred for n, and makes n read them.
func restoreConversions(g *graph.Graph, n *graph.Node) {
	deferred := graph.Get[*conversions](n.Attrs, convertedInputs, nil)
	if deferred == nil {
		return
	}
	n.Attrs = slices.DeleteFunc(slices.Clone(n.Attrs), func(a graph.Attr) bool { return a.Name == convertedInputs })
	for i := range n.Inputs {
		var chain []*graph.Node
		for v := deferred.inputs[i]; isComputed(v); v = v.Producer.Inputs[0] {
			chain = append(chain, v.Producer)
		}
		copier := graph.Copier{}
		for _, step := range slices.Backward(chain) {
			n.Inputs[i] = copier.Node(g, step).Outputs[0]
		}
	}
}
