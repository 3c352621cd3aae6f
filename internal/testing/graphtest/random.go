package graphtest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Random returns a valid float32 graph and inputs for it. It favours what a planner is likely to
// get wrong: values read twice, views, layouts, fusable chains and outputs that are read again.
// Its images are about side pixels wide.
func Random(seed uint64, side int) (*graph.Graph, []*tensor.Dense) {
	b := &builder{Rand: rand.New(rand.NewPCG(seed, 0)), graph: &graph.Graph{}, maxElements: 64 * side * side}
	shape := []int{1 + b.IntN(2), b.oneOf(1, 3, 8, 19), side/2 + b.IntN(side), side/2 + b.IntN(side)}
	var inputs []*tensor.Dense
	for i := range 1 + b.IntN(2) {
		v := b.graph.Input(fmt.Sprint("x", i))
		v.Type, v.Shape = tensor.Float32, shape
		inputs, b.values = append(inputs, Normal(b.Rand, 1, shape...)), append(b.values, v)
	}
	generators := []func(x *graph.Value){
		b.unary, b.unary, b.binary, b.binary, b.binary, b.conv, b.conv, b.conv, b.convTranspose, b.pool,
		b.matMul, b.view, b.view, b.concat, b.concat, b.reduce, b.normalise, b.resize,
	}
	for range 4 + b.IntN(24) {
		generators[b.IntN(len(generators))](b.recent())
	}
	b.graph.Outputs = []*graph.Value{b.values[len(b.values)-1]}
	for _, v := range b.values[:len(b.values)-1] {
		if b.IntN(8) == 0 {
			b.graph.Outputs = append(b.graph.Outputs, v)
		}
	}
	b.graph.Sweep()
	return b.graph, inputs
}

type builder struct {
	*rand.Rand
	graph       *graph.Graph
	values      []*graph.Value
	maxElements int // of any one value
}

func (b *builder) oneOf(options ...int) int { return options[b.IntN(len(options))] }

func (b *builder) recent() *graph.Value {
	return b.values[max(len(b.values)-1-b.oneOf(0, 0, 0, 0, 1, 1, 2, 5), 0)]
}

func (b *builder) weights(deviation float64, shape ...int) *graph.Value {
	return graph.Const("", Normal(b.Rand, deviation, shape...))
}

// add appends a node if its shape rule accepts it, and returns its result or else its first input.
func (b *builder) add(name string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	probe, operands := &graph.Graph{}, slices.Clone(inputs)
	var args []*graph.Value
	for i, v := range inputs {
		if v != nil && !v.Constant() {
			operands[i], args = probe.Input(""), append(args, v)
		}
	}
	probe.Outputs = []*graph.Value{probe.Add(name, attrs, operands...)}
	probe.Sweep()
	shaped, err := rewrite.Specialise(Portable, probe, args)
	if err != nil || shaped.Outputs[0].Shape.Len() > b.maxElements || len(shaped.Outputs[0].Shape) == 0 {
		return inputs[0]
	}
	v := b.graph.Add(name, attrs, inputs...)
	v.Type, v.Shape = tensor.Float32, shaped.Outputs[0].Shape
	b.values = append(b.values, v)
	return v
}

