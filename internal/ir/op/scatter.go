package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(Def{In: Arity{3, 3}, Attrs: "axis:i reduction:s", Moves: true, Region: scatterElementsRegion, Expand: expandScatter, Infer: func(n *graph.Node) {
		inferGatherElements(n)
		inferScatter(n)
	}}, "ScatterElements")
	define(Def{In: Arity{3, 3}, Attrs: "reduction:s", Moves: true, Region: scatterNDRegion, Expand: expandScatter, Infer: func(n *graph.Node) {
		inferGatherND(n)
		inferScatter(n)
	}}, "ScatterND")
	define(Def{In: Arity{3, 3}, Attrs: "axis:i", Upgrade: func(n *graph.Node) { n.Op = "ScatterElements" }}, "Scatter")
	define(moving(decomposed(Arity{2, 3}, "axis:i mode:s", decomposeTensorScatter)), "TensorScatter")

	define(moving(decomposedMany(Arity{}, Arity{1, 4}, "axis:i sorted:i", decomposeUnique)), "Unique")
	// Distinct finds the distinct rows of a matrix. Its outputs are their number, the index at which each first
	// occurs, which of them each row equals, and how often each occurs. The three lists are as long as the matrix,
	// since all rows may be distinct.
	define(Def{Internal: true, Infer: func(n *graph.Node) {
		commonType(tensor.IsNumber, n.Inputs[0])
		setOutput(n, 0, tensor.Int64, tensor.Shape{1})
		for i := range 3 {
			setOutput(n, 1+i, tensor.Int64, n.Inputs[0].Shape[:1])
		}
	}}, "Distinct")
}

// Combining returns the operator with which a scatter combines an update with the old element, or "" if the
// update replaces it.
func Combining(n *graph.Node) string {
	return map[string]string{"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}[choice(n, "reduction", "none", "add", "mul", "max", "min")]
}

func expandScatter(b Builder, n *graph.Node) []value {
	if Combining(n) == "" {
		return nil
	}
	return viaFloat32(tensor.IsHalf)(b, n)
}

// inferScatter follows the rule of the gather that reads the same places.
func inferScatter(n *graph.Node) {
	needShape(n.Inputs[2], "the updates", n.Outputs[0].Shape...)
	commonType(isPlain, n.Inputs[0], n.Inputs[2])
	if Combining(n) != "" {
		commonType(tensor.IsNumber, n.Inputs[0])
	}
	likeInput(n)
}

func decomposeTensorScatter(s decomposer, n *graph.Node) value {
	cache, update, axis := n.Inputs[0], n.Inputs[1], Axis(n, -2)
	shape := shaped(update, "the update", len(cache.Shape), len(cache.Shape))
	if axis == 0 || !shape[:axis].Equal(cache.Shape[:axis]) {
		rejectf("an update of shape %v does not suit a cache of shape %v along axis %d", shape, cache.Shape, axis)
	}
	batch, others, steps, inner := shape[0], shape[1:axis].Len(), shape[axis], cache.Shape[axis+1:].Len()
	places := Reshape(s, s.count(tensor.Int64, steps), steps, 1)
	if starts := n.Input(2); starts != nil {
		places = s.plus(places, Reshape(s, starts, batch, 1, 1, 1))
	}
	if choice(n, "mode", "linear", "circular") == "circular" {
		places = s.do("Mod", places, cache.Shape[axis])
	}
	each, lines := []int{batch, others, steps, 1}, Reshape(s, s.count(tensor.Int64, batch*others), batch, others, 1, 1)
	pairs := s.concat(3, s.do("Expand", lines, each), s.do("Expand", places, each))
	flat := Reshape(s, cache, batch*others, cache.Shape[axis], inner)
	return Reshape(s, s.do("ScatterND", graph.Of("fromStart", 1), flat, pairs, Reshape(s, update, batch, others, steps, inner)), cache.Shape...)
}

func decomposeUnique(s decomposer, n *graph.Node) []value {
	x := n.Inputs[0]
	if !n.Attrs.Has("axis") {
		x = Reshape(s, x, x.Shape.Len())
	}
	axis := axisIn(n.Attrs.Int("axis", 0), len(x.Shape))
	rows := s.moveAxis(x, axis, 0)
	found := s.AddMany("Distinct", n.Attrs, 4, Reshape(s, rows, rows.Shape[0], rows.Shape[1:].Len()))
	firsts := s.firstRows(found[1], found[0])
	return []value{s.do("Gather", graph.Of("axis", axis), x, firsts), firsts, found[2], s.firstRows(found[3], found[0])}
}

// firstRows keeps the first count rows of x.
func (s decomposer) firstRows(x, count value) value { return s.do("Slice", x, []int{0}, count) }
