package bench

import (
	"path/filepath"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// BenchmarkGrowthOfAttentionLength runs masked attention over one sequence. Its memory should be linear in the
// length. Its arithmetic is quadratic under a causal mask, and linear within a window.
func BenchmarkGrowthOfAttentionLength(b *testing.B) {
	const heads, size, window = 2, 32, 256
	for _, form := range []struct {
		name  string
		build func(s *graphtest.Builder, x *graph.Value, length int) *graph.Value
	}{
		{"causal", func(s *graphtest.Builder, x *graph.Value, _ int) *graph.Value {
			return s.Do("Attention", graph.Of("is_causal", 1), x, x, x)
		}},
		{"window", func(s *graphtest.Builder, x *graph.Value, length int) *graph.Value {
			hidden := s.Do("Expand", graphtest.Scalar(-3.4e38), op.Ints(length, length))
			mask := s.Do("Add", s.Do("Trilu", hidden, op.Ints(1)), s.Do("Trilu", graph.Of("upper", 0), hidden, op.Ints(-window)))
			scores := s.Do("MatMul", x, s.Do("Transpose", graph.Of("perm", []int{0, 1, 3, 2}), x))
			return s.Do("MatMul", s.Do("Softmax", s.Do("Add", scores, mask)), x)
		}},
	} {
		b.Run(form.name, func(b *testing.B) {
			measureGrowth(b, growthJob{size: 2000, budget: 32 * ebb.MiB,
				write: func(b *testing.B, dir string, length int) {
					writeModel(b, dir, func(s *graphtest.Builder, x *graph.Value) *graph.Value { return form.build(s, x, length) })
				},
				run: func(b *testing.B, rt *ebb.Runtime, s *ebb.Scope, dir string, length int) {
					model, err := rt.Load(b.Context(), filepath.Join(dir, graphtest.ModelFile))
					check(b, err)
					_, err = model.Run(s, ebb.Inputs{"x": ebb.Full[float32](s, 0.5, 1, heads, length, size)})
					check(b, err)
				},
			})
		})
	}
}
