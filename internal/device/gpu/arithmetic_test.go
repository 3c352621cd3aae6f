package gpu_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/gpu"
	"github.com/ebb/ebb/internal/format/conform"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/conformance"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gradcases"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

// The tests' layers are small, so only pieces this small split them.
var pieceSizes = []int{0, 4 << 10, 40 << 10}

func testRandomGraphs(t *testing.T) {
	for seed := range seeds(90) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g, inputs := graphtest.Random(seed, 6+int(seed%4)*5)
			option, file := onGPU(t, gpu.Config{PieceBytes: pieceSizes[seed%3]}), graphtest.Encode(g)
			run := func(budget int64, options ...ebb.Option) (results []*tensor.Dense, minBudget int64) {
				rt, _ := ebbtest.Open(t, budget, options...)
				model := ebbtest.Load(t, rt, file)
				results, err := ebbtest.Run(t, rt, model, inputs...)
				ebbtest.Check(t, err)
				minBudget = ebbtest.Must(model.MinBudget(ebbtest.Specs(model, inputs...)))
				if budget == minBudget && rt.Stats().Peak != minBudget {
					t.Errorf("the peak is %d in the minimum budget of %d", rt.Stats().Peak, minBudget)
				}
				return results, minBudget
			}
			want, _ := run(ebb.GiB)
			got, minBudget := run(ebb.GiB, option)
			for i := range want {
				if err := graphtest.Compare(got[i], want[i], 2e-4); err != nil {
					t.Fatalf("output %d: %v\n%v", i, err, g)
				}
			}
			if tight, _ := run(minBudget, option); !reflect.DeepEqual(tight, got) {
				t.Error("the minimum budget gives other bits")
			}
		})
	}
}

func testGradients(t *testing.T) {
	for _, name := range gradcases.Names() {
		t.Run(name, func(t *testing.T) {
			c := gradcases.Build(t, name)
			y, _ := c.Call(t, c.Inputs, nil)
			weights := tensor.As[float32](graphtest.Normal(c.Random, 1, len(y)).Data)
			y, want := c.Call(t, c.Inputs, weights)
			for _, size := range pieceSizes[:1+seeds(2)] {
				result, got := c.Call(t, c.Inputs, weights, onGPU(t, gpu.Config{PieceBytes: size}))
				for i, values := range append(got, result) {
					if err := graphtest.Compare(tensor.Vector(values...), tensor.Vector(append(want, y)[i]...), 1e-4); err != nil {
						t.Errorf("in pieces of %d, value %d of the gradients and the result: %v", size, i, err)
					}
				}
			}
		})
	}
}

// learn trains a small network of most kinds of layer, and returns its losses and its step's plan.
func learn(t *testing.T, config optim.Config, budget int64, options ...ebb.Option) (losses []float32, plan *ebb.Plan) {
	rt, s := ebbtest.Open(t, budget, options...)
	const batch, length, size, vocabulary = 6, 24, 16, 11
	net, random := nn.New(rt, 1), rand.New(rand.NewPCG(1, 2))
	defer net.Close()
	asPicture := func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor { return p.Reshape(x, batch, 4, length/4, size) }
	model := nn.Sequential(
		net.Embedding(vocabulary, size), nn.Residual(nn.Sequential(net.LayerNorm(size), net.Attention(size, 2, true)), nil), nn.GELU, nn.Dropout(0.1), asPicture,
		net.Conv(4, 16, 3, nn.Same(3, 1)), net.BatchNorm(16), nn.ReLU, net.Conv(16, 16, 1, nn.Same(1, 1)), nn.Tanh, nn.MaxPool(2, nn.Same(1, 2)),
		nn.GlobalAveragePool, net.Linear(16, vocabulary))
	text := make([]int64, batch*length)
	for i := range text {
		text[i] = random.Int64N(vocabulary)
	}
	x, labels := ebb.FromSlice(s, text, batch, length), ebb.FromSlice(s, text[:batch], batch)
	objective, o := net.Objective(model, nn.CrossEntropy), ebbtest.Must(optim.New(rt, net.Parameters(), config))
	defer o.Close()
	plan = ebbtest.Must(o.Plan(s, objective, x, labels))
	for range 5 {
		losses = append(losses, ebbtest.Must(ebb.ToSlice[float32](ebbtest.Must(o.Step(s, objective, x, labels))[0].Move()))...)
	}
	return losses, plan
}

func testTraining(t *testing.T) {
	for name, config := range map[string]optim.Config{
		"Nesterov": {Method: optim.SGD{Momentum: 0.8, Nesterov: true}, ClipValue: 0.05, WeightDecay: 0.1},
		"AdamW":    {Method: optim.AdamW{}, WeightDecay: 0.1, ClipNorm: 0.5},
		"RMSProp":  {Method: optim.RMSProp{Momentum: 0.5}},
	} {
		config.Rate = 0.003
		option := onGPU(t, gpu.Config{PieceBytes: 8 << 10})
		want, _ := learn(t, config, ebb.GiB)
		got, plan := learn(t, config, ebb.GiB, option)
		ebbtest.Near(t, name, got, want, 1e-3)
		if plan.OnCPU != nil {
			t.Errorf("%s: %v ran on the CPU", name, plan.OnCPU)
		}
		if tight, plan := learn(t, config, plan.Peak*7/8, option); !slices.Equal(tight, got) || plan.Recomputed == 0 {
			t.Errorf("%s: with %d operators recomputed the losses are %v, and not %v", name, plan.Recomputed, tight, got)
		}
	}
}

func testSuite(t *testing.T) {
	root := os.Getenv("EBB_ONNX_TESTS")
	if root == "" || testing.Short() {
		t.Skip("needs ONNX's test data in EBB_ONNX_TESTS, and no -short")
	}
	host, _ := ebbtest.Open(t, ebb.GiB)
	rt, _ := ebbtest.Open(t, ebb.GiB, onGPU(t, gpu.Config{}))
	for _, dir := range ebbtest.Must(conform.Find(root)) {
		if slices.Contains(conformance.Unseeded, filepath.Base(dir)) || conform.Run(t.Context(), host, ebb.FromStrings, dir, conform.Tolerance{}) != nil {
			continue
		}
		// The stand-in's products and a GPU's round in other places than the CPU's.
		if err := conform.Run(t.Context(), rt, ebb.FromStrings, dir, conform.Tolerance{Absolute: new(1e-5)}); err != nil {
			t.Errorf("%s: %v", filepath.Base(dir), err)
		}
	}
}
