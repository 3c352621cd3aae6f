package bench

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// writeModel writes a model of one float32 input, x, and one output.
func writeModel(b *testing.B, dir string, build func(s *graphtest.Builder, x *graph.Value) *graph.Value) {
	b.Helper()
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	x := s.Input("x")
	x.Type = tensor.Float32
	s.Outputs = []*graph.Value{build(s, x)}
	check(b, os.WriteFile(filepath.Join(dir, graphtest.ModelFile), graphtest.Encode(&s.Graph), 0o600))
}

// runWithRows loads the model in dir, and runs it on an input of 16 columns for each number of rows from 1 to maxRows.
func runWithRows(b *testing.B, rt *ebb.Runtime, dir string, maxRows int) {
	b.Helper()
	model, err := rt.Load(b.Context(), filepath.Join(dir, graphtest.ModelFile))
	check(b, err)
	for rows := 1; rows <= maxRows; rows++ {
		s := rt.Scope(b.Context())
		_, err := model.Run(s, ebb.Inputs{"x": ebb.Full[float32](s, 0.5, rows, 16)})
		check(b, err)
		check(b, s.Close())
	}
}

// BenchmarkGrowthOfNodes loads, plans and runs a chain of nodes, and a fan whose results are all live at once.
func BenchmarkGrowthOfNodes(b *testing.B) {
	for _, name := range []string{"chain", "fan"} {
		b.Run(name, func(b *testing.B) {
			measureGrowth(b, growthJob{
				size: 10_000, budget: 256 * ebb.MiB,
				write: func(b *testing.B, dir string, nodes int) {
					writeModel(b, dir, func(s *graphtest.Builder, x *graph.Value) *graph.Value {
						results := make([]*graph.Value, nodes)
						for i := range results {
							results[i] = s.Do("Softmax", x)
							if name == "chain" {
								x = results[i]
							}
						}
						if name == "chain" {
							return x
						}
						return s.Add("Concat", graph.Of("axis", 0), results...)
					})
				},
				run: func(b *testing.B, rt *ebb.Runtime, _ *ebb.Scope, dir string, _ int) { runWithRows(b, rt, dir, 1) },
			})
		})
	}
}

// BenchmarkGrowthOfShapes runs a model of 300 nodes on many distinct shapes, each of which takes a new plan.
func BenchmarkGrowthOfShapes(b *testing.B) {
	measureGrowth(b, growthJob{
		size: 100, budget: 16 * ebb.MiB,
		write: func(b *testing.B, dir string, _ int) {
			writeModel(b, dir, func(s *graphtest.Builder, x *graph.Value) *graph.Value {
				for range 100 {
					x = s.Do("Softmax", s.Do("Add", x, s.Do("MatMul", x, s.Weights(16, 16))))
				}
				return x
			})
		},
		run: func(b *testing.B, rt *ebb.Runtime, _ *ebb.Scope, dir string, shapes int) {
			runWithRows(b, rt, dir, shapes)
		},
	})
}
