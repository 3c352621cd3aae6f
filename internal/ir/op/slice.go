package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	define(Def{
		In: Arity{3, 5}, Attrs: "starts:I ends:I axes:I", Moved: map[string]int{"starts": 1, "ends": 2, "axes": 3},
		ValueInputs: []int{1, 2, 3, 4}, Moves: true, Infer: func(n *graph.Node) { reshaped(n, SliceRangeOf(n).Shape) },
		Region: sliceRegion,
	}, "Slice")
	define(Def{
		In: Arity{1, 2}, Out: Arity{1, many}, Attrs: "axis:i split:I num_outputs:i", Moved: map[string]int{"split": 1},
		ValueInputs: []int{1}, Moves: true, Expand: expandSplit,
	}, "Split")
	define(Def{In: Arity{1, many}, Attrs: "axis:i!", Moves: true, Infer: inferConcat, Region: func(n *graph.Node, r *Region) bool {
		return eachElement(n, r) && r.Out.Axis != Axis(n, 0)
	}}, "Concat")
	define(Def{
		In: Arity{2, 4}, Attrs: "mode:s pads:I value:f", Moved: map[string]int{"pads": 1, "value": 2},
		ValueInputs: []int{1, 3}, Moves: true, Expand: castPadValue, Infer: inferPad,
		Region: padRegion,
	}, "Pad")
	define(Def{In: Arity{2, 2}, ValueInputs: []int{1}, Moves: true, Infer: inferTile, Region: repeatRegion}, "Tile")
}

// SliceRange describes which elements a Slice keeps along each axis.
type SliceRange struct {
	Shape       tensor.Shape
	Start, Step []int
}

// SliceRangeOf returns what a Slice keeps. One that tiling has made says so in its attribute "range".
func SliceRangeOf(n *graph.Node) SliceRange {
	if cut := graph.Get(n.Attrs, "range", SliceRange{}); cut.Shape != nil {
		return cut
	}
	from := n.Inputs[0].Shape
	starts, ends, axes, steps := ints(n.Inputs[1]), ints(n.Inputs[2]), ints(n.Input(3)), ints(n.Input(4))
	if axes == nil {
		axes = tensor.Axes(len(starts))
	}
	if steps == nil {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) {
		rejectf("its starts, ends, axes and steps differ in length")
	}
	cut := SliceRange{slices.Clone(from), make([]int, len(from)), slices.Repeat([]int{1}, len(from))}
	for i, axis := range axesIn(axes, len(from)) {
		size := from[axis]
		step := min(max(steps[i], -tensor.MaxElements), tensor.MaxElements)
		var start, count int
		switch {
		case step == 0:
			rejectf("a step is 0")
		case step > 0:
			start = clampIndex(starts[i], size, 0, size)
			count = ceilDiv(max(clampIndex(ends[i], size, 0, size)-start, 0), step)
		default:
			start = clampIndex(starts[i], size, 0, size-1)
			count = ceilDiv(max(start-clampIndex(ends[i], size, -1, size-1), 0), -step)
		}
		cut.Shape[axis] = count
		if count > 0 {
			cut.Start[axis] = start
		}
		if count > 1 {
			cut.Step[axis] = step
		}
	}
	return cut
}

func expandSplit(b Builder, n *graph.Node) (outputs []*graph.Value) {
	x, axis, sizes := n.Inputs[0], Axis(n, 0), ints(n.Input(1))
	total, parts := x.Shape[axis], len(n.Outputs)
	if len(sizes) == 0 {
		each := ceilDiv(total, parts)
		for i := range parts {
			sizes = append(sizes, min(max(total-i*each, 0), each))
		}
	}
	if len(sizes) != parts || n.Attrs.Int("num_outputs", parts) != parts {
		rejectf("its number of parts differs from its %d outputs", parts)
	}
	at := 0
	for _, size := range sizes {
		if size < 0 || size > total-at {
			break
		}
		outputs, at = append(outputs, Slice(b, x, axis, at, at+size)), at+size
	}
	if at != total || len(outputs) != parts {
		rejectf("parts of %v do not add up to axis %d of shape %v", sizes, axis, x.Shape)
	}
	return outputs
}

func inferConcat(n *graph.Node) {
	commonType(isPlain, n.Inputs...)
	axis, first := Axis(n, 0), n.Inputs[0].Shape
	shape := slices.Clone(first)
	for _, v := range n.Inputs[1:] {
		if len(v.Shape) != len(first) || !v.Shape[:axis].Equal(first[:axis]) || !v.Shape[axis+1:].Equal(first[axis+1:]) {
			rejectf("shapes %v and %v do not join along axis %d", first, v.Shape, axis)
		}
		shape[axis] = min(shape[axis]+v.Shape[axis], 2*tensor.MaxElements)
	}
	reshaped(n, shape)
}

// Padding returns what a Pad adds before and after each axis. Negative amounts remove.
func Padding(n *graph.Node) (before, after []int) {
	rank := len(n.Inputs[0].Shape)
	pads, axes := ints(n.Inputs[1]), ints(n.Input(3))
	if axes == nil {
		axes = tensor.Axes(rank)
	}
	if len(pads) != 2*len(axes) {
		rejectf("it has %d pads for %d axes", len(pads), len(axes))
	}
	before, after = make([]int, rank), make([]int, rank)
	for i, axis := range axesIn(axes, rank) {
		before[axis], after[axis] = pads[i], pads[i+len(axes)]
		if max(before[axis], after[axis]) > tensor.MaxElements || min(before[axis], after[axis]) < -tensor.MaxElements {
			rejectf("its pads %v are too large", pads)
		}
	}
	return before, after
}

// castPadValue converts the old attribute "value", which is always a float, to the input's type.
func castPadValue(b Builder, n *graph.Node) []*graph.Value {
	if value := n.Input(2); value != nil && value.Type != n.Inputs[0].Type {
		return one(b.Add("Pad", n.Attrs, n.Inputs[0], n.Inputs[1], Cast(b, value, n.Inputs[0].Type), n.Input(3)))
	}
	return nil
}

func inferPad(n *graph.Node) {
	mode := choice(n, "mode", "constant", "reflect", "edge", "wrap")
	if value := n.Input(2); value != nil && value.Shape.Len() > 0 {
		needSingle(value, "the value")
	}
	shape := slices.Clone(n.Inputs[0].Shape)
	before, after := Padding(n)
	for i, d := range shape {
		shape[i] += before[i] + after[i]
		if kept := d + min(before[i], 0) + min(after[i], 0); kept <= 0 && shape[i] > 0 && mode != "constant" {
			rejectf("axis %d is empty, so there is nothing to %s", i, mode)
		}
	}
	reshaped(n, shape)
}

func inferTile(n *graph.Node) {
	shape, repeats := slices.Clone(n.Inputs[0].Shape), ints(n.Inputs[1])
	if len(repeats) != len(shape) {
		rejectf("it has %d repeats for shape %v", len(repeats), shape)
	}
	for i, times := range repeats {
		if times < 0 || times > tensor.MaxElements/max(shape[i], 1) {
			rejectf("it cannot repeat axis %d of shape %v %d times", i, n.Inputs[0].Shape, times)
		}
		shape[i] *= times
	}
	reshaped(n, shape)
}
