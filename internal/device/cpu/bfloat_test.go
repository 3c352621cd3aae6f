package cpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// checkBFloat16 holds a layer in bfloat16 to the float32 layer, on operands that are rounded to 8 significant bits.
func checkBFloat16(t *testing.T, name string, attrs graph.Attrs, inputs ...*tensor.Dense) {
	t.Helper()
	var operands []*graph.Value
	for i, d := range inputs {
		values := slices.Clone(tensor.As[float32](d.Data))
		for j := 0; j < len(values) && i < op.BiasInput; j++ {
			fraction, exponent := math.Frexp(float64(values[j]))
			values[j] = float32(math.Ldexp(math.RoundToEven(fraction*256), exponent-8))
		}
		operands = append(operands, graph.Const("", tensor.Of(d.Shape, values...)))
	}
	want := new(graph.Graph).Add(name, attrs, operands...)
	op.Lookup(name).Infer(want.Producer)
	ebbtest.Check(t, target.Evaluate(graphtest.Portable, want.Producer))
	check(t, name, attrs.With(op.BFloat16, 1), want.Const, inputs...)
}

func TestBFloat16ConvolutionsRoundOnlyTheirOperands(t *testing.T) {
	random := rand.New(rand.NewPCG(0, 3))
	for range 80 {
		g, batch, groups := randomGeometry(random), oneOf(random, 1, 1, 2), oneOf(random, 1, 1, 3)
		in, out := oneOf(random, 2, 6, 16, 34, 70), groups*oneOf(random, 1, 5, 16, 67)
		checkBFloat16(t, "Conv", g.attrs().With("group", groups), graphtest.Normal(random, 1, slices.Concat([]int{batch, groups * in}, g.large)...),
			graphtest.Normal(random, 1, slices.Concat([]int{out, in}, g.kernel)...), graphtest.Normal(random, 1, out))
	}
	for range 40 {
		g, batch, groups := randomGeometry(random), oneOf(random, 1, 1, 2), oneOf(random, 1, 1, 3)
		in, out := groups*oneOf(random, 2, 6, 34), oneOf(random, 1, 16, 67)
		checkBFloat16(t, "ConvTranspose", g.attrs().With("group", groups), graphtest.Normal(random, 1, slices.Concat([]int{batch, in}, g.small)...),
			graphtest.Normal(random, 1, slices.Concat([]int{in, out}, g.kernel)...), graphtest.Normal(random, 1, groups*out))
	}
	dilated := graph.Of("dilations", []int{6, 6}, "pads", []int{6, 6, 6, 6}, "group", 2) // computed tap by tap
	checkBFloat16(t, "Conv", dilated, graphtest.Normal(random, 1, 2, 36, 10, 11), graphtest.Normal(random, 1, 40, 18, 3, 3))
	for _, side := range []int{1, 4, 9} { // weights are packed in three ways, by the number of taps
		checkBFloat16(t, "Conv", nil, graphtest.Normal(random, 1, 2, 70, 10, 11), graphtest.Normal(random, 1, 75, 70, side, side))
	}
}

func TestBFloat16ProductsRoundOnlyTheirOperands(t *testing.T) {
	random := rand.New(rand.NewPCG(0, 4))
	for _, size := range [][4]int{{1, 1, 2, 1}, {1, 1, 700, 333}, {3, 2, 66, 17}, {1, 5, 2500, 70}, {2, 131, 64, 200}, {1, 500, 300, 3}, {1, 20, 600, 901}} {
		batch, rows, depth, cols := size[0], size[1], size[2], size[3]
		checkBFloat16(t, "MatMul", nil, graphtest.Normal(random, 1, batch, rows, depth), graphtest.Normal(random, 1, depth, cols))
	}
}
