package op_test

import (
	"math"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestIntermediateResultsAreFloat64OnRequest(t *testing.T) {
	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	huge := tensor.Of[float32](tensor.Shape{1, 2}, 1e30, 7e30) // whose squares overflow float32
	for _, c := range []struct {
		call string
		x    *tensor.Dense
		want []float32
	}{
		{"LayerNormalization(x, [1.0,2], [0.0,1], stash_type=11)", huge, []float32{-1, 3}},
		{"RMSNormalization(x, [1.0,2], stash_type=11)", huge, []float32{0.2, 2.8}},
		{"SimplifiedLayerNormalization(x, [1.0,2], stash_type=11)", huge, []float32{0.2, 2.8}},
		{"GroupNormalization(x, [1.0,2], [0.0,1], num_groups=1, stash_type=11)", huge, []float32{-1, 3}},
		// In float32 the quotient rounds to 2.5, and that to 2.
		{"Cast(QuantizeLinear(x, 0.7, uint8{1}, precision=11), to=1)", tensor.Vector[float32](1.75, 1e3), []float32{4, 255}},
		{"Cast(LayerNormalization(Cast(x, to=10), float16[2]{1,2}, stash_type=11), to=1)", tensor.Vector[float32](10, 70), []float32{-1, 2}},
		{"Cast(Range(float16{0}, float16{2}, float16{1}, stash_type=11), to=1)", huge, []float32{0, 1}},
	} {
		model := ebbtest.Load(t, rt, graphtest.Encode(ebbtest.Must(graphtest.Parse("input x\nreturn "+c.call))))
		y := ebbtest.Must(ebbtest.Run(t, rt, model, c.x))[0]
		if y.Type != tensor.Float32 {
			t.Errorf("%s has type %v", c.call, y.Type)
		}
		for i, got := range tensor.Values[float32](y) {
			if !(math.Abs(float64(got-c.want[i])) < 1e-5) {
				t.Errorf("element %d of %s is %v, want %v", i, c.call, got, c.want[i])
			}
		}
	}
}

func TestAPrecisionThatIsNotFloatingPointIsRefusedByName(t *testing.T) {
	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	ebbtest.Says(t, tryModel(t, rt, ebbtest.Must(graphtest.Parse("return LayerNormalization([1.0], [1.0], stash_type=7)"))), "stash_type 7")
}

func TestAttentionTakesItsSoftmaxInFloat64OnRequest(t *testing.T) {
	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	// The second key has the weight e^-90, which is so small that a softmax in float32 makes it 0.
	model := ebbtest.Load(t, rt, graphtest.Encode(ebbtest.Must(graphtest.Parse(`
		input q
		keys = Identity(float32[1,1,2,1]{0,-90})
		y, k, v, weights = Attention(q, keys, keys, softmax_precision=11, qk_matmul_output_mode=3)
		return weights`))))
	weights := ebbtest.Must(ebbtest.Run(t, rt, model, tensor.Of[float32](tensor.Shape{1, 1, 1, 1}, 1)))[0]
	if got, want := tensor.Values[float32](weights)[1], float32(math.Exp(-90)); got != want {
		t.Errorf("the weight is %v, want %v", got, want)
	}
}

func TestANormThatAsksForFloat64HasAGradient(t *testing.T) {
	_, s := ebbtest.Open(t, 4*ebb.MiB)
	x, scale := ebb.FromSlice(s, []float32{10, 70}, 2), ebb.FromSlice(s, []float32{1, 2}, 2).RequireGrad()
	y := s.Apply("LayerNormalization", ebb.Attributes{"stash_type": ebb.Float64}, x, scale)
	gradient := ebbtest.Must(s.Grad(s.Sum(y), scale))[0]
	ebbtest.Near(t, "the scale's gradient", ebbtest.Must(ebb.ToSlice[float32](gradient)), []float32{-1, 1}, 1e-5)
}
