package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// setOutput sets an output's type and shape, if the node has that output.
func setOutput(n *graph.Node, i int, t tensor.DType, shape tensor.Shape) {
	if err := shape.Check(); err != nil {
		rejectf("its result's %w", err)
	}
	if shape == nil {
		shape = tensor.Shape{}
	}
	if i < len(n.Outputs) {
		n.Outputs[i].Type, n.Outputs[i].Shape = t, shape
	}
}

// reshaped gives the first output the type of the first input, and the given shape.
func reshaped(n *graph.Node, shape tensor.Shape) { setOutput(n, 0, n.Inputs[0].Type, shape) }

func likeInput(n *graph.Node) { reshaped(n, n.Inputs[0].Shape) }

func one(v *graph.Value) []*graph.Value { return []*graph.Value{v} }

func isBool(t tensor.DType) bool  { return t == tensor.Bool }
func isIndex(t tensor.DType) bool { return t == tensor.Int64 || t == tensor.Int32 }
func isPlain(t tensor.DType) bool { return !tensor.IsBoxed(t) }

// commonType checks that all values that are not nil have the same type, and that class accepts it. It returns
// that type.
func commonType(class func(tensor.DType) bool, values ...*graph.Value) tensor.DType {
	t := values[0].Type
	if !class(t) {
		rejectf("it does not take elements of type %v", t)
	}
	for _, v := range values {
		if v != nil && v.Type != t {
			rejectf("it mixes elements of types %v and %v", t, v.Type)
		}
	}
	return t
}

func needRank(v *graph.Value, what string, minRank, maxRank int) {
	if len(v.Shape) < minRank || len(v.Shape) > maxRank {
		rejectf("%s cannot have shape %v", what, v.Shape)
	}
}

func needShape(v *graph.Value, what string, shape ...int) {
	if v != nil && !v.Shape.Equal(shape) {
		rejectf("%s has shape %v, and should have %v", what, v.Shape, tensor.Shape(shape))
	}
}

func needSingle(v *graph.Value, what string) {
	if v != nil && v.Shape.Len() != 1 {
		rejectf("%s has shape %v, and should be one element", what, v.Shape)
	}
}

func broadcast(shapes ...tensor.Shape) tensor.Shape {
	out := shapes[0]
	for _, s := range shapes[1:] {
		both, ok := tensor.Broadcast(out, s)
		if !ok {
			rejectf("shapes %v and %v do not broadcast", out, s)
		}
		out = both
	}
	return out
}

// axisIn turns an axis that may count from the end into one that counts from the start.
func axisIn(axis, rank int) int {
	if axis < -rank || axis >= rank {
		rejectf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank
}

func axesIn(axes []int, rank int) []int {
	out := make([]int, len(axes))
	for i, axis := range axes {
		out[i] = axisIn(axis, rank)
		if slices.Contains(out[:i], out[i]) {
			rejectf("axis %d is named twice", axis)
		}
	}
	return out
}

// Axis returns the node's axis attribute, counted from the start of its first input.
func Axis(n *graph.Node, fallback int) int {
	return axisIn(n.Attrs.Int("axis", fallback), len(n.Inputs[0].Shape))
}

// ints returns the elements of an input that is listed in ValueInputs, or nil if it is left out.
func ints(v *graph.Value) []int {
	if v == nil {
		return nil
	}
	commonType(tensor.IsInteger, v)
	out := make([]int, v.Shape.Len())
	for i, x := range tensor.Values[int64](v.Const) {
		out[i] = int(x)
	}
	return out
}

func floats(v *graph.Value) []float64 {
	if v == nil {
		return nil
	}
	commonType(tensor.IsNumber, v)
	return tensor.Values[float64](v.Const)
}

// choice returns a text attribute, which must be one of options. The first is the default.
func choice(n *graph.Node, name string, options ...string) string {
	text := n.Attrs.Text(name, options[0])
	if !slices.Contains(options, text) {
		rejectf("its %s %q is not one of %q", name, text, options)
	}
	return text
}

func constantOf(attribute any) *graph.Value {
	switch v := attribute.(type) {
	case int:
		return Ints(v)
	case []int:
		return Ints(v...)
	case []float32:
		return graph.Const("", tensor.Vector(v...))
	}
	return Number(tensor.Float32, float64(attribute.(float32)))
}

// Ints returns a constant vector of sizes or axes.
func Ints(values ...int) *graph.Value { return graph.Const("", tensor.Ints(values...)) }

// Number returns a constant of rank 0.
func Number(t tensor.DType, value float64) *graph.Value {
	return graph.Const("", tensor.Scalar(value).To(t))
}

// Reshape adds a node that gives v exactly this shape, unless v has it already.
func Reshape(b Builder, v *graph.Value, shape ...int) *graph.Value {
	if v.Shape.Equal(shape) {
		return v
	}
	return b.Add("Reshape", graph.Of("allowzero", 1), v, Ints(shape...))
}

// Slice adds a node that keeps positions [from, to) along an axis.
func Slice(b Builder, v *graph.Value, axis, from, to int) *graph.Value {
	return b.Add("Slice", nil, v, Ints(from), Ints(to), Ints(axis))
}

// Full adds a view that repeats one number to fill a shape.
func Full(b Builder, t tensor.DType, value float64, shape ...int) *graph.Value {
	return b.Add("Expand", nil, Number(t, value), Ints(shape...))
}

// Cast adds a node that converts v, unless v has the type already.
func Cast(b Builder, v *graph.Value, to tensor.DType) *graph.Value {
	if v.Type == to {
		return v
	}
	return b.Add("Cast", graph.Of("to", int(to)), v)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
