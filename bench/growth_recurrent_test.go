package bench

import (
	"path/filepath"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/optim"
)

// BenchmarkGrowthOfRecurrentSteps runs each recurrent operator over one long sequence, and trains it for one step.
func BenchmarkGrowthOfRecurrentSteps(b *testing.B) {
	const features, size = 16, 32
	sequence := func(s *ebb.Scope, steps int) *ebb.Tensor { return ebb.Full[float32](s, 0.5, steps, 1, features) }
	for _, cell := range []struct {
		name  string
		gates int
	}{{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}} {
		write := func(b *testing.B, dir string, _ int) {
			writeModel(b, dir, func(s *graphtest.Builder, x *graph.Value) *graph.Value {
				weights := func(cols int) any { return graphtest.Normal(s.Random, 0.1, 1, cell.gates*size, cols) }
				return s.Do(cell.name, graph.Of("hidden_size", size), x, weights(features), weights(size))
			})
		}
		b.Run(cell.name+"/run", func(b *testing.B) {
			measureGrowth(b, growthJob{size: 5000, budget: 16 * ebb.MiB, write: write,
				run: func(b *testing.B, rt *ebb.Runtime, s *ebb.Scope, dir string, steps int) {
					model, err := rt.Load(b.Context(), filepath.Join(dir, graphtest.ModelFile))
					check(b, err)
					_, err = model.Run(s, ebb.Inputs{"x": sequence(s, steps)})
					check(b, err)
				},
			})
		})
		b.Run(cell.name+"/trained", func(b *testing.B) {
			measureGrowth(b, growthJob{size: 5000, budget: 80 * ebb.MiB, write: write,
				run: func(b *testing.B, rt *ebb.Runtime, s *ebb.Scope, dir string, steps int) {
					model, err := rt.LoadTrainable(b.Context(), filepath.Join(dir, graphtest.ModelFile), nil)
					check(b, err)
					loss := rt.Trace(func(s *ebb.Scope, inputs ...*ebb.Tensor) ([]*ebb.Tensor, error) {
						results, err := model.Call(s, inputs...)
						if err != nil {
							return nil, err
						}
						return []*ebb.Tensor{s.Mean(s.Mul(results[0], results[0]))}, nil
					})
					parameters, _ := model.Parameters()
					optimizer, err := optim.New(rt, parameters, optim.Config{Rate: 0.01})
					check(b, err)
					_, err = optimizer.Step(s, loss, sequence(s, steps))
					check(b, err)
				},
			})
		})
	}
}
