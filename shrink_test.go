package ebb_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestAWeightLargerThanTheBudgetIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	weights := func(shape ...int) *graph.Value { return graph.Const("", graphtest.Normal(random, 0.1, shape...)) }
	for name, build := range map[string]func(g *graph.Graph, x *graph.Value) *graph.Value{
		"MatMul": func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("MatMul", nil, g.Add("Flatten", nil, x), weights(576, 2000))
		},
		"Gemm": func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Gemm", graph.Of("transB", 1), g.Add("Flatten", nil, x), weights(2000, 576), weights(2000))
		},
		"Conv": func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Conv", nil, x, weights(2000, 64, 3, 3), weights(2000))
		},
	} {
		g := &graph.Graph{}
		g.Outputs = []*graph.Value{g.Add("Relu", nil, build(g, floatInput(g, "x")))}
		if _, plans := checkBudgets(t, g, graphtest.Normal(random, 1, 1, 64, 3, 3)); plans[0].Peak > plans[len(plans)-1].Peak/8 {
			t.Errorf("%s: the smallest plan is\n%v", name, plans[0])
		}
	}
}

func TestTilesCrossResizeConcatAndTransposedConvolution(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	weights := func(shape ...int) *graph.Value { return graph.Const("", graphtest.Normal(random, 0.2, shape...)) }
	g, same := &graph.Graph{}, graph.Of("pads", []int{1, 1, 1, 1})
	x := g.Add("Conv", same, floatInput(g, "x"), weights(16, 1, 3, 3))
	parts := []*graph.Value{g.Add("ConvTranspose", same.With("strides", []int{2, 2}), x, weights(16, 8, 4, 4))}
	for _, mode := range []string{"nearest", "cubic"} {
		parts = append(parts, g.Add("Resize", graph.Of("mode", mode), x, nil, graph.Const("", tensor.Vector[float32](1, 1, 2, 2))))
	}
	g.Outputs = []*graph.Value{g.Add("Conv", same, g.Add("Concat", graph.Of("axis", 1), parts...), weights(1, 40, 3, 3))}
	const smallestPart = 4 * 8 * 128 * 128
	if _, plans := checkBudgets(t, g, graphtest.Normal(random, 1, 1, 1, 64, 64)); plans[0].Arena >= smallestPart {
		t.Errorf("some large value still exists whole:\n%v", plans[0])
	}
}

func TestAModelIsShrunkOnlyAsFarAsTheBudgetDemands(t *testing.T) {
	g, x := convolutions(40), tensor.NewDense(tensor.Float32, tensor.Shape{1, 8, 64, 64})
	_, plans := checkBudgets(t, g, x)
	plenty, little := plans[len(plans)-1], plans[len(plans)-2]
	if plenty.Streamed != 0 || plenty.Slowdown != 1 || little.Streamed == 0 || little.Weights == 0 || strings.Contains(little.String(), "tiles") {
		t.Errorf("with plenty:\n%vand with a little less:\n%v", plenty, little)
	}
}

func TestARefusalNamesTheOperatorAndTheLeastBudget(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	model, x := load(t, rt, graphtest.Tiling(64)), tensor.NewDense(tensor.Float32, tensor.Shape{64, 256})
	_, planErr := model.Plan(ebbtest.Specs(model, x))
	_, runErr := ebbtest.Run(t, rt, model, x)
	for _, err := range []error{planErr, runErr} {
		expectIs(t, err, ebb.ErrTooLarge)
		expectError(t, err, "need 4.1 MiB", "its peak is at ReduceMean")
	}
}

func TestARunMakesRoomForItsScopesOtherTensors(t *testing.T) {
	rt := newRuntime(t, 5*ebb.MiB)
	model, s := load(t, rt, weighty(4)), newScope(t, rt)
	inputs := ebb.Inputs{"x": ebb.Full[float32](s, 1, 1, 256)}
	for range 2 {
		expect[float32](t, s.Min(must(model.Run(s, inputs))["y0"]), []int{}, 256)
		ebb.Full[float32](s, 0, 2*floatsPerMiB)
	}
}

