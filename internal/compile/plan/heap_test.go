package plan

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// largeGraphs builds graphs of about n repeated parts, for an input of shape [4,16].
var largeGraphs = map[string]func(b *graphtest.Builder, x *graph.Value, n int) *graph.Value{
	"layers": func(b *graphtest.Builder, x *graph.Value, n int) *graph.Value {
		for range n {
			x = b.Do("Softmax", b.Do("Add", x, b.Do("MatMul", x, b.Weights(16, 16))))
		}
		return x
	},
	"fan of distinct nodes": func(b *graphtest.Builder, x *graph.Value, n int) *graph.Value {
		parts := make([]*graph.Value, n)
		for i := range parts {
			parts[i] = b.Do("Sin", b.Do("Mul", x, graphtest.Scalar(float64(i+2))))
		}
		return b.Add("Concat", graph.Of("axis", 0), parts...)
	},
	"parts written into a Concat": func(b *graphtest.Builder, x *graph.Value, n int) *graph.Value {
		parts := make([]*graph.Value, n)
		for i := range parts {
			parts[i] = b.Do("MatMul", x, b.Weights(16, 16))
		}
		return b.Add("Concat", graph.Of("axis", 1), parts...)
	},
	"sizes from data": func(b *graphtest.Builder, x *graph.Value, n int) *graph.Value {
		x = b.Do("NonZero", x)
		for range n {
			x = b.Do("Neg", x)
		}
		return x
	},
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only retires what is in pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestHeapEstimatesAreNearTheHeap(t *testing.T) {
	for name, build := range largeGraphs {
		t.Run(name, func(t *testing.T) {
			b := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
			x := b.Input("x")
			x.Type = tensor.Float32
			b.Outputs = []*graph.Value{build(b, x, 1000)}
			files := graphtest.Files(&b.Graph)
			check := func(what string, estimate, measured int64, maxRatio float64) {
				if ratio := float64(estimate) / float64(measured); ratio < 0.75 || ratio > maxRatio {
					t.Errorf("%s is estimated at %d bytes, and takes %d", what, estimate, measured)
				}
			}

			empty := liveHeap()
			model, err := onnx.OpenFS(files, graphtest.ModelFile)
			if err != nil {
				t.Fatal(err)
			}
			if err := rewrite.Prepare(graphtest.Portable, model.Graph); err != nil {
				t.Fatal(err)
			}
			r := requestFor(model.Graph, false, tensor.Shape{4, 16})
			loaded := liveHeap()
			check("the graph", model.Graph.HeapBytes(), loaded-empty, 1.5)

			p, err := newPlanner(graphtest.Portable, r).start()
			if err != nil {
				t.Fatal(err)
			}
			p.finish()
			check("planning", r.PlanningBytes(), liveHeap()-loaded, 3.5)
			plan := p.plan
			check("the plan", plan.Bytes(), liveHeap()-loaded, 1.5)
			runtime.KeepAlive([]any{plan, r, files, b})
		})
	}
}
