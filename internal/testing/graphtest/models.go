package graphtest

import (
	"fmt"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Declared writes a graph as a model whose inputs and outputs have these types, and any shape.
func Declared(g *graph.Graph, inputs, outputs []tensor.DType) []byte {
	m := &graph.Model{Graph: g}
	for _, t := range inputs {
		m.Inputs = append(m.Inputs, graph.Port{Type: t})
	}
	for i, t := range outputs {
		m.Outputs, g.Outputs[i].Name = append(m.Outputs, graph.Port{Type: t}), fmt.Sprint("y", i)
	}
	file, err := onnx.Encode(m, opset)
	if err != nil {
		panic(err)
	}
	return file
}

// Shaped returns a model that gives back its input, which it declares to be of a shape.
func Shaped(t tensor.DType, shape ...int) []byte {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Identity", nil, g.Input("x0"))}
	g.Outputs[0].Name = "y0"
	file, err := onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{{Type: t, Shape: shape}}, Outputs: []graph.Port{{Type: t}}}, opset)
	if err != nil {
		panic(err)
	}
	return file
}

// Echo returns a model that gives back x0, x1 and so on as y0, y1 and so on.
func Echo(types ...tensor.DType) []byte {
	g := &graph.Graph{}
	for i := range types {
		g.Outputs = append(g.Outputs, g.Add("Identity", nil, g.Input(fmt.Sprint("x", i))))
	}
	return Declared(g, types, types)
}

// Counting returns a model that adds 1 to its float32 input x0, as many times as its int64 scalar x1 says.
func Counting() []byte {
	body, g := &graph.Graph{}, &graph.Graph{}
	body.Input("iteration")
	body.Outputs = []*graph.Value{body.Add("Identity", nil, body.Input("condition")), body.Add("Add", nil, body.Input("sum"), Scalar(1))}
	x, iterations := g.Input("x0"), g.Input("x1")
	g.Outputs = []*graph.Value{g.Add("Loop", graph.Of("body", body), iterations, nil, x)}
	return Declared(g, []tensor.DType{tensor.Float32, tensor.Int64}, []tensor.DType{tensor.Float32})
}

// Tiling returns a graph that takes the mean of some copies of its input. It has to hold them all at once, so copies sets its peak memory.
func Tiling(copies int) *graph.Graph {
	g := &graph.Graph{}
	x := g.Input("x")
	x.Type = tensor.Float32
	tiled := g.Add("Tile", nil, x, op.Ints(copies, 1))
	g.Outputs = []*graph.Value{g.Add("ReduceMean", nil, tiled)}
	return g
}

// Filtering returns a model that takes the Tanh of the positive elements of its float32 input x0.
// How much memory that needs depends on how many there are.
func Filtering() []byte {
	g, err := Parse(`
		input x0 float32[300,1000]
		y0 = Tanh(GatherND(x0, Transpose(NonZero(Greater(x0, 0.0)))))
		return y0`)
	if err != nil {
		panic(err)
	}
	return Declared(g, []tensor.DType{tensor.Float32}, []tensor.DType{tensor.Float32})
}
