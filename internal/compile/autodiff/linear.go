package autodiff

import (
	"github.com/ebb/ebb/internal/ir/graph"
)

// The matrix of a Linear is frozen, so only its input has a gradient.
func init() {
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		return r.Add("LinearGrad", n.Attrs, dy, n.Inputs[1])
	}), "Linear")
}
