package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// BenchmarkLoadAndPlan shows how the cost of a first plan grows with a graph of residual blocks, each with its own weight.
func BenchmarkLoadAndPlan(b *testing.B) {
	for _, blocks := range []int{250, 2500, 25000} {
		s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
		x := s.Input("x")
		x.Type = tensor.Float32
		for range blocks {
			y := s.Do("Reshape", s.Do("Tanh", s.Do("MatMul", x, s.Weights(16, 16))), s.Do("Shape", x))
			x = s.Do("Softmax", s.Do("Add", x, y))
		}
		s.Outputs = []*graph.Value{x}
		files := graphtest.Files(&s.Graph)
		b.Run(fmt.Sprint(len(s.Nodes), "nodes"), func(b *testing.B) {
			rt, _ := ebbtest.Open(b, ebb.GiB)
			b.ReportAllocs()
			for b.Loop() {
				model := ebbtest.Must(rt.LoadFS(b.Context(), files, graphtest.ModelFile))
				ebbtest.Must(model.Plan(map[string]ebb.Spec{"x": {Shape: []int{8, 16}}}))
				ebbtest.Check(b, model.Close())
			}
		})
	}
}
