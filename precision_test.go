package ebb_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var inBFloat16 = ebb.WithPrecision(ebb.PrecisionBFloat16)

func TestBFloat16KeepsThePromisesInHalfTheWeights(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes on the portable kernels, which the race detector uses")
	}
	random := rand.New(rand.NewPCG(1, 1))
	weights := func(shape ...int) *graph.Value { return graph.Const("", graphtest.Normal(random, 0.1, shape...)) }
	same := graph.Of("pads", []int{1, 1, 1, 1})
	for name, c := range map[string]struct {
		shape     []int
		technique string
		build     func(g *graph.Graph, x *graph.Value) *graph.Value
	}{
		"products": {[]int{3, 256}, "from the file", func(g *graph.Graph, x *graph.Value) *graph.Value {
			hidden := g.Add("Relu", nil, g.Add("MatMul", nil, x, weights(256, 1000)))
			return g.Add("Add", nil, g.Add("Gemm", graph.Of("transB", 1), hidden, weights(256, 1000), weights(256)), x)
		}},
		"a transposed input": {[]int{2, 128, 300}, "along axis", func(g *graph.Graph, x *graph.Value) *graph.Value {
			hidden := g.Add("MatMul", nil, g.Add("Transpose", graph.Of("perm", []int{0, 2, 1}), x), weights(128, 512))
			return g.Add("MatMul", nil, g.Add("Tanh", nil, hidden), weights(512, 16))
		}},
		"dilated and transposed convolutions": {[]int{1, 32, 48, 40}, "along axis", func(g *graph.Graph, x *graph.Value) *graph.Value {
			large := g.Add("ConvTranspose", same.With("strides", []int{2, 2}), x, weights(32, 64, 4, 4), weights(64))
			return g.Add("Conv", graph.Of("dilations", []int{4, 4}, "pads", []int{4, 4, 4, 4}), g.Add("Relu", nil, large), weights(16, 64, 3, 3))
		}},
		"convolutions": {[]int{1, 16, 48, 40}, "along axis", func(g *graph.Graph, x *graph.Value) *graph.Value {
			wide := g.Add("Relu", nil, g.Add("Conv", same, x, weights(128, 16, 3, 3), weights(128)))
			wide = g.Add("Add", nil, g.Add("Conv", nil, wide, weights(128, 128, 1, 1)), wide)
			return g.Add("Conv", same.With("strides", []int{2, 2}).With("group", 2), wide, weights(32, 64, 3, 3))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g, x := &graph.Graph{}, graphtest.Normal(random, 1, c.shape...)
			g.Outputs = []*graph.Value{c.build(g, floatInput(g, "x"))}
			got, plans := checkBudgetsWith(t, inBFloat16, g, x)
			if !strings.Contains(plans[0].String(), c.technique) {
				t.Errorf("the smallest plan does not say %q:\n%v", c.technique, plans[0])
			}

			rt := newRuntime(t, ebb.GiB)
			exact := load(t, rt, g)
			want := must(ebbtest.Run(t, rt, exact, x))
			ebbtest.Check(t, graphtest.Compare(got[0], want[0], 0.01))
			if reflect.DeepEqual(got, want) {
				t.Error("nothing was rounded")
			}
			if half, whole := plans[len(plans)-1].Weights, planFor(t, exact, x).Weights; half > whole*55/100 {
				t.Errorf("the weights take %d bytes, and %d in float32", half, whole)
			}
		})
	}
}

func TestABFloat16WeightLargerThanTheBudgetIsSplit(t *testing.T) {
	g := must(graphtest.Parse("input x float32[1,576]\nreturn Gemm(x, weight[2000,576], weight[2000], transB=1)"))
	if _, plans := checkBudgetsWith(t, inBFloat16, g, graphtest.RandomInputs(g)...); plans[0].Peak > plans[len(plans)-1].Peak/8 {
		t.Errorf("the smallest plan is\n%v", plans[0])
	}
}

func TestAttentionInBFloat16(t *testing.T) {
	sizes := [][3]int{{32, 32, 32}, {75, 33, 40}}
	if !testing.Short() {
		sizes = append(sizes, [3]int{301, 64, 70})
	}
	for _, size := range sizes {
		length, head, value := size[0], size[1], size[2]
		g := must(graphtest.Parse(fmt.Sprintf(`input q float32[1,2,%d,%d]
			input k float32[1,2,%[1]d,%[2]d]
			input v float32[1,2,%[1]d,%[3]d]
			return Attention(q, k, v, is_causal=1), Attention(q, k, v)`, length, head, value)))
		for _, n := range g.Nodes {
			n.Origin.Opset = 23
		}
		inputs := graphtest.RandomInputs(g)
		got, _ := checkBudgetsWith(t, inBFloat16, g, inputs...)
		rt := newRuntime(t, ebb.GiB)
		for i, want := range must(ebbtest.Run(t, rt, load(t, rt, g), inputs...)) {
			if err := graphtest.Compare(got[i], want, 0.01); err != nil || reflect.DeepEqual(got[i], want) {
				t.Errorf("output %d for %v: error %v, or nothing was rounded", i, size, err)
			}
		}
	}
}

func TestBFloat16LeavesEagerOperationsAlone(t *testing.T) {
	const terms, justOverOne = 256, 1 + 1.0/1024 // bfloat16 would round it to 1
	s := newScope(t, newRuntime(t, 16*ebb.MiB, inBFloat16))
	product := s.MatMul(ebb.Full[float32](s, 1, 1, terms), ebb.Full[float32](s, justOverOne, terms, 1))
	expectDense(t, []*tensor.Dense{must(ebbtest.Download(product))}, tensor.Of[float32](tensor.Shape{1, 1}, terms*justOverOne))
}

func TestAPrecisionThatCannotBeHadIsRefused(t *testing.T) {
	_, err := ebb.New(ebb.WithPrecision("f16"))
	expectError(t, err, `must be f32 or bf16, not "f16"`)
	_, err = ebb.New(inBFloat16, func(s *settings.Settings) {
		s.Open = func(host device.Device) (device.Device, error) { return host, nil }
	})
	expectError(t, err, "only for the CPU")
}
