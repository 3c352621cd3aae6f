package op_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A recurrentCase is one recurrent node with its operands.
type recurrentCase struct {
	name     string
	attrs    graph.Attrs
	operands []*tensor.Dense // nil where one is absent
	constant []bool          // which operands are part of the model
	results  []int           // which of the node's outputs the model returns
}

// randomRecurrent draws an operator, its attributes, and which operands it has.
func randomRecurrent(random *rand.Rand, t tensor.DType, steps, batch, size int) *recurrentCase {
	kind, maybe := random.IntN(3), func() bool { return random.IntN(2) == 0 }
	gates, functions, states := []int{1, 3, 4}[kind], 1+kind, 1+kind/2
	direction, layout, features := random.IntN(3), random.IntN(2), 1+random.IntN(9)
	directions := 1 + direction/2
	c := &recurrentCase{
		name:  []string{"RNN", "GRU", "LSTM"}[kind],
		attrs: graph.Of("direction", []string{"forward", "reverse", "bidirectional"}[direction], "layout", layout, "hidden_size", size),
	}
	if flag := []string{"", "linear_before_reset", "input_forget"}[kind]; flag != "" {
		c.attrs = c.attrs.With(flag, random.IntN(2))
	}
	if steps*batch*size < 500 && maybe() { // among many sums, one would lie within a rounding error of a kink
		all := strings.Fields("Relu Tanh Sigmoid Softsign Softplus LeakyRelu ThresholdedRelu Elu Affine ScaledTanh HardSigmoid")
		names := make([]string, functions*directions)
		for i := range names {
			names[i] = all[random.IntN(len(all))]
		}
		c.attrs = c.attrs.With("activations", names).With("activation_alpha", []float32{0.3, 0.6}).With("activation_beta", []float32{0.4})
		if maybe() {
			c.attrs = c.attrs.With("clip", float32(0.7))
		}
	}
	normal := func(shape ...int) *tensor.Dense {
		return graphtest.Normal(random, 1/float64(3+size/20), shape...).To(t)
	}
	lengths := make([]int32, batch)
	for i := range lengths {
		lengths[i] = int32(random.IntN(steps + 1))
	}
	x, state := []int{steps, batch, features}, []int{directions, batch, size}
	if layout == 1 {
		x, state = []int{batch, steps, features}, []int{batch, directions, size}
	}
	c.operands = []*tensor.Dense{
		normal(x...), normal(directions, gates*size, features), normal(directions, gates*size, size), normal(directions, 2*gates*size),
		tensor.Vector(lengths...), normal(state...), normal(state...), normal(directions, 3*size),
	}[:4+2*states]
	for i := range c.operands {
		c.constant = append(c.constant, i == op.LSTMLengths || i > 0 && random.IntN(3) == 0)
		if i >= op.LSTMBias && random.IntN(3) == 0 {
			c.operands[i] = nil
		}
	}
	c.results = random.Perm(1 + states)[:1+random.IntN(1+states)]
	return c
}

// graph returns the case as a graph, and the data for its inputs. add makes the node's outputs.
func (c *recurrentCase) graph(add func(g *graph.Graph, operands []*graph.Value) []*graph.Value) (g *graph.Graph, inputs []*tensor.Dense) {
	g, operands := &graph.Graph{}, make([]*graph.Value, len(c.operands))
	for i, d := range c.operands {
		if d != nil && c.constant[i] {
			operands[i] = graph.Const("", d)
		} else if d != nil {
			operands[i], inputs = g.Input(fmt.Sprint("x", i)), append(inputs, d)
			operands[i].Type, operands[i].Shape = d.Type, d.Shape
		}
	}
	outputs := add(g, operands)
	for _, i := range c.results {
		g.Outputs = append(g.Outputs, outputs[i])
	}
	return g, inputs
}

// file writes the case as a model with one node.
func (c *recurrentCase) file(t *testing.T) (path string, inputs []*tensor.Dense) {
	g, inputs := c.graph(func(g *graph.Graph, operands []*graph.Value) []*graph.Value {
		return graphtest.AddNode(g, c.name, c.attrs, slices.Max(c.results)+1, operands...)
	})
	return ebbtest.Write(t, filepath.Join(t.TempDir(), "model.onnx"), graphtest.Encode(g)), inputs
}

