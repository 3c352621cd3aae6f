package autodiff

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// The matrix of a Linear is frozen, so only its input has a gradient.
func init() {
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		return r.Add("LinearGrad", n.Attrs, dy, n.Inputs[1])
	}), "Linear")
	register(func(r *backprop, n *graph.Node, dy value) {
		r.addGradient(n.Inputs[0], func() value { return r.Add("Linear", n.Attrs, dy, n.Inputs[1]) })
		r.addGradient(n.Input(op.ResidualInput), func() value { return dy })
	}, "LinearGrad")
}
