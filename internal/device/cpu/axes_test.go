package cpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestSoftmaxAndExtremesAlongEachAxis(t *testing.T) {
	random := rand.New(rand.NewPCG(0, 7))
	for _, shape := range []tensor.Shape{{3, 2, 130}, {1, 250, 21}, {5, 1, 1}, {9, 24, 25}, {2, 1100, 1}, {3, 1, 1100}} {
		x := graphtest.Normal(random, 3, shape...)
		in := tensor.As[float32](x.Data)
		for axis, length := range shape {
			step, reduced := shape[axis+1:].Len(), slices.Clone(shape)
			reduced[axis] = 1
			softmax, largest, smallest := make([]float32, len(in)), make([]float32, reduced.Len()), make([]float32, reduced.Len())
			for line := range largest {
				first, sum := line/step*step*length+line%step, 0.0
				largest[line], smallest[line] = in[first], in[first]
				for i := first; i < first+length*step; i += step {
					largest[line], smallest[line], sum = max(largest[line], in[i]), min(smallest[line], in[i]), sum+math.Exp(float64(in[i]))
				}
				for i := first; i < first+length*step; i += step {
					softmax[i] = float32(math.Exp(float64(in[i])) / sum)
				}
			}
			check(t, "Softmax", graph.Of("axis", axis), tensor.Of(shape, softmax...), x)
			check(t, "ReduceMax", nil, tensor.Of(reduced, largest...), x, tensor.Vector(int64(axis)))
			check(t, "ReduceMin", nil, tensor.Of(reduced, smallest...), x, tensor.Vector(int64(axis)))
		}
	}
}