// unrolled returns the case with separate nodes for each step.
func (c *recurrentCase) unrolled(t *testing.T) *graph.Graph {
	g, _ := c.graph(func(g *graph.Graph, operands []*graph.Value) (outputs []*graph.Value) {
		n := graphtest.AddNode(&graph.Graph{}, c.name, c.attrs, slices.Max(c.results)+1, operands...)[0].Producer
		b := rewrite.NewBuilder(graphtest.Portable, g)
		ebbtest.Check(t, b.Build(graph.Forward, n, func() { outputs = op.Unroll(b, n) }))
		return outputs
	})
	g.Sweep()
	return g
}

// recurrentSizes returns steps, batch and hidden size. Most are small. The others take several chunks of steps,
// several groups of sequences, or a product that threads share.
func recurrentSizes(random *rand.Rand, seed int) (steps, batch, size int) {
	switch seed % 20 {
	case 0:
		return 53, 2, 7
	case 1:
		return 3, 51, 35
	case 2:
		return 2, 1, 450
	}
	return 1 + random.IntN(5), 1 + random.IntN(3), 1 + random.IntN(20)
}

// forRecurrentCases runs a test on random cases, which take turns with the instruction sets.
func forRecurrentCases(t *testing.T, types []tensor.DType, test func(t *testing.T, c *recurrentCase)) {
	count := 160
	if testing.Short() {
		count = 22
	}
	for seed := range count {
		random, isas := rand.New(rand.NewPCG(uint64(seed), 7)), kernel.Available()
		steps, batch, size := recurrentSizes(random, seed)
		c := randomRecurrent(random, types[random.IntN(len(types))], steps, batch, size)
		t.Run(fmt.Sprint(c.name, seed), func(t *testing.T) {
			t.Setenv("EBB_ISA", isas[seed%len(isas)].Name)
			test(t, c)
		})
	}
}

func compareAll(t *testing.T, got, want []*tensor.Dense, tolerance float64) {
	t.Helper()
	for i := range want {
		if err := graphtest.Compare(got[i], want[i].To(got[i].Type), tolerance); err != nil {
			t.Errorf("result %d: %v", i, err)
		}
	}
}

func openWithThreads(t *testing.T, budget int64) *ebb.Runtime {
	rt := ebbtest.Must(ebb.New(ebb.WithBudget(budget), ebb.WithThreads(3)))
	t.Cleanup(func() { ebbtest.Check(t, rt.Close()) })
	return rt
}

func TestRecurrentKernelsAgreeWithUnrolledStepsInEveryBudget(t *testing.T) {
	forRecurrentCases(t, []tensor.DType{tensor.Float32, tensor.Float32, tensor.Float64, tensor.Float16}, func(t *testing.T, c *recurrentCase) {
		path, inputs := c.file(t)
		rt := openWithThreads(t, ebb.GiB)
		model := ebbtest.Must(rt.Load(t.Context(), path))
		got := ebbtest.Must(ebbtest.Run(t, rt, model, inputs...))

		small := openWithThreads(t, ebbtest.Must(model.MinBudget(ebbtest.Specs(model, inputs...))))
		for i, d := range ebbtest.Must(ebbtest.Run(t, small, ebbtest.Must(small.Load(t.Context(), path)), inputs...)) {
			if !bytes.Equal(d.Data, got[i].Data) {
				t.Errorf("result %d has different bits in the smallest budget", i)
			}
		}

		tolerance := 2e-5
		if inputs[0].Type == tensor.Float16 {
			tolerance = 1e-2
		} else if inputs[0].Type == tensor.Float64 && c.name != "LSTM" {
			tolerance = 1e-12
		}
		compareAll(t, got, ebbtest.Must(graphtest.Reference(c.unrolled(t), inputs)), tolerance)
	})
}

// gradients returns the gradients of a model's inputs, given those of its outputs.
func (c *recurrentCase) gradients(t *testing.T, seeds []*tensor.Dense) (gradients []*tensor.Dense) {
	path, inputs := c.file(t)
	rt := openWithThreads(t, ebb.GiB)
	s := rt.Scope(t.Context())
	var tensors []*ebb.Tensor
	for _, d := range inputs {
		tensors = append(tensors, ebbtest.Upload(s, d))
		tensors[len(tensors)-1].RequireGrad()
	}
	model, loss := ebbtest.Must(rt.LoadTrainable(t.Context(), path, func(string) bool { return true })), ebbtest.Upload(s, tensor.Scalar(float32(0)))
	for i, y := range ebbtest.Must(model.Call(s, tensors...)) {
		loss = s.Add(loss, s.Sum(s.Mul(y, ebbtest.Upload(s, seeds[i]))))
	}
	for _, g := range ebbtest.Must(s.Grad(loss, tensors...)) {
		gradients = append(gradients, ebbtest.Must(ebbtest.Download(g)))
	}
	ebbtest.Check(t, s.Close())
	return gradients
}

