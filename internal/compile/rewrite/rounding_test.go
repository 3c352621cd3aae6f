package rewrite_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var awkward = []float32{7, 1.0 / 13, 3, 0.1, 1, 2, 0.5, 1024, 255, 12582912, 1.7e9, 1e-7, 1e11, 1e-11, 1e30, 1e-30, 3e38}

// Each chain of arithmetic must give what its steps give one by one. After a convolution or an activation,
// that is promised only if a sensitive operator reads the result.
func TestRewritesKeepTheBitsOfArithmetic(t *testing.T) {
	rt, _ := ebbtest.Open(t, 64*ebb.MiB)
	forms := [][2]string{
		{"x", "%s"}, {"x", "%s"}, {"x", "Relu(%s)"}, {"Conv(x, float32[1,1,1]{1})", "Sqrt(%s)"},
		{"Mul(x, Clip(Add(x, 3.0), 0.0, 6.0))", "Sign(%s)"},
	}
	for seed := range 600 {
		random, form := rand.New(rand.NewPCG(uint64(seed), 1)), forms[seed%len(forms)]
		chain, xs := form[0], []float32{0, float32(math.Inf(1)), float32(math.NaN())}
		if chain == "x" { // a convolution takes denormal numbers for 0
			xs = append(xs, 1e-44, -3e-39)
		}
		for range 2 + random.IntN(3) {
			c := awkward[random.IntN(1+random.IntN(len(awkward)))] * float32(1-2*random.IntN(2))
			chain = fmt.Sprintf("%s(%s, %.9e)", []string{"Add", "Sub", "Mul", "Div"}[random.IntN(4)], chain, c)
		}
		for _, a := range awkward {
			xs = append(xs, a, -a, math.Nextafter32(a, 0))
			for _, b := range awkward[:6] {
				xs = append(xs, a/b, -a/b, a*b)
			}
		}
		text, inputs := "input x\nreturn "+fmt.Sprintf(form[1], chain), []*tensor.Dense{tensor.Of(tensor.Shape{1, 1, len(xs)}, xs...)}
		want := tensor.Values[float64](ebbtest.Must(graphtest.Reference(ebbtest.Must(graphtest.Parse(text)), inputs))[0])
		model := ebbtest.Load(t, rt, graphtest.Encode(ebbtest.Must(graphtest.Parse(text))))
		for i, got := range tensor.Values[float64](ebbtest.Must(ebbtest.Run(t, rt, model, inputs...))[0]) {
			if got != want[i] && (!math.IsNaN(got) || !math.IsNaN(want[i])) {
				t.Errorf("%s\nat %v gives %v, and should give %v", text, xs[i], got, want[i])
				break
			}
		}
		ebbtest.Check(t, model.Close())
	}
}
