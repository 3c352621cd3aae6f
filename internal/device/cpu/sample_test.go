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

// filterWeight is the weight of a pixel at distance d from a point.
func filterWeight(mode string, d float64) float64 {
	switch {
	case mode == "linear":
		return max(1-d, 0)
	case d <= 1:
		return 1.25*d*d*d - 2.25*d*d + 1
	case d < 2:
		return -0.75*d*d*d + 3.75*d*d - 6*d + 3
	}
	return 0
}

// With padding by zeros, a sample is the sum of all pixels, each weighted by its distance from the point.
func TestGridSampleMatchesItsDefinition(t *testing.T) {
	const batch, points = 2, 20
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 2))
		mode, axes, channels := []string{"linear", "cubic"}[seed%2], 1+int(seed%3), oneOf(random, 1, 3, 20)
		space, list := tensor.Shape{4, 6, 5}[:axes], tensor.Shape{1, 1, points}[3-axes:]
		x := graphtest.Normal(random, 1, slices.Concat([]int{batch, channels}, space)...)
		grid := graphtest.Normal(random, 1, slices.Concat([]int{batch}, list, []int{axes})...)
		want := make([]float32, batch*channels*points)
		for i := range want {
			plane := i / points
			point := tensor.As[float32](grid.Data)[(plane/channels*points+i%points)*axes:]
			for pixel, at := range positions(space) {
				term := float64(tensor.As[float32](x.Data)[plane*space.Len()+pixel])
				for axis, size := range space {
					position := ((float64(point[axes-1-axis])+1)*float64(size) - 1) / 2
					term *= filterWeight(mode, math.Abs(position-float64(at[axis])))
				}
				want[i] += float32(term)
			}
		}
		check(t, "GridSample", graph.Of("mode", mode), tensor.Of(slices.Concat([]int{batch, channels}, list), want...), x, grid)
	}
}
