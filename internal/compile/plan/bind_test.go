package plan

import (
	"fmt"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A countingTarget counts its bindings, and may refuse to share kernels.
type countingTarget struct {
	target.Target
	shares bool
	binds  int
}

func (c *countingTarget) Traits() target.Traits { return target.Traits{SharesKernels: c.shares} }

func (c *countingTarget) Bind(b *target.Binding) error {
	c.binds++
	return c.Target.Bind(b)
}

func TestOnlyEqualNodesShareAKernel(t *testing.T) {
	for _, c := range []struct {
		first, second string
		binds         int
	}{
		{"Softmax(x)", "Softmax(y)", 1},
		{"Softmax(x)", "Softmax(x, axis=0)", 2},
		{"Softmax(x)", "Softmax(Transpose(y))", 3},
		{"Sin(x)", "Cos(x)", 2},
		{"Mul(x, 2.0)", "Mul(y, 2.0)", 1},
		{"Mul(x, 2.0)", "Mul(y, 3.0)", 2},
		{"CumSum(x, 0)", "CumSum(y, 1)", 2},
	} {
		g, err := graphtest.Parse(fmt.Sprintf("input x float32[4,4]\ninput y float32[4,4]\nreturn %s, %s", c.first, c.second))
		if err != nil {
			t.Fatal(err)
		}
		d := &countingTarget{Target: graphtest.Portable, shares: true}
		if _, err := Make(d, requestFor(g, false, tensor.Shape{4, 4}, tensor.Shape{4, 4})); err != nil || d.binds != c.binds {
			t.Errorf("%s and %s took %d bindings, want %d (%v)", c.first, c.second, d.binds, c.binds, err)
		}
	}
}

func TestSharingKernelsChangesNoPlan(t *testing.T) {
	for seed := range uint64(60) {
		g, inputs := graphtest.Random(seed, 64)
		var shapes []tensor.Shape
		for _, in := range inputs {
			shapes = append(shapes, in.Shape)
		}
		r := requestFor(g, false, shapes...)
		r.Limit = int64(seed % 2)
		var texts [2]string
		for i := range texts {
			p, err := Make(&countingTarget{Target: graphtest.Portable, shares: i == 1}, r)
			if err != nil {
				t.Fatal(err)
			}
			texts[i] = p.String()
		}
		if texts[0] != texts[1] {
			t.Fatalf("seed %d: with shared kernels\n%s\nand without\n%s", seed, texts[1], texts[0])
		}
	}
}
