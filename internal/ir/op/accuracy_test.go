package op_test

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func sigmoid(x float64) float64  { return 1 / (1 + math.Exp(-x)) }
func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }
func elu(x, width, alpha float64) float64 {
	return max(x, 0) + alpha*math.Expm1(min(x, 0)/width)
}

func halfExp(x float64) float64 { return math.Exp(math.Abs(x)-8) * (math.Exp(8) / 2) }

// functions has the float64 oracle of each element-wise function. Where the kernel uses package math with
// a correction, the oracle uses another identity.
var functions = map[string]func(x float64) float64{
	"Exp(x)": math.Exp, "Expm1(x)": math.Expm1, "Log1p(x)": math.Log1p, "Sqrt(x)": math.Sqrt, "Erf(x)": math.Erf, "Tanh(x)": math.Tanh,
	"Sin(x)": math.Sin, "Cos(x)": math.Cos, "Tan(x)": math.Tan, "Atan(x)": math.Atan,
	"Asinh(x)": math.Asinh, "Acosh(x)": math.Acosh, "Atanh(x)": math.Atanh, "Sigmoid(x)": sigmoid, "Softplus(x)": softplus,
	"Log(x)":        func(x float64) float64 { return math.Log(x*scaleUp(x)) - math.Log(scaleUp(x)) },
	"Acos(x)":       func(x float64) float64 { return 2 * math.Atan(math.Sqrt((1-x)/(1+x))) },
	"Asin(x)":       func(x float64) float64 { return math.Atan(x / math.Sqrt((1-x)*(1+x))) },
	"Cosh(x)":       func(x float64) float64 { return halfExp(x) + math.Exp(-math.Abs(x))/2 },
	"Sinh(x)":       func(x float64) float64 { return math.Copysign(-halfExp(x)*math.Expm1(-2*math.Abs(x)), x) },
	"Reciprocal(x)": func(x float64) float64 { return 1 / x },
	"Pow(x, 2.0)":   func(x float64) float64 { return x * x },
	"Pow(x, 3.0)":   func(x float64) float64 { return x * x * x },
	"Softsign(x)":   func(x float64) float64 { return math.Copysign(1/(1+1/math.Abs(x)), x) },
	"Mish(x)":       func(x float64) float64 { return x * math.Tanh(softplus(x)) },
	"Swish(x)":      func(x float64) float64 { return x * sigmoid(x) },
	"Elu(x)":        func(x float64) float64 { return elu(x, 1, 1) },
	"Selu(x)":       func(x float64) float64 { return float64(float32(1.050701)) * elu(x, 1, float64(float32(1.6732632))) },
	"Gelu(x)":       func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },

	"Celu(x, alpha=3.0)":          func(x float64) float64 { return elu(x, 3, 3) },
	"Celu(x, alpha=-2.0)":         func(x float64) float64 { return elu(x, -2, -2) },
	"LeakyRelu(x, alpha=0.25)":    func(x float64) float64 { return max(x, x/4) },
	`Gelu(x, approximate="tanh")`: func(x float64) float64 { return x * sigmoid(math.Sqrt(8/math.Pi)*(x+0.044715*x*x*x)) },
}

// scaleUp returns a factor that takes a tiny number out of the denormal range.
func scaleUp(x float64) float64 {
	if x < 1e-300 {
		return 0x1p200
	}
	return 1
}

// sweep returns numbers of every magnitude, with more of them where functions bend, overflow or end.
func sweep() []float64 {
	xs := []float64{0, 1, math.Inf(1), math.NaN(), math.MaxFloat32, math.MaxFloat64, 88.72, 709.7, 710.4}
	for exponent := -1074.0; exponent < 1024; exponent += 3.7 {
		xs = append(xs, math.Exp2(exponent), math.Exp2(exponent/7), 1-math.Exp2(-math.Abs(exponent)/20))
	}
	for x := 0.003; x < 110; x += 0.003 + x/300 {
		xs = append(xs, x)
	}
	for _, x := range xs {
		xs = append(xs, -x)
	}
	return xs
}

// bounds returns the errors that docs/operators.md allows.
func bounds(call string, t tensor.DType, x float64) (relative, absolute float64) {
	switch {
	case t == tensor.Float64:
		return 1e-12, 1e-300
	case t == tensor.Float16:
		return 1.5e-3, 0x1p-24
	case x < -1 && call == "Gelu(x)":
		return 3e-3, 1e-36
	case x < -1 && slices.Contains([]string{"Gelu", "Swish", "Celu"}, strings.Split(call, "(")[0]):
		return 2e-5, 1e-36
	}
	return 2e-6, 1e-36
}

func run(t *testing.T, rt *ebb.Runtime, text string, inputs ...*tensor.Dense) []float64 {
	t.Helper()
	results, err := ebbtest.Run(t, rt, ebbtest.Load(t, rt, graphtest.Encode(ebbtest.Must(graphtest.Parse(text)))), inputs...)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return tensor.Values[float64](results[0])
}

