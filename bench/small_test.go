package bench

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/mem"
)

// BenchmarkSmallOperation is the counterpart of small_operation.py.
func BenchmarkSmallOperation(b *testing.B) {
	_, s := newScope(b)
	x, y := ebb.Full[float32](s, 1, 16), ebb.Full[float32](s, 2, 16)
	b.ReportAllocs()
	for b.Loop() {
		s.Add(x, y).Release()
	}
	check(b, s.Wait())
}

// BenchmarkSmallScope opens a scope, makes one small tensor in it and closes it.
func BenchmarkSmallScope(b *testing.B) {
	rt, _ := newScope(b)
	for b.Loop() {
		s := rt.Scope(b.Context())
		ebb.Full[float32](s, 1, 16)
		check(b, s.Close())
	}
}

func BenchmarkAllocateAndFree(b *testing.B) {
	for _, size := range []int64{256, 64 * ebb.KiB, ebb.MiB} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			pool, err := mem.New(mem.Config{Budget: ebb.GiB})
			check(b, err)
			defer pool.Close()
			for ctx := b.Context(); b.Loop(); {
				block, err := pool.Alloc(ctx, size, mem.Activations)
				if err != nil {
					b.Fatal(err)
				}
				block.Free()
			}
		})
	}
}

// BenchmarkNewPlan reports what planning for a new shape costs, as a share of the run.
func BenchmarkNewPlan(b *testing.B) {
	warm, uncached := newSubject(b), newSubject(b, func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisablePlanCache })
	var runs timing.Sample
	for range 11 {
		began := time.Now()
		check(b, warm.run(b))
		runs.Add(time.Since(began))
	}
	b.ReportAllocs()
	for b.Loop() {
		_, err := uncached.model.Plan(uncached.specs)
		check(b, err)
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N)/runs.Median().Seconds(), "%-of-run")
}

// BenchmarkNewShrunkPlan plans for a new shape in a budget of 32 MiB.
func BenchmarkNewShrunkPlan(b *testing.B) {
	m := newSubject(b, ebb.WithBudget(32*ebb.MiB), func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisablePlanCache })
	b.ReportAllocs()
	for b.Loop() {
		_, err := m.model.Plan(m.specs)
		check(b, err)
	}
}

// BenchmarkMatMul multiplies by a weight, and by a tensor that is packed in each run.
func BenchmarkMatMul(b *testing.B) {
	isa, err := kernel.Choose()
	check(b, err)
	for _, size := range [][3]int{{1024, 1024, 1024}, {2048, 2048, 2048}, {512, 768, 3072}, {4096, 1024, 16}, {8, 1024, 1024}, {1, 1024, 1024}} {
		for _, right := range []string{"weight", "tensor"} {
			b.Run(fmt.Sprintf("%dx%dx%d/%s", size[0], size[1], size[2], right), func(b *testing.B) {
				rt, s := newScope(b)
				g, inputs := &graph.Graph{}, ebb.Inputs{"x": ebb.Full[float32](s, 0.5, size[:2]...)}
				x, y := g.Input("x"), graph.Const("", graphtest.Normal(rand.New(rand.NewPCG(1, 1)), 1, size[1:]...))
				if right == "tensor" {
					inputs["y"], y = ebb.FromSlice(s, tensor.As[float32](y.Const.Data), size[1:]...), g.Input("y")
				}
				g.Outputs = []*graph.Value{g.Add("MatMul", nil, x, y)}
				model, err := rt.LoadFS(b.Context(), graphtest.Files(g), graphtest.ModelFile)
				check(b, err)
				var runs timing.Sample
				for b.Loop() {
					began := time.Now()
					out, err := model.Run(s, inputs)
					check(b, err)
					out["y0"].Release()
					runs.Add(time.Since(began))
				}
				rate := 2 * float64(size[0]*size[1]*size[2]) / runs.Median().Seconds()
				b.ReportMetric(rate/1e9, "GFLOP/s")
				b.ReportMetric(100*rate/timing.PeakFlops(isa, runtime.GOMAXPROCS(0)), "%-of-peak")
			})
		}
	}
}
