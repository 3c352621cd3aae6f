package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// fuseStore lets a convolution or a MatMul add a bias and a residual, and apply an activation, as it stores its result.
func fuseStore(_ *fuser, n *graph.Node) {
	switch n.Op {
	case "Map":
		if layer := layerOf(n.Inputs[0]); layer != nil && len(op.Then(layer)) <= maxTerms {
			funcs := slices.Concat(op.Then(layer), op.Then(n))
			copyOpFrom(n, layer)
			n.Attrs = n.Attrs.With("then", funcs)
		}
	case "Add":
		// If both operands come from layers, prefer the later one: the other's result is ready when it runs.
		later, earlier := n.Inputs[0], n.Inputs[1]
		if earlier.ID > later.ID {
			later, earlier = earlier, later
		}
		if !addInStore(n, later, earlier) {
			addInStore(n, earlier, later)
		}
	}
}

// layerOf returns the convolution or MatMul that produces v, if v has no other reader.
func layerOf(v *graph.Value) *graph.Node {
	if n := soleProducer(v, "Conv", "ConvTranspose", "MatMul", "Linear", "IntegerConv", "IntegerMatMul"); n != nil && n.Inputs[0].Shape.Len() > 0 {
		return n
	}
	return nil
}

// addInStore makes addend the bias or the residual of the layer that produces result, and reports whether it could.
func addInStore(n *graph.Node, result, addend *graph.Value) bool {
	layer, shape := layerOf(result), n.Outputs[0].Shape
	gradient := soleProducer(result, "LinearGrad") // which takes a residual, but no bias or activation
	if gradient != nil && gradient.Input(op.ResidualInput) == nil && result.Shape.Equal(shape) && addend.Shape.Equal(shape) {
		copyOpFrom(n, gradient)
		n.SetInput(op.ResidualInput, addend)
		return true
	}
	if layer == nil || op.Then(layer) != nil || !result.Shape.Equal(shape) {
		return false
	}
	axis, bias := channelAxis(layer), tensor.Shape(slices.Repeat([]int{1}, len(shape)))
	bias[axis] = shape[axis]
	if layer.Op == "Linear" && layer.Input(op.ResidualInput) != nil {
		return false // it adds its residual last, so that fusing changes no bit
	}
	input := op.ResidualInput
	if layer.Input(op.BiasInput) == nil && addend.Shape.Len() == shape[axis] && tensor.Covers(bias, addend.Shape) {
		input = op.BiasInput
	} else if layer.Input(input) != nil || !addend.Shape.Equal(shape) {
		return false
	}
	copyOpFrom(n, layer)
	n.SetInput(input, addend)
	return true
}