func TestFunctionsAreAccurateOverTheirWholeRange(t *testing.T) {
	odd := []string{"Expm1(x)", "Log1p(x)", "Erf(x)", "Tanh(x)", "Sin(x)", "Tan(x)", "Sinh(x)", "Asin(x)", "Atan(x)", "Asinh(x)", "Atanh(x)", "Softsign(x)"}
	for _, isa := range kernel.Available() {
		t.Setenv("EBB_ISA", isa.Name)
		rt, _ := ebbtest.Open(t, 64*ebb.MiB)
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.Float64} {
			input := tensor.Vector(sweep()...).To(dtype)
			xs := tensor.Values[float64](input)
			for call, oracle := range functions {
				exact := make([]float64, len(xs))
				for i, x := range xs {
					exact[i] = oracle(x)
				}
				got := run(t, rt, "input x\nreturn "+call, input)
				for i, want := range tensor.Values[float64](tensor.Vector(exact...).To(dtype)) {
					relative, absolute := bounds(call, dtype, xs[i])
					near := got[i] == want || !math.IsInf(want, 0) && math.Abs(got[i]-want) <= relative*math.Abs(want)+absolute
					undefined := math.IsNaN(want) && (math.IsNaN(got[i]) || math.IsInf(xs[i], -1) && got[i] == 0)
					if !near && !undefined || xs[i] == 0 && slices.Contains(odd, call) && math.Signbit(got[i]) != math.Signbit(xs[i]) {
						t.Errorf("%s, %v: %s at %v is %v, and should be %v", isa.Name, dtype, call, xs[i], got[i], want)
						break
					}
				}
			}
		}
	}
}

func TestActivationsHaveTheRightSlope(t *testing.T) {
	rt, s := ebbtest.Open(t, 64*ebb.MiB)
	input := tensor.Vector(slices.DeleteFunc(sweep(), func(x float64) bool { return !(math.Abs(x) < 80) })...).To(tensor.Float32)
	for _, call := range []string{
		"Softplus(x)", "Softsign(x)", "Elu(x)", "Celu(x, alpha=3.0)", "Mish(x)", "Swish(x)", "Sigmoid(x)", "Tanh(x)", "Erf(x)",
		"Expm1(x)", "Gelu(x)", `Gelu(x, approximate="tanh")`,
	} {
		g := ebbtest.Must(graphtest.Parse("input x\nreturn ReduceSum(Mul(" + call + ", [1.0]), keepdims=0)"))
		g.Nodes[1].Inputs[1] = graph.Const("gain", tensor.Vector(slices.Repeat([]float32{1}, input.Shape.Len())...)) // something to train
		model := ebbtest.Must(rt.LoadTrainable(t.Context(), ebbtest.Write(t, filepath.Join(t.TempDir(), "model.onnx"), graphtest.Encode(g)), nil))
		x := ebbtest.Upload(s, input).RequireGrad()
		gradient := ebbtest.Must(s.Grad(ebbtest.Must(model.Call(s, x))[0], x))[0]
		ebbtest.Check(t, model.Close())
		got := tensor.Values[float64](ebbtest.Must(ebbtest.Download(gradient)))
		for i, at := range tensor.Values[float64](input) {
			const step = 1e-7
			want := (functions[call](at+step) - functions[call](at-step)) / (2 * step)
			if !(math.Abs(got[i]-want) <= 1e-5*max(1, math.Abs(want))) {
				t.Errorf("the slope of %s at %v is %v, and should be %v", call, at, got[i], want)
				break
			}
		}
	}
}

func TestKnownResults(t *testing.T) {
	rt, _ := ebbtest.Open(t, 64*ebb.MiB)
	for call, want := range map[string]string{
		`Resize(uint8[9]{255,255,255,255,255,255,255,255,255}, _, _, [4], mode="linear", antialias=1)`: "[255 255 255 255]",
		`Resize(int8[6]{0,3,10,127,127,0}, _, [2.0], mode="cubic")`:                                    "[0 0 2 1 -4 37 101 127 127 98 29 -13]",
		`Resize(uint8[6]{0,3,10,127,127,0}, _, [2.0], mode="cubic")`:                                   "[0 0 2 1 0 37 101 144 145 98 29 0]",
		`Resize(int32[6]{0,3,10,127,127,0}, _, [2.0], mode="linear")`:                                  "[0 1 2 5 8 39 98 127 127 95 32 0]",

		`Gemm(int32[1,2]{3,4}, int32[2,1]{1,2}, int32{3}, alpha=0.5, beta=0.5)`:                  "[7]",
		`Gemm(float32[2,2,1]{1,2,3,4}, float32[2,1]{1,10}, transA=1)`:                            "[21 43]",
		`BitShift(int8[3]{-8,-8,8}, int8[3]{1,-1,9}, direction="RIGHT")`:                         "[-4 -1 0]",
		`SpaceToDepth(float32[1,2,2,2]{0,1,2,3,4,5,6,7}, blocksize=2, mode="CRD")`:               "[0 1 2 3 4 5 6 7]",
		`CausalConvWithState(float32[1,1,3]{1,2,3}, float32[1,1,2]{10,1}, _, float32[1,1,1]{5})`: "[51 12 23]",
		`LinearAttention(float32[1,2,1]{1,2}, float32[1,2,1]{3,4}, float32[1,2,1]{5,6}, q_num_heads=1,
			kv_num_heads=1, update_rule="linear")`: "[15 78]",

		`LogSoftmax([1e30, -1e30, -Inf])`:                          "[0 -2.0000000300949324e+30 -Inf]",
		`ReduceLogSumExp(float32[2,2]{-Inf,-Inf,1024,-1024}, [1])`: "[-Inf 1024]",
		// Multiplied out, this would not give exactly 0.
		`BatchNormalization(float32[1,1]{1e9}, [0.3], [1.0], [1e9], [7.0])`: "[1]",
	} {
		if got := fmt.Sprint(run(t, rt, "return "+call)); got != want {
			t.Errorf("%s is %s, and should be %s", call, got, want)
		}
	}
}