func (b *builder) unary(x *graph.Value) {
	names := []string{"Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "HardSwish", "HardSigmoid", "Gelu", "LeakyRelu", "Sin", "Identity"}
	b.add(names[b.IntN(len(names))], nil, x)
}

func (b *builder) binary(x *graph.Value) {
	name, other := []string{"Add", "Add", "Sub", "Mul", "Max"}[b.IntN(5)], b.values[b.IntN(len(b.values))]
	if _, fits := tensor.Broadcast(x.Shape, other.Shape); !fits || b.IntN(4) == 0 {
		shape := slices.Clone(x.Shape[b.IntN(len(x.Shape)):])
		for i := range shape {
			shape[i] = b.oneOf(1, 1, shape[i])
		}
		other = b.weights(1, shape...)
	}
	if name == "Mul" && !other.Constant() {
		other = b.add("Sigmoid", nil, other) // or values would soon overflow
	}
	if b.IntN(2) == 0 && !other.Constant() {
		x, other = other, x
	}
	b.add(name, nil, x, other)
}

func (b *builder) window() (size int, attrs graph.Attrs) {
	size, stride := b.oneOf(1, 1, 2, 3, 3, 3, 5), b.oneOf(1, 1, 1, 2)
	return size, graph.Of("kernel_shape", []int{size, size}, "strides", []int{stride, stride}, "pads", slices.Repeat([]int{b.oneOf(size/2, size/2, 0)}, 4))
}

func (b *builder) conv(x *graph.Value) {
	if len(x.Shape) != 4 || x.Shape[1] == 0 || x.Shape[1] > 300 {
		return
	}
	size, attrs := b.window()
	channels, groups := b.oneOf(x.Shape[1], x.Shape[1], 5, 16, 24), 1
	if channels == x.Shape[1] {
		groups = b.oneOf(1, channels)
	}
	depth := x.Shape[1] / groups
	inputs := []*graph.Value{x, b.weights(1/math.Sqrt(float64(depth*size*size)), channels, depth, size, size), b.weights(1, channels)}
	y := b.add("Conv", attrs.With("group", groups), inputs[:2+b.IntN(2)]...)
	if y != x && b.IntN(4) == 0 {
		variance := graph.Const("", tensor.Vector(slices.Repeat([]float32{2}, channels)...))
		b.add("BatchNormalization", nil, y, b.weights(1, channels), b.weights(1, channels), b.weights(1, channels), variance)
	}
}

func (b *builder) convTranspose(x *graph.Value) {
	if size, attrs := b.window(); len(x.Shape) == 4 && x.Shape[1] > 0 {
		b.add("ConvTranspose", attrs, x, b.weights(1/math.Sqrt(float64(x.Shape[1]*size*size)), x.Shape[1], b.oneOf(1, 8, 17), size, size))
	}
}

func (b *builder) pool(x *graph.Value) {
	_, attrs := b.window()
	b.add([]string{"MaxPool", "AveragePool"}[b.IntN(2)], attrs, x)
}

func (b *builder) matMul(x *graph.Value) {
	rank := len(x.Shape)
	depth := x.Shape[rank-1]
	if depth > 1000 {
		return
	}
	if rank < 2 || b.IntN(3) > 0 {
		b.add("MatMul", nil, x, b.weights(1/math.Sqrt(float64(depth+1)), depth, b.oneOf(depth, depth, 7, 33)))
		return
	}
	keys := b.add("Transpose", graph.Of("perm", tensor.LastOrder(rank, rank-2)), b.add("Tanh", nil, x))
	if scores := b.add("MatMul", nil, x, keys); scores != x {
		b.add("MatMul", nil, b.add("Softmax", nil, b.add("Div", nil, scores, Scalar(float64(depth+1)))), x)
	}
}

func (b *builder) view(x *graph.Value) {
	axis := b.IntN(len(x.Shape))
	switch b.IntN(5) {
	case 0:
		b.add("Transpose", graph.Of("perm", b.Perm(len(x.Shape))), x)
	case 1:
		b.add("Reshape", graph.Of("allowzero", 1), x, op.Ints(tensor.Permute(x.Shape, b.Perm(len(x.Shape)))...))
	case 2:
		b.add("Slice", nil, x, op.Ints(b.IntN(2)), op.Ints(b.oneOf(-1, 1000)), op.Ints(axis), op.Ints(b.oneOf(1, 1, 2)))
	case 3:
		shape := slices.Clone(x.Shape)
		shape[axis] = max(shape[axis], 3)
		b.add("Expand", nil, x, op.Ints(shape...))
	default:
		b.add("Flatten", graph.Of("axis", axis), x)
	}
}

func (b *builder) concat(x *graph.Value) {
	axis, parts := b.oneOf(1, 1, -1, 0), []*graph.Value{x}
	for range 1 + b.IntN(2) {
		parts = append(parts, b.recent())
	}
	b.add("Concat", graph.Of("axis", axis), parts...)
}

func (b *builder) reduce(x *graph.Value) {
	if x.Shape.Len() > 0 {
		axes := b.Perm(len(x.Shape))[:1+b.IntN(min(len(x.Shape), 2))]
		b.add([]string{"ReduceMean", "ReduceMax"}[b.IntN(2)], nil, x, op.Ints(axes...))
	}
}

func (b *builder) normalise(x *graph.Value) {
	if row := x.Shape[len(x.Shape)-1]; b.IntN(2) == 0 {
		b.add("LayerNormalization", graph.Of("epsilon", float32(0.1)), x, b.weights(1, row), b.weights(1, row))
		return
	}
	b.add("Softmax", graph.Of("axis", b.IntN(len(x.Shape))), x)
}

func (b *builder) resize(x *graph.Value) {
	if b.IntN(3) == 0 {
		b.add("Pad", nil, x, op.Ints(0, 0, 1, b.IntN(3), 0, 0, b.IntN(2), 1))
		return
	}
	b.add("Resize", graph.Of("mode", []string{"nearest", "linear"}[b.IntN(2)]), x, nil, graph.Const("", tensor.Vector[float32](1, 1, 2, 2)))
}
