package op

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(Def{Moves: true, Boxes: true, Expand: func(_ Builder, n *graph.Node) []*graph.Value { return n.Inputs }}, "Identity")
	define(Def{Attrs: "start:i end:i", Moves: true, Expand: expandShape}, "Shape")
	define(Def{Moves: true, Expand: func(_ Builder, n *graph.Node) []*graph.Value {
		return one(graph.Const("", tensor.Scalar(int64(n.Inputs[0].Shape.Len()))))
	}}, "Size")
	define(Def{In: Arity{2, 2}, Attrs: "allowzero:i", ValueInputs: []int{1}, Moves: true, Infer: inferReshape, Region: reshapeRegion}, "Reshape")
	define(Def{Attrs: "axis:i", Moves: true, Infer: inferFlatten, Region: reshapeRegion}, "Flatten")
	axes := map[string]int{"axes": 1}
	define(Def{In: Arity{1, 2}, Attrs: "axes:I", Moved: axes, ValueInputs: []int{1}, Moves: true, Infer: inferSqueeze, Region: reshapeRegion}, "Squeeze")
	define(Def{In: Arity{2, 2}, Attrs: "axes:I", Moved: axes, ValueInputs: []int{1}, Moves: true, Infer: inferUnsqueeze, Region: reshapeRegion}, "Unsqueeze")
	define(Def{Attrs: "perm:I", Moves: true, Region: transposeRegion, Infer: func(n *graph.Node) {
		reshaped(n, tensor.Permute(n.Inputs[0].Shape, Permutation(n)))
	}}, "Transpose")
	define(Def{In: Arity{2, 2}, ValueInputs: []int{1}, Moves: true, Region: across(func(*graph.Node, int) bool { return true }), Infer: func(n *graph.Node) {
		reshaped(n, broadcast(n.Inputs[0].Shape, ints(n.Inputs[1])))
	}}, "Expand")
	define(Def{Attrs: "value:t", ValueInputs: []int{0}, Region: func(*graph.Node, *Region) bool { return true }, Infer: func(n *graph.Node) {
		setOutput(n, 0, Filler(n).Type, ints(n.Inputs[0]))
	}}, "ConstantOfShape")
	define(Def{In: Arity{3, 3}, Attrs: "stash_type:i", ValueInputs: []int{0, 1, 2}, Infer: inferRange, Region: rangeRegion}, "Range")
}

// Reshapes reports whether a node keeps its input's elements in their order.
func Reshapes(n *graph.Node) bool {
	return n.Op == "Reshape" || n.Op == "Flatten" || n.Op == "Squeeze" || n.Op == "Unsqueeze"
}

// ReadsElements reports whether a node depends on an input's elements, and not just on its type and shape.
func ReadsElements(n *graph.Node, input int) bool {
	return n.Op != "Shape" && n.Op != "Size" && (n.Op != "CastLike" || input == 0)
}

func expandShape(_ Builder, n *graph.Node) []*graph.Value {
	shape := n.Inputs[0].Shape
	start, end := clampIndex(n.Attrs.Int("start", 0), len(shape), 0, len(shape)), clampIndex(n.Attrs.Int("end", len(shape)), len(shape), 0, len(shape))
	return one(Ints(shape[start:max(start, end)]...))
}

func clampIndex(index, size, low, high int) int {
	if index < 0 {
		index += size
	}
	return min(max(index, low), high)
}

func inferReshape(n *graph.Node) {
	from, shape := n.Inputs[0].Shape, tensor.Shape(ints(n.Inputs[1]))
	free := slices.Index(shape, -1)
	for i, d := range shape {
		if d == 0 && !n.Attrs.Flag("allowzero") && i < len(from) {
			shape[i] = from[i]
		}
	}
	if free >= 0 {
		shape[free] = 1
		if shape.Check() == nil && shape.Len() > 0 {
			shape[free] = from.Len() / shape.Len()
		}
	}
	if shape.Check() != nil || shape.Len() != from.Len() {
		rejectf("shape %v cannot become %v", from, tensor.Shape(ints(n.Inputs[1])))
	}
	reshaped(n, shape)
}

func inferFlatten(n *graph.Node) {
	shape := n.Inputs[0].Shape
	axis := n.Attrs.Int("axis", 1)
	if axis != len(shape) {
		axis = axisIn(axis, len(shape))
	}
	reshaped(n, tensor.Shape{shape[:axis].Len(), shape[axis:].Len()})
}

func inferSqueeze(n *graph.Node) {
	from := n.Inputs[0].Shape
	axes := axesIn(ints(n.Input(1)), len(from))
	var shape tensor.Shape
	for i, d := range from {
		named := slices.Contains(axes, i)
		if named && d != 1 {
			rejectf("axis %d of shape %v is not 1", i, from)
		}
		if !named && (d != 1 || len(axes) > 0) {
			shape = append(shape, d)
		}
	}
	reshaped(n, shape)
}

func inferUnsqueeze(n *graph.Node) {
	shape, axes := slices.Clone(n.Inputs[0].Shape), ints(n.Inputs[1])
	if len(axes) > tensor.MaxRank {
		rejectf("it adds %d axes, over the limit of %d", len(axes), tensor.MaxRank)
	}
	axes = axesIn(axes, len(shape)+len(axes))
	slices.Sort(axes)
	for _, axis := range axes {
		shape = slices.Insert(shape, axis, 1)
	}
	reshaped(n, shape)
}

// Permutation returns the input axis for each output axis of a Transpose.
func Permutation(n *graph.Node) []int {
	rank := len(n.Inputs[0].Shape)
	order := n.Attrs.Ints("perm")
	if order == nil {
		order = tensor.Axes(rank)
		slices.Reverse(order)
	}
	if len(order) != rank {
		rejectf("the order %v does not suit shape %v", order, n.Inputs[0].Shape)
	}
	return axesIn(order, rank)
}

// Filler returns the element that a ConstantOfShape repeats.
func Filler(n *graph.Node) *tensor.Dense {
	v := graph.Get[*graph.Value](n.Attrs, "value", nil)
	if v == nil {
		return tensor.Scalar[float32](0)
	}
	needSingle(v, "the value")
	commonType(isPlain, v)
	return v.Const
}

func inferRange(n *graph.Node) {
	t := commonType(tensor.IsNumber, n.Inputs...)
	for _, v := range n.Inputs {
		needSingle(v, "a bound or step")
	}
	start, limit, delta := floats(n.Inputs[0])[0], floats(n.Inputs[1])[0], floats(n.Inputs[2])[0]
	span := limit - start
	switch {
	case t == tensor.Float32:
		span = float64(float32(span))
	case tensor.IsInteger(t) && math.Abs(span) < 1<<62:
		span = float64(ints(n.Inputs[1])[0] - ints(n.Inputs[0])[0]) // exact for large, close bounds
	}
	count := math.Ceil(span / delta)
	if delta == 0 || math.IsNaN(count) || count > tensor.MaxElements {
		rejectf("the range from %v to %v by %v is endless or too long", start, limit, delta)
	}
	setOutput(n, 0, t, tensor.Shape{int(max(count, 0))})
}
