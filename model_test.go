package ebb_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestWrongInputsAreToldWhatTheModelWants(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Relu", nil, g.Input("image"))}
	file := must(onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{{Type: tensor.Float32, Shape: []int{-1, 3}}}}, 17))
	model, s := must(rt.LoadFS(t.Context(), fstest.MapFS{"m.onnx": {Data: file}}, "m.onnx")), newScope(t, rt)
	for cause, inputs := range map[string]ebb.Inputs{
		`"image" is missing`: {},
		`no input "imgae"`:   {"imgae": ebb.Full[float32](s, 1, 1, 3)},
		"is float32[3,2]":    {"image": ebb.Full[float32](s, 1, 3, 2)},
		"is float64[1,3]":    {"image": ebb.Full(s, 1.0, 1, 3)},
	} {
		_, err := model.Run(s, inputs)
		expectError(t, err, "m.onnx", cause, `"image" float32[?,3]`)
	}
}

func TestUnknownOperatorsAreAllListedAtLoad(t *testing.T) {
	g := &graph.Graph{}
	inner := branch(func(g *graph.Graph, x *graph.Value) *graph.Value { return g.Add("Hidden", nil, x) })
	x := g.Add("Formula", nil, g.Add("Swirl", nil, floatInput(g, "x")))
	g.Outputs = []*graph.Value{g.Add("If", graph.Of("then_branch", inner, "else_branch", inner), x, x)}
	_, err := newRuntime(t, ebb.MiB).LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
	expectError(t, err, `"Formula", "Hidden", "Swirl"`)
}

func TestADamagedModelIsAnErrorNeverAPanic(t *testing.T) {
	rt, refused := newRuntime(t, 16*ebb.MiB), 0
	for seed := range seeds() * 10 {
		g, inputs := graphtest.Random(seed%40, 4)
		file, random := graphtest.Encode(g), rand.New(rand.NewPCG(seed, 2))
		if seed%10 == 0 {
			file = file[:random.IntN(len(file))]
		} else {
			file[random.IntN(len(file))] = byte([]int{random.IntN(256), random.IntN(8)}[seed%2])
		}
		model, err := rt.LoadFS(t.Context(), fstest.MapFS{"m": {Data: file}}, "m")
		if err == nil && len(model.Inputs()) <= len(inputs) {
			_, err = ebbtest.Run(t, rt, model, inputs...)
		}
		if model != nil {
			must(0, model.Close())
		}
		if err != nil {
			refused++
			if strings.Contains(err.Error(), "panic") {
				t.Errorf("seed %d: %v", seed, err)
			}
		}
	}
	if refused < int(seeds()) {
		t.Errorf("only %d damaged models were refused", refused)
	}
}

func TestAModelFileThatChangesIsAnError(t *testing.T) {
	table := &graph.Graph{}
	rows := graph.Const("", tensor.Of(tensor.Shape{2048, 256}, slices.Repeat([]float32{1}, 2048*256)...))
	table.Outputs = []*graph.Value{table.Add("Gather", nil, rows, typedInput(table, "x", tensor.Int64))}
	for g, input := range map[*graph.Graph]*tensor.Dense{weighty(1): tensor.NewDense(tensor.Float32, tensor.Shape{1, 256}), table: tensor.Ints(2047)} {
		for cause, change := range map[string]func(file string) error{
			"cut short": func(file string) error { return os.Truncate(file, 1000) },
			"changed":   func(file string) error { return os.Chtimes(file, time.Time{}, time.Now().Add(time.Hour)) },
		} {
			rt, file := newRuntime(t, 4*ebb.MiB), filepath.Join(t.TempDir(), "model.onnx")
			must(0, os.WriteFile(file, graphtest.Encode(g), 0o600))
			model := must(rt.Load(t.Context(), file))
			must(0, change(file))
			for range 2 {
				_, err := ebbtest.Run(t, rt, model, input)
				expectError(t, err, cause)
			}
		}
	}
}

func TestAPlanIsMadeOnceForEachShapeAndSizeValue(t *testing.T) {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Reshape", nil, floatInput(g, "x"), g.Add("Abs", nil, typedInput(g, "shape", tensor.Int64)))}
	rt := newRuntime(t, ebb.MiB)
	model := load(t, rt, g)
	var all sync.WaitGroup
	for i := range 32 {
		all.Go(func() {
			shape := [][]int{{2, 3}, {3, 2}}[i%2]
			got, err := ebbtest.Run(t, rt, model, tensor.Vector(slices.Repeat([]float32{float32(i)}, 6)...), tensor.Ints(shape...))
			if err != nil || !got[0].Shape.Equal(shape) {
				t.Errorf("run %d: a wrong shape, or error %v", i, err)
			}
		})
	}
	all.Wait()
	if rt.Stats().PlanMisses != 2 || rt.Stats().PlanHits != 30 {
		t.Errorf("got %d misses and %d hits, want 2 and 30", rt.Stats().PlanMisses, rt.Stats().PlanHits)
	}
}

func TestARunGivesMemoryBackAsItsNeedFalls(t *testing.T) {
	g := &graph.Graph{}
	small := g.Add("ReduceMax", nil, g.Add("Tile", nil, floatInput(g, "x"), op.Ints(64, 1)), op.Ints(0))
	g.Outputs = []*graph.Value{g.Add("Softmax", nil, small)}
	var rt *ebb.Runtime
	used := map[string]int64{}
	rt = newRuntime(t, ebb.GiB, func(s *settings.Settings) {
		s.Observe = func(step *plan.Step, _ time.Duration) { used[step.Name] = rt.Stats().Used }
	})
	must(ebbtest.Run(t, rt, load(t, rt, g), tensor.NewDense(tensor.Float32, tensor.Shape{64, 256})))
	if used["Tile"] < 4*ebb.MiB || used["Softmax"] > ebb.MiB {
		t.Errorf("the bytes in use at each step were %v", used)
	}
}

func TestAKernelsPanicFailsOnlyItsRun(t *testing.T) {
	armed := true
	rt := newRuntime(t, ebb.MiB, func(s *settings.Settings) {
		s.Observe = func(*plan.Step, time.Duration) {
			if armed {
				panic("planted")
			}
		}
	})
	model, x := load(t, rt, graphtest.Tiling(2)), tensor.Of[float32](tensor.Shape{1, 1}, 3)
	_, err := ebbtest.Run(t, rt, model, x)
	expectError(t, err, "planted")
	if rt.Stats().Used != 0 {
		t.Errorf("the panic left %d bytes", rt.Stats().Used)
	}
	s := newScope(t, rt)
	expectError(t, s.Abs(s.Neg(ebbtest.Upload(s, x).Move())).Err(), "Neg at model_test.go", "planted")
	armed = false
	expectDense(t, must(ebbtest.Run(t, rt, model, x)), x)
}

func TestCallGoesByOrderAndNamesWhatIsWrong(t *testing.T) {
	rt, s := ebbtest.Open(t, ebb.MiB)
	model := ebbtest.Load(t, rt, graphtest.Echo(ebb.Float32, ebb.Int8))
	a, b := ebb.Full[float32](s, 1), ebb.Full[int8](s, 2)
	expect[int8](t, must(model.Call(s, a, b))[1], nil, 2)
	_, err := model.Call(s, a)
	expectError(t, err, `input "x1" is missing`)
	_, err = model.Call(s, a, b, b.Keep().Move())
	expectError(t, err, `there is no input "number 3"`)
}