// evaluateLowered computes a lowered graph node by node, which uses it up.
func evaluateLowered(t *testing.T, g *graph.Graph, inputs []*tensor.Dense) (results []*tensor.Dense) {
	for i, v := range g.Inputs {
		*v = *graph.Const("", inputs[i])
	}
	for _, n := range g.Nodes {
		ebbtest.Check(t, target.Evaluate(graphtest.Portable, n))
	}
	for _, v := range g.Outputs {
		results = append(results, v.Const)
	}
	return results
}

func TestRecurrentGradientsAgreeWithThoseOfUnrolledSteps(t *testing.T) {
	forRecurrentCases(t, []tensor.DType{tensor.Float32}, func(t *testing.T, c *recurrentCase) {
		_, inputs := c.file(t)
		g, random := c.unrolled(t), rand.New(rand.NewPCG(1, 2))
		g = ebbtest.Must(rewrite.SpecialiseForTraining(graphtest.Portable, g, g.Inputs))
		var seeds, saved []*tensor.Dense
		for _, v := range g.Outputs {
			seeds = append(seeds, graphtest.Normal(random, 1, v.Shape...))
		}
		call := ebbtest.Must(autodiff.Split(graphtest.Portable, g, tensor.Axes(len(inputs)), len(seeds)))
		forward := slices.Concat(inputs, evaluateLowered(t, call.Forward, inputs))
		for _, i := range call.Saved {
			saved = append(saved, forward[i])
		}
		compareAll(t, c.gradients(t, seeds), evaluateLowered(t, call.Backward, append(saved, seeds...)), 1e-4)
	})
}

func TestRecurrentOperatorsPassTheirStatesThroughNoSteps(t *testing.T) {
	for seed := range 24 {
		random := rand.New(rand.NewPCG(uint64(seed), 8))
		steps, batch := []int{0, 0, 3}[seed%3], []int{2, 0, 0}[seed%3]
		c := randomRecurrent(random, tensor.Float32, steps, batch, 4)
		if c.operands[op.LSTMHidden] == nil {
			continue
		}
		c.results, c.constant[op.LSTMHidden] = []int{1}, false
		initial := c.operands[op.LSTMHidden]
		path, inputs := c.file(t)
		rt := openWithThreads(t, ebb.GiB)
		compareAll(t, ebbtest.Must(ebbtest.Run(t, rt, ebbtest.Must(rt.Load(t.Context(), path)), inputs...)), []*tensor.Dense{initial}, 0)

		want := make([]*tensor.Dense, len(inputs))
		for i, d := range inputs {
			want[i] = tensor.NewDense(d.Type, d.Shape)
		}
		want[slices.Index(inputs, initial)] = initial
		compareAll(t, c.gradients(t, []*tensor.Dense{initial}), want, 0)
	}
}

func TestRecurrentOperatorsRefuseALengthBeyondTheSteps(t *testing.T) {
	for seed := range 12 {
		c := randomRecurrent(rand.New(rand.NewPCG(uint64(seed), 9)), []tensor.DType{tensor.Float32, tensor.Float64}[seed%2], 3, 2, 4)
		c.operands[op.LSTMLengths] = tensor.Vector[int32](1, 4)
		path, inputs := c.file(t)
		rt := openWithThreads(t, ebb.GiB)
		_, err := ebbtest.Run(t, rt, ebbtest.Must(rt.Load(t.Context(), path)), inputs...)
		if err == nil || !strings.Contains(err.Error(), "a sequence length of 4 is outside 0 to 3") {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestRecurrentPlansGrowOnlyByTheirInputsAndResults(t *testing.T) {
	const steps, batch, size, pages = 20_000, 2, 16, 64 << 10
	for seed := range 6 {
		need := func(steps int) (bytes int64) {
			c := randomRecurrent(rand.New(rand.NewPCG(uint64(seed), 10)), tensor.Float32, steps, batch, size)
			c.results = []int{0}
			path, inputs := c.file(t)
			rt := openWithThreads(t, ebb.GiB)
			model := ebbtest.Must(rt.Load(t.Context(), path))
			y := ebbtest.Must(ebbtest.Run(t, rt, model, inputs...))[0]
			return ebbtest.Must(model.MinBudget(ebbtest.Specs(model, inputs...))) - int64(len(inputs[0].Data)+len(y.Data))
		}
		if short, long := need(steps/10), need(steps); long > short+pages {
			t.Errorf("seed %d: the working memory grows from %d to %d bytes", seed, short, long)
		}
	}
}
