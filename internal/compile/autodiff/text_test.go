package autodiff_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A textCase is a graph with an operator that no file can have. Its inputs are random, and have the given shapes.
type textCase struct {
	shapes [][]int
	build  func(b *graphtest.Builder, x []*graph.Value) *graph.Value
}

// The texts are longer than a block of queries, empty and short, and leave some rows over.
var textOffsets = tensor.Vector[int32](0, 101, 101, 102, 120)

func packedAttention(keyHeads int, attrs graph.Attrs, bias ...[]int) textCase {
	shapes := append([][]int{{123, 4, 10}, {123, keyHeads, 10}, {123, keyHeads, 10}}, bias...)
	return textCase{shapes, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		return b.Add("PackedAttention", attrs, slices.Insert(slices.Clone(x), 3, graph.Const("", textOffsets))...)
	}}
}

// Each case's name starts with the operator whose gradient it is for.
var textCases = map[string]textCase{
	"PackedAttention":               packedAttention(4, nil),
	"PackedAttention window":        packedAttention(4, graph.Of("window", 9)),
	"PackedAttention bias":          packedAttention(4, nil, []int{4, 7}),
	"PackedAttention causal":        packedAttention(2, graph.Of("causal", 1, "scale", float32(0.5))),
	"PackedAttention causal window": packedAttention(1, graph.Of("causal", 1, "window", 20)),
	"PackedPool": {[][]int{{123, 5}}, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		return b.Do("PackedPool", graph.Of("mode", "mean"), x[0], textOffsets, tensor.Vector[int32](0, 0, 0, 2))
	}},
	"Linear": {[][]int{{5, 6}}, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		return op.Linear(&b.Graph, x[0], quant.FromFloats(weight.FromDense("w", graphtest.Normal(b.Random, 1, 12, 6))))
	}},
	"LinearGrad": {[][]int{{5, 12}, {5, 6}}, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		return op.LinearGrad(&b.Graph, x[0], quant.FromFloats(weight.FromDense("w", graphtest.Normal(b.Random, 1, 12, 6))), x[1])
	}},
	"Rotate": {[][]int{{5, 3, 22}}, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		return b.Do("Rotate", x[0], b.Weights(5, 11), b.Weights(5, 11))
	}},
	"WithGradient": {[][]int{{3, 4}}, func(b *graphtest.Builder, x []*graph.Value) *graph.Value {
		fixed := b.Do("Detach", x[0])
		return b.Do("WithGradient", b.Do("ReduceSum", b.Do("Sin", fixed)), x[0], b.Do("Cos", fixed))
	}},
}

func TestGradientsOfTextOperators(t *testing.T) {
	for name, c := range textCases {
		t.Run(name, func(t *testing.T) {
			_, s := ebbtest.Open(t, 64*ebb.MiB, ebb.WithThreads(2))
			b, model := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 2))}, new(graph.Model)
			var data []*tensor.Dense
			var inputs []*ebb.Tensor
			for i, shape := range c.shapes {
				b.Input("")
				model.Inputs, data = append(model.Inputs, graph.Port{Type: tensor.Float32}), append(data, graphtest.Normal(b.Random, 1, shape...))
				inputs = append(inputs, ebbtest.Upload(s, data[i]))
				inputs[i].RequireGrad()
			}
			b.Outputs = []*graph.Value{c.build(b, b.Inputs)}
			model.Graph = &b.Graph
			core, _, err := program.FromGraph(t.Context(), (*run.Scope)(s).Runtime(), name, model, nil)
			ebbtest.Check(t, err)
			p := (*ebb.Program)(core)

			y := ebbtest.Must(p.Call(s, inputs...))[0]
			weights := graphtest.Normal(b.Random, 1, y.Shape()...)
			gradients := ebbtest.Must(s.Grad(s.Sum(s.Mul(y, ebbtest.Upload(s, weights))), inputs...))
			for i, gradient := range gradients {
				direction := graphtest.Normal(b.Random, 1, c.shapes[i]...)
				loss := func(step float64) float64 {
					moved := slices.Clone(inputs)
					moved[i] = s.Add(ebbtest.Upload(s, data[i]), s.Mul(ebbtest.Upload(s, direction), ebb.FromSlice(s, []float32{float32(step)}, 1)))
					return dot(ebbtest.Must(p.Call(s, moved...))[0], weights)
				}
				const step = 4e-3
				slope, measured := dot(gradient, direction), (loss(step)-loss(-step))/(2*step)
				if !(math.Abs(slope-measured) <= 0.01+0.001*math.Abs(measured)) {
					t.Errorf("input %d: the slope is %v, and by differences %v", i, slope, measured)
				}
			}
		})
	}
}

func dot(x *ebb.Tensor, y *tensor.Dense) (sum float64) {
	for i, element := range ebbtest.Must(ebb.ToSlice[float32](x)) {
		sum += float64(element) * float64(tensor.As[float32](y.Data)[i])
	}
	return sum
}