func TestAStreamedModelWhoseFileChangesNeverGivesAWrongAnswer(t *testing.T) {
	x, other := tensor.Of(tensor.Shape{1, 256}, slices.Repeat([]float32{1}, 256)...), make([]byte, 5*ebb.MiB)
	for name, change := range map[string]func(file string) error{
		"cut short":   func(file string) error { return os.Truncate(file, 1000) },
		"overwritten": func(file string) error { return os.WriteFile(file, other, 0o600) },
		"": func(file string) error { // the open file is still the model
			must(0, os.WriteFile(file+".new", other, 0o600))
			return os.Rename(file+".new", file)
		},
	} {
		rt, file := newRuntime(t, ebb.MiB), filepath.Join(t.TempDir(), "model.onnx")
		must(0, os.WriteFile(file, graphtest.Encode(weighty(4)), 0o600))
		model := must(rt.Load(t.Context(), file))
		want := must(ebbtest.Run(t, rt, model, x))
		must(0, change(file))
		if got, err := ebbtest.Run(t, rt, model, x); name == "" {
			expectDense(t, must(got, err), want...)
		} else {
			expectError(t, err, "since it was opened")
		}
	}
}

func TestNamesInAReportStayText(t *testing.T) {
	const hostile = `</title><script>alert("x")</script>`
	g := graphtest.Tiling(2)
	g.Nodes[0].Outputs[0].Name = hostile
	var page strings.Builder
	must(0, planFor(t, load(t, newRuntime(t, ebb.MiB), g), tensor.NewDense(tensor.Float32, tensor.Shape{8, 8})).WriteReport(&page))
	if text := page.String(); strings.Contains(text, "<script") || strings.Count(text, "&lt;script&gt;") < 2 || strings.Count(text, "<svg") != 2 {
		t.Error(text)
	}
}

func TestAReportShowsStreamedWeightsAndTheMinimumBudget(t *testing.T) {
	x := tensor.NewDense(tensor.Float32, tensor.Shape{1, 256})
	for budget, streams := range map[int64]bool{ebb.MiB: true, 8 * ebb.MiB: false} {
		model := load(t, newRuntime(t, budget), weighty(4))
		var page strings.Builder
		must(0, planFor(t, model, x).WriteReport(&page))
		text := page.String()
		if want := fmt.Sprintf("(%d bytes)", must(model.MinBudget(ebbtest.Specs(model, x)))); !strings.Contains(text, want) || !strings.Contains(text, `<path class="minimum"`) {
			t.Errorf("in %d bytes, the report lacks the minimum budget %s", budget, want)
		}
		for i, chart := range strings.Split(text, "<h2>")[1:] {
			named, drawn := strings.Contains(chart, `<i class="streamed"></i>streamed weights`), strings.Contains(chart, `<rect class="streamed`)
			if named != streams || drawn != streams {
				t.Errorf("in %d bytes, chart %d names streamed weights: %v, and draws them: %v", budget, i, named, drawn)
			}
		}
	}
}

func TestTheMemoryProfileSaysWhoHoldsWhat(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB, ebb.WithTracking())
	s := newScope(t, rt)
	must(ebbtest.Run(t, rt, load(t, rt, weighty(2)), tensor.NewDense(tensor.Float32, tensor.Shape{1, 256})))
	x := ebb.Full[float32](s, 1, floatsPerMiB)
	must(0, s.Reshape(x, 2, -1).Err())
	var file bytes.Buffer
	must(0, rt.WriteMemoryProfile(&file))
	got := map[string]int64{}
	for _, sample := range must(profile.Parse(&file)).Sample {
		got[filepath.Base(sample.Location[0].Line[0].Function.Name)] += sample.Value[1]
	}
	if len(got) != 2 || got["weights of model.onnx"] != 2*ebb.MiB || got["ebb_test."+t.Name()] != ebb.MiB {
		t.Errorf("got %v", got)
	}
}
