package ebb_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// resident returns the process's resident bytes, without the Go garbage that other tests leave.
func resident(t *testing.T) int64 {
	t.Helper()
	if runtime.GOOS != "linux" || !pages.OffHeap || checking.On {
		t.Skip("needs Linux, and a build that keeps tensors off the Go heap")
	}
	debug.FreeOSMemory()
	return host.Resident()
}

func convolutions(layers int) *graph.Graph {
	g, random := &graph.Graph{}, rand.New(rand.NewPCG(1, 1))
	x := floatInput(g, "x")
	for range layers {
		filters := graph.Const("", graphtest.Normal(random, 0.1, 8, 8, 3, 3))
		x = g.Add("Relu", nil, g.Add("Conv", graph.Of("pads", []int{1, 1, 1, 1}), x, filters))
	}
	g.Outputs = []*graph.Value{x}
	return g
}

func TestTwoThousandShapesLeaveMemoryFlat(t *testing.T) {
	resident(t)
	rt := newRuntime(t, ebb.GiB)
	model, early := load(t, rt, convolutions(24)), int64(0)
	for i := range 2000 {
		at := i * 731 % 2000 // large and small ones alike come early
		must(ebbtest.Run(t, rt, model, tensor.NewDense(tensor.Float32, tensor.Shape{1, 8, 1 + at/50, 1 + at%50})))
		if i == 500 {
			early = resident(t)
		}
	}
	if s, growth := rt.Stats(), resident(t)-early; growth > 2*ebb.MiB || s.PlanMisses != 2000 || s.Plans > 500 {
		t.Errorf("resident memory grew by %d bytes, with %d of %d plans cached", growth, s.Plans, s.PlanMisses)
	}
}

func TestAThousandLoadsLeaveMemoryAndDescriptorsFlat(t *testing.T) {
	resident(t)
	file := filepath.Join(t.TempDir(), "model.onnx")
	must(0, os.WriteFile(file, graphtest.Encode(convolutions(24)), 0o600))
	shared, early, descriptors := newRuntime(t, ebb.GiB), int64(0), 0
	for i := range 1000 {
		rt := shared
		if i%2 == 1 {
			rt = must(ebb.New(ebb.WithBudget(ebb.GiB)))
		}
		model := must(rt.Load(t.Context(), file))
		must(ebbtest.Run(t, rt, model, tensor.NewDense(tensor.Float32, tensor.Shape{1, 8, 32, 32})))
		must(0, model.Close())
		if rt != shared {
			closeClean(t, rt)
		}
		if i == 100 {
			early, descriptors = resident(t), len(must(os.ReadDir("/proc/self/fd")))
		}
	}
	if growth, open := resident(t)-early, len(must(os.ReadDir("/proc/self/fd"))); growth > 2*ebb.MiB || open > descriptors {
		t.Errorf("resident memory grew by %d bytes, and descriptors from %d to %d", growth, descriptors, open)
	}
}

func TestTrimGivesAHugeRunBack(t *testing.T) {
	rt := newRuntime(t, ebb.GiB)
	model, before := load(t, rt, graphtest.Tiling(256)), resident(t)
	must(ebbtest.Run(t, rt, model, tensor.NewDense(tensor.Float32, tensor.Shape{256, 1024})))
	if held := resident(t) - before; held < 200*ebb.MiB {
		t.Fatalf("the run left only %d bytes resident, so this shows nothing", held)
	}
	rt.Trim()
	if resident(t)-before > 8*ebb.MiB {
		t.Errorf("%d bytes more are resident than before the run", resident(t)-before)
	}
}

func TestAWarmRunAllocatesNothingPerOperator(t *testing.T) {
	resident(t)
	rt := newRuntime(t, ebb.GiB)
	s := newScope(t, rt)
	inputs := ebb.Inputs{"x": ebb.Full[float32](s, 1, 1, 8, 48, 48)}
	count := func(layers int) float64 {
		model := load(t, rt, convolutions(layers))
		return testing.AllocsPerRun(20, func() { must(model.Run(s, inputs))["y0"].Release() })
	}
	if few, many := count(2), count(60); many > few {
		t.Errorf("a run of 2 layers allocates %v times, and one of 60 layers %v times", few, many)
	}
}
