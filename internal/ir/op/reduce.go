package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(Def{
		In: Arity{1, 2}, Attrs: "axes:I keepdims:i noop_with_empty_axes:i", Moved: map[string]int{"axes": 1},
		ValueInputs: []int{1}, Region: reduceRegion, Expand: viaFloat32(isBool), Infer: func(n *graph.Node) {
			setOutput(n, 0, commonType(tensor.IsNumber, n.Inputs[0]), reduced(n, ReducedAxes(n)))
		},
	}, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
	define(Def{Attrs: "axis:i keepdims:i select_last_index:i", Infer: inferArg, Region: argRegion}, "ArgMax", "ArgMin")
	define(Def{
		In: Arity{2, 2}, Out: Arity{1, 2}, Attrs: "axis:i largest:i sorted:i k:i", Moved: map[string]int{"k": 1},
		ValueInputs: []int{1}, Infer: inferTopK, Region: across(func(n *graph.Node, axis int) bool { return axis != Axis(n, -1) }),
	}, "TopK")
	// GroupTopK is a TopK of each group of "size" elements along "axis", whose place two axes take: the groups, and
	// the best of each. Its indices count from the start of the axis, plus "first". Only tiling makes it.
	define(Def{Internal: true, Region: groupTopKRegion}, "GroupTopK")
	define(Def{Expand: overImage("ReduceMean")}, "GlobalAveragePool")
	define(Def{Expand: overImage("ReduceMax")}, "GlobalMaxPool")
	// This counts the true elements.
	define(Def{Internal: true, Infer: func(n *graph.Node) { setOutput(n, 0, tensor.Int64, nil) }}, "Count")
}

// ReducedAxes returns the axes that a reduction combines, in order.
func ReducedAxes(n *graph.Node) []int {
	rank := len(n.Inputs[0].Shape)
	axes := axesIn(ints(n.Input(1)), rank)
	if len(axes) == 0 && !n.Attrs.Flag("noop_with_empty_axes") {
		return tensor.Axes(rank)
	}
	slices.Sort(axes)
	return axes
}

func reduced(n *graph.Node, axes []int) (shape tensor.Shape) {
	for i, d := range n.Inputs[0].Shape {
		if !slices.Contains(axes, i) {
			shape = append(shape, d)
		} else if n.Attrs.Int("keepdims", 1) != 0 {
			shape = append(shape, 1)
		}
	}
	return shape
}

func inferArg(n *graph.Node) {
	commonType(tensor.IsNumber, n.Inputs[0])
	axis := Axis(n, 0)
	if n.Inputs[0].Shape[axis] == 0 {
		rejectf("axis %d is empty", axis)
	}
	setOutput(n, 0, tensor.Int64, reduced(n, []int{axis}))
}

func inferTopK(n *graph.Node) {
	needSingle(n.Inputs[1], "k")
	shape, axis, k := slices.Clone(n.Inputs[0].Shape), Axis(n, -1), ints(n.Inputs[1])[0]
	if k < 0 || k > shape[axis] {
		rejectf("it cannot take %d of the %d elements along axis %d", k, shape[axis], axis)
	}
	shape[axis] = k
	setOutput(n, 0, commonType(tensor.IsNumber, n.Inputs[0]), shape)
	setOutput(n, 1, tensor.Int64, shape)
}

func overImage(reduction string) func(Builder, *graph.Node) []*graph.Value {
	return func(b Builder, n *graph.Node) []*graph.Value {
		x := n.Inputs[0]
		needRank(x, "the input", 3, tensor.MaxRank)
		return one(b.Add(reduction, nil, x, Ints(tensor.Axes(len(x.Shape))[2:]...)))
	}
}
