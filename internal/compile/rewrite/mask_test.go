package rewrite_test

import (
	"math"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/golden"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// maskInputs has 290 queries after 40 past keys. The first item is padded on the left, so a causal
// mask hides all keys from its first queries, and the second is padded on the right.
const maskInputs = `input q float32[2,2,290,4]
input k float32[2,2,330,4]
input v float32[2,2,330,4]
i = Unsqueeze(Range(40, 330, 1), [1])
j = Range(0, 330, 1)
real = Reshape(And(GreaterOrEqual(j, int64[2,1]{100,0}), Less(j, int64[2,1]{330,301})), [2,1,1,330])
scores = MatMul(q, Transpose(k, perm=[0,1,3,2]))
`

// TestLongMasksNeverExistWhole checks each form of mask against the plain graph, including which results are NaN.
func TestLongMasksNeverExistWhole(t *testing.T) {
	added := func(mask string) string { return "return MatMul(Softmax(Add(scores, " + mask + ")), v)" }
	hiding := func(visible string) string { return added("Where(" + visible + ", 0.0, -3.4e38)") }
	const triangle = "Trilu(Expand(-3.4e38, [290,290]), 1)"
	for name, text := range map[string]string{
		"attribute":          "return Attention(q, k, v, real, is_causal=1)",
		"short mask":         "return Attention(q, k, v, Greater(Unsqueeze(Range(0, 300, 1), [0]), Sub(i, 50)))",
		"padded":             hiding("And(LessOrEqual(j, i), Expand(real, [2,1,290,330]))"),
		"rows of NaN":        added("Where(And(LessOrEqual(j, i), real), 0.0, -Inf)"),
		"window":             hiding("And(LessOrEqual(j, i), Greater(j, Sub(i, 37)))"),
		"window and sinks":   hiding("Or(Less(j, 3), Less(Abs(Sub(i, j)), 20))"),
		"chunks":             hiding("Equal(Div(i, 48), Div(j, 48))"),
		"dilated":            hiding("Equal(Mod(Sub(i, j), 3), 0)"),
		"beyond float64":     hiding("Less(Add(j, Mul(1073741824, 1073741824)), Add(i, Mul(1073741824, 1073741824)))"),
		"wrapping":           hiding("Greater(Cast(Cast(Sub(i, j), to=3), to=7), 0)"),
		"weak":               added("Mul(Sub(1.0, Cast(LessOrEqual(j, i), to=1)), -3.0)"),
		"slopes":             added("Mul(float32[2,1,1]{-0.1,-0.02}, Abs(Cast(Sub(i, j), to=1)))"),
		"logarithm":          added("Log(Cast(LessOrEqual(j, i), to=1))"),
		"half":               added("Cast(Cast(Where(LessOrEqual(j, i), 0.1, -70000.0), to=10), to=1)"),
		"joined to the past": added("Concat(ConstantOfShape([290,40]), " + triangle + ", axis=1)"),
		"sliced":             added("Slice(Trilu(Expand(-3.4e38, [1,1,400,400]), 1), [40,329], [330,-500], [2,3], [1,-1])"),
		"transposed":         hiding("Transpose(Less(Unsqueeze(j, [1]), Range(1, 291, 1)))"),
		"tiled":              hiding("Reshape(Tile(And(LessOrEqual(j, i), real), [2,1,1,1]), [2,2,290,330])"),
		"replaced":           "return MatMul(Softmax(Where(real, Where(Greater(j, i), -Inf, scores), -3.4e38)), v)",
		"assigned": `whole = Where(Expand(Greater(j, i), [2,1,290,330]), -3.4e38, 0.0)
			rows = Expand(Reshape(Range(0, 290, 1), [290,1]), [2,1,290,1])
			at = Concat(Expand(int64[2,1,1,1]{0,1}, [2,1,290,1]), Expand(0, [2,1,290,1]), rows, axis=3)
			` + added("ScatterND(whole, at, Where(real, whole, -3.4e38))"),
	} {
		t.Run(name, func(t *testing.T) {
			plain := parse(t, maskInputs+text, 23)
			ebbtest.Check(t, rewrite.Check(plain))
			inputs := graphtest.RandomInputs(plain)
			want := tensor.Values[float64](ebbtest.Must(graphtest.Reference(plain, inputs))[0])
			got, _ := runAsModel(t, parse(t, maskInputs+text, 23), inputs)
			for i, x := range tensor.Values[float64](got[0]) {
				if math.IsNaN(x) != math.IsNaN(want[i]) || math.Abs(x-want[i]) > 1e-4 {
					t.Fatalf("element %d is %v, want %v", i, x, want[i])
				}
			}
			expectNoSquare(t, ebbtest.Must(rewriteUpTo(golden.Case{Command: "Fuse"}, parse(t, maskInputs+text, 23), true)))
		})
	}
}

func expectNoSquare(t *testing.T, g *graph.Graph) {
	for _, n := range g.Nodes {
		if slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v.Shape.Len() >= 290*290 }) {
			t.Fatalf("%s has a result of %v in\n%s", n.Op, n.Outputs[0].Shape, format(g))
		}
	}
}

// The gradients under a formula must be those under the same mask given whole.
func TestAttentionGradientsEvaluateMasks(t *testing.T) {
	gradients := func(lower bool) []*tensor.Dense {
		text := maskInputs + "return MatMul(Softmax(Where(And(real, Less(Abs(Sub(i, j)), 30)), scores, -3.4e38)), v)"
		g := ebbtest.Must(rewriteUpTo(golden.Case{Command: "SpecialiseForTraining"}, parse(t, text, 23), true))
		forward, b := g.Outputs[0].Producer, rewrite.NewBuilder(graphtest.Portable, g)
		ebbtest.Check(t, b.Build(graph.Backward, forward, func() {
			g.Outputs = b.AddMany("AttentionGrad", forward.Attrs, 3, append(slices.Clone(forward.Inputs[:op.MaskInput+1]), g.Inputs[0])...)
		}))
		g.Sweep()
		if lower {
			ebbtest.Check(t, rewrite.Lower(graphtest.Portable, g))
			expectNoSquare(t, g)
		}
		return compute(t, g, graphtest.RandomInputs(g))
	}
	want := gradients(false)
	for i, got := range gradients(true) {
		ebbtest.Check(t, graphtest.Compare(got, want[i], 1e-5))
	}
}

// Keys and values this large are packed once for all threads.
func TestLongHeadsUnderAWindow(t *testing.T) {
	const text = `input q float32[1,2,100,8]
input k float32[1,2,4200,8]
input v float32[1,2,4200,56]
age = Sub(Unsqueeze(Range(100, 4100, 40), [1]), Range(0, 4200, 1))
return Attention(q, k, v, And(GreaterOrEqual(age, 0), Less(age, 300)))`
	plain := parse(t, text, 23)
	ebbtest.Check(t, rewrite.Check(plain))
	inputs := graphtest.RandomInputs(plain)
	got, _ := runAsModel(t, parse(t, text, 23), inputs)
	ebbtest.Check(t, graphtest.Compare(got[0], ebbtest.Must(graphtest.Reference(plain, inputs))[0], 1e-4))
}
