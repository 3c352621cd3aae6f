package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// transposedMatrices returns x if v is x with its last two axes swapped, or else nil.
func transposedMatrices(v *graph.Value) *graph.Value {
	n := producer(v, "Transpose")
	if n == nil || len(v.Shape) < 2 || !slices.Equal(op.Permutation(n), swapLast(len(v.Shape))) {
		return nil
	}
	return n.Inputs[0]
}

func swapLast(rank int) []int { return tensor.LastOrder(rank, rank-2) }

// absorbTranspose removes the Transpose of a constant matrix before a MatMul, which can transpose the weight as it loads it.
func absorbTranspose(_ *fuser, n *graph.Node) {
	if n.Op != "MatMul" {
		return
	}
	if w := transposedMatrices(n.Inputs[1]); w != nil && w.Constant() && len(w.Shape) == 2 && w.Shape.Len() > 0 {
		replaceOp(n, "MatMul", graph.Of("transB", 1), n.Inputs[0], w)
	}
}

// mergeTransposes replaces Reshape, Transpose, Reshape by one Transpose, where the reshapes only
// flatten and restore the batch axes. Flattening could cost a copy.
func mergeTransposes(_ *fuser, n *graph.Node) {
	if n.Op != "Reshape" {
		return
	}
	flat := transposedMatrices(n.Inputs[0])
	first := producer(flat, "Reshape")
	if first == nil {
		return
	}
	x := first.Inputs[0]
	rank := len(x.Shape)
	if rank >= 2 && x.Shape[rank-2:].Equal(flat.Shape[len(flat.Shape)-2:]) &&
		n.Outputs[0].Shape.Equal(tensor.Permute(x.Shape, swapLast(rank))) {
		replaceOp(n, "Transpose", graph.Of("perm", swapLast(rank)), x)
	}
}

// absorbPad turns a Pad of zeros around an image into padding of the convolution that reads it.
func absorbPad(_ *fuser, n *graph.Node) {
	pad := soleProducer(n.Input(0), "Pad")
	if n.Op != "Conv" || pad == nil || pad.Attrs.Text("mode", "constant") != "constant" || pad.Inputs[0].Shape.Len() == 0 {
		return
	}
	if value, known := pad.Input(2).Scalar(); pad.Input(2) != nil && (!known || value != 0) {
		return
	}
	before, after := op.Padding(pad)
	if slices.Max(slices.Concat(before[:2], after[:2])) > 0 || slices.Min(slices.Concat(before, after)) < 0 {
		return
	}
	for i, s := range op.Spans(n) {
		before[2+i] += s.Before
		after[2+i] += s.After
	}
	if pads := slices.Concat(before[2:], after[2:]); slices.Max(pads) <= op.MaxWindow {
		n.Attrs, n.Inputs[0] = n.Attrs.Without("auto_pad").With("pads", pads), pad.Inputs[0]
	}
}

// hoistReshape moves a Reshape of a MatMul's rows from its result to its input, so that fuseStore
// can fuse the nodes after the Reshape into the MatMul.
func hoistReshape(f *fuser, n *graph.Node) {
	product := soleProducer(n.Input(0), "MatMul")
	if !op.Reshapes(n) || product == nil || len(product.Inputs[1].Shape) != 2 || product.Input(op.ResidualInput) != nil {
		return
	}
	x, from, to := product.Inputs[0], n.Inputs[0].Shape, n.Outputs[0].Shape
	if last := len(to) - 1; last >= 1 && to[last] == from[len(from)-1] {
		copyOpFrom(n, product)
		n.Inputs[0] = op.Reshape(f, x, append(to[:last:last], x.Shape[len(x.Shape)-1])...)
	}
}

// resizeInOutputLayout marks an enlargement whose result is an output of the graph. Outputs are row-major, and
// if the image has another layout, it is cheaper to convert it while it is still small.
func resizeInOutputLayout(f *fuser, n *graph.Node) {
	if n.Op == "Interpolate" && f.outputs[n.Outputs[0]] && n.Outputs[0].Shape.Len() > n.Inputs[0].Shape.Len() {
		n.Attrs = n.Attrs.With("row_major", 1)
	}
}
