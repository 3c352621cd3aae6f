package autodiff

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// These are the gradients of the operators that only the graphs of text models have.

func init() {
	register(packedAttentionGradient, "PackedAttention")
	register(firstInputOnly(packedPoolGradient), "PackedPool")
	register(firstInputOnly(func(r *backprop, n *graph.Node, dy value) value {
		return r.Add("Rotate", graph.Of("backwards", 1-n.Attrs.Int("backwards", 0)), dy, n.Inputs[1], n.Inputs[2])
	}), "Rotate")
	register(func(r *backprop, n *graph.Node, dy value) {
		r.addGradient(n.Inputs[1], func() value { return r.mul(n.Inputs[2], dy) })
	}, "WithGradient")
}

func packedAttentionGradient(r *backprop, n *graph.Node, dy value) {
	q, k, v, bias := n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Input(op.PackedBiasInput)
	outputs := 3
	if bias != nil {
		outputs++
	}
	gradients := r.AddMany("PackedAttentionGrad", n.Attrs, outputs, q, k, v, n.Inputs[op.PackedOffsetsInput], bias, dy)
	r.addGradient(q, func() value { return gradients[0] })
	group := q.Shape[1] / k.Shape[1]
	for i, shared := range []value{k, v} {
		r.addGradient(shared, func() value {
			if group == 1 {
				return gradients[1+i]
			}
			byGroup := op.Reshape(r, gradients[1+i], k.Shape[0], k.Shape[1], group, k.Shape[2])
			return r.Add("ReduceSum", graph.Of("keepdims", 0), byGroup, op.Ints(2))
		})
	}
	r.addGradient(bias, func() value { return gradients[3] })
}

func packedPoolGradient(r *backprop, n *graph.Node, dy value) value {
	if mode := n.Attrs.Text("mode", "mean"); mode != "mean" {
		op.Reject(fmt.Errorf("ebb has no gradient for pooling by %q", mode))
	}
	return r.Add("PackedMeanGrad", graph.Of("rows", n.Inputs[0].Shape[0]), dy, n.Inputs[1], n.Inputs[2])
}
