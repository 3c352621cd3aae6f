package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// smallestPlan plans a graph with a limit that nothing fits.
func smallestPlan(t testing.TB, text string) func() *Plan {
	g, err := graphtest.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	r := Request{Program: NewProgram(g), Limit: 1, Inputs: []Input{{Type: tensor.Float32, Layout: tensor.RowMajor(g.Inputs[0].Shape)}}}
	return func() *Plan {
		p, err := Make(graphtest.Portable, r)
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
}

// wideLayers returns a graph that widens a batch, and passes it through layers that only the batch axis can tile.
func wideLayers(batch, layers int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "input x float32[%d,64,2]\nh0 = MatMul(x, weight[2,256])\n", batch)
	for i := range layers {
		fmt.Fprintf(&text, "h%d = CumSum(h%d, %d)\n", i+1, i, 1+i%2)
	}
	fmt.Fprintf(&text, "return ReduceMax(h%d, [1,2])", layers)
	return text.String()
}

func TestATiledPlanStaysSmallHoweverLargeTheInput(t *testing.T) {
	const layers, maxSteps = 60, 3000
	for _, batch := range []int{64, 64 << 10, 64 << 16} {
		p := smallestPlan(t, wideLayers(batch, layers))()
		if layer := int64(batch) * 64 * 256 * 4; len(p.Steps) > maxSteps || p.Total() > layer/8 {
			t.Errorf("a batch of %d takes %d steps and %d bytes, where one layer has %d", batch, len(p.Steps), p.Total(), layer)
		}
	}
}

// BenchmarkShrink finds the smallest plan of longer and longer graphs. The time for each node should stay level.
func BenchmarkShrink(b *testing.B) {
	for _, layers := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(layers), func(b *testing.B) {
			plan := smallestPlan(b, wideLayers(256, layers))
			b.ReportAllocs()
			for b.Loop() {
				plan()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*layers), "ns/node")
		})
	}
}
