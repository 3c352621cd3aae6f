package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(Def{In: Arity{2, 2}, Attrs: "axis:i", Moves: true, Infer: inferGather, Region: gatherRegion}, "Gather")
	define(Def{In: Arity{2, 2}, Attrs: "axis:i", Moves: true, Infer: inferGatherElements, Region: gatherElementsRegion}, "GatherElements")
	define(Def{In: Arity{2, 2}, Attrs: "batch_dims:i", Moves: true, Infer: inferGatherND, Region: gatherNDRegion}, "GatherND")
	// ScatterRows starts from as many rows of zeros as its attribute "rows" says, and adds each row of input 0 to
	// the row that input 1 names.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		reshaped(n, tensor.Shape{n.Attrs.Int("rows", 0), n.Inputs[0].Shape[1]})
	}}, "ScatterRows")
	define(Def{Expand: expandNonZero}, "NonZero")
	define(Def{In: Arity{2, 2}, Attrs: "axis:i", Moves: true, Expand: expandCompress}, "Compress")
	// This gives the coordinates of the true elements of input 0. Input 1 says how many there are.
	define(Def{Internal: true, ValueInputs: []int{1}, Infer: func(n *graph.Node) {
		setOutput(n, 0, tensor.Int64, tensor.Shape{max(len(n.Inputs[0].Shape), 1), ints(n.Inputs[1])[0]})
	}}, "Locate")
}

func inferGather(n *graph.Node) {
	commonType(isIndex, n.Inputs[1])
	shape, axis := n.Inputs[0].Shape, Axis(n, 0)
	reshaped(n, slices.Concat(shape[:axis], n.Inputs[1].Shape, shape[axis+1:]))
}

func inferGatherElements(n *graph.Node) {
	commonType(isIndex, n.Inputs[1])
	data, indices, axis := n.Inputs[0].Shape, n.Inputs[1].Shape, Axis(n, 0)
	fits := len(data) == len(indices)
	for i := 0; fits && i < len(data); i++ {
		fits = i == axis || indices[i] <= data[i]
	}
	if !fits {
		rejectf("indices of shape %v do not suit data of shape %v", indices, data)
	}
	reshaped(n, indices)
}

func inferGatherND(n *graph.Node) {
	commonType(isIndex, n.Inputs[1])
	data, indices, batch := n.Inputs[0].Shape, n.Inputs[1].Shape, n.Attrs.Int("batch_dims", 0)
	last := len(indices) - 1
	if batch < 0 || batch > last || indices[last] < 1 || batch+indices[last] > len(data) || !data[:batch].Equal(indices[:batch]) {
		rejectf("indices of shape %v do not suit data of shape %v with %d batch axes", indices, data, batch)
	}
	reshaped(n, slices.Concat(indices[:last], data[batch+indices[last]:]))
}

// expandNonZero counts the elements first, so that the result's shape depends on just one small value.
func expandNonZero(b Builder, n *graph.Node) []*graph.Value {
	mask := Cast(b, n.Inputs[0], tensor.Bool)
	return one(b.Add("Locate", nil, mask, b.Add("Count", nil, mask)))
}

func expandCompress(b Builder, n *graph.Node) []*graph.Value {
	x := n.Inputs[0]
	commonType(isBool, n.Inputs[1])
	needRank(n.Inputs[1], "the condition", 1, 1)
	if !n.Attrs.Has("axis") {
		x = Reshape(b, x, x.Shape.Len())
	}
	indices := b.Add("Squeeze", nil, b.Add("NonZero", nil, n.Inputs[1]), Ints(0))
	return one(b.Add("Gather", n.Attrs, x, indices))
}
