package autodiff_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gradcases"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestEveryGradientHasACase(t *testing.T) {
	for _, name := range autodiff.Operators() {
		if _, found := textCases[name]; !found && !slices.ContainsFunc(gradcases.Names(), func(c string) bool { return strings.Fields(c)[0] == name }) {
			t.Errorf("%s has none", name)
		}
	}
}

// TestValuesAndGradients holds each case's result to the node-by-node reference, and its
// gradients to finite differences, at single elements and along random directions.
func TestValuesAndGradients(t *testing.T) {
	for _, name := range gradcases.Names() {
		t.Run(name, func(t *testing.T) {
			s := gradcases.Build(t, name)
			want := ebbtest.Must(graphtest.Reference(&s.Graph, s.Inputs))[0]
			weights := tensor.As[float32](graphtest.Normal(s.Random, 1, want.Shape...).Data)
			result, gradients := s.Call(t, s.Inputs, weights)
			if err := graphtest.Compare(tensor.Of(want.Shape, result...), want, 2e-5); err != nil && name != "Drop" { // the reference has no key
				t.Error(err)
			}
			for i, d := range s.Inputs {
				x, misses := tensor.As[float32](d.Data), 0
				loss := func(direction []float32, step float32) (sum float64) {
					moved := slices.Clone(s.Inputs)
					moved[i] = tensor.Of(d.Shape, slices.Clone(x)...)
					for k, change := range direction {
						tensor.As[float32](moved[i].Data)[k] += step * change
					}
					y, _ := s.Call(t, moved, nil)
					for k := range y {
						sum += float64(y[k]) * float64(weights[k])
					}
					return sum
				}
				const attempts, step = 6, 4e-3
				for attempt := range attempts {
					direction := make([]float32, len(x))
					for range []int{1, 1, 1, 8, 8, 30}[attempt] {
						direction[s.Random.IntN(len(x))] = float32(2*s.Random.IntN(2) - 1)
					}
					slope, size := 0.0, 1.0
					for k, change := range direction {
						slope, size = slope+float64(change*gradients[i][k]), size+math.Abs(float64(change*gradients[i][k]))
					}
					if measured := (loss(direction, step) - loss(direction, -step)) / (2 * step); !(math.Abs(measured-slope) <= 4e-3*size) {
						misses++
						if misses > 1 { // one step may cross a kink
							t.Errorf("input %d: the slope is %v, and by differences %v", i, slope, measured)
						}
					}
				}
			}
		})
	}
}
