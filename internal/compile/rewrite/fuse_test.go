package rewrite_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

type value = *graph.Value

// A speller writes a graph of one input of shape [2,4,6,8].
type speller struct{ graphtest.Speller }

func (s *speller) conv(x value) value {
	return s.Do("Conv", graph.Of("pads", []int{1, 1, 1, 1}), x, s.Weights(4, 4, 3, 3))
}

func (s *speller) erfGate(x value, divisor float64) value {
	return s.Do("Add", s.Do("Erf", s.Do("Div", x, divisor)), 1.0)
}

func (s *speller) layerNorm(x value, meanAxis, varianceAxis int) value {
	centred := s.Do("Sub", x, s.Do("ReduceMean", x, []int{meanAxis}))
	variance := s.Do("ReduceMean", s.Do("Pow", centred, 2.0), []int{varianceAxis})
	return s.Do("Div", centred, s.Do("Sqrt", s.Do("Add", variance, 1e-3)))
}

func (s *speller) scores(q, k value) value {
	return s.Do("MatMul", q, s.Do("Transpose", graph.Of("perm", []int{0, 1, 3, 2}), k))
}

func (s *speller) causal(hidesFirstRow bool) value {
	visible := make([]bool, 36)
	for i := range visible {
		visible[i] = i%6 <= i/6 && (i > 0 || !hidesFirstRow)
	}
	return graph.Const("", tensor.Of(tensor.Shape{6, 6}, visible...))
}

// Each case is named for what must be left of it: operators, and after a colon the functions that they apply.
var fusions = map[string]func(s *speller, x value) value{
	"Map:Gelu":  func(s *speller, x value) value { return s.Do("Mul", s.Do("Mul", x, s.erfGate(x, math.Sqrt2)), 0.5) },
	"Map:Gelu ": func(s *speller, x value) value { return s.Do("Mul", s.erfGate(x, 1.414213), s.Do("Div", x, 2.0)) },
	"Formula":   func(s *speller, x value) value { return s.Do("Mul", s.Do("Mul", x, s.erfGate(x, 1.5)), 0.5) },
	"Map:GeluTanh": func(s *speller, x value) value {
		inner := s.Do("Mul", 0.7978845608, s.Do("Add", x, s.Do("Mul", 0.044715, s.Do("Pow", x, 3.0))))
		return s.Do("Mul", s.Do("Mul", 0.5, x), s.Do("Add", 1.0, s.Do("Tanh", inner)))
	},
	"Map:Swish": func(s *speller, x value) value { return s.Do("Mul", s.Do("Sigmoid", s.Do("Mul", x, 1.702)), x) },
	"Formula ":  func(s *speller, x value) value { return s.Do("Mul", s.Do("Sigmoid", s.Do("Add", x, 1.0)), x) },
	"Conv:Gate Copy": func(s *speller, x value) value {
		y := s.Do("Add", s.Do("Mul", s.conv(x), 3.0), s.Weights(4, 1, 1))
		return s.Do("Sub", s.Do("Div", s.Do("Mul", y, s.Do("Clip", s.Do("Add", y, 3.0), 0.0, 6.0)), -6.0), 2.0)
	},
	"Conv Conv:Clamp Copy": func(s *speller, x value) value {
		y, variance := s.conv(x), graph.Const("", tensor.Vector[float32](1, 2, 3, 4))
		return s.Do("Relu", s.Do("Add", y, s.Do("BatchNormalization", s.conv(y), s.Weights(4), s.Weights(4), s.Weights(4), variance)))
	},
	"Conv Copy": func(s *speller, x value) value { return s.conv(s.Do("Pad", x, []int{0, 0, 1, 0, 0, 0, 2, 1})) },
	"Pad Conv Copy": func(s *speller, x value) value {
		return s.conv(s.Do("Pad", x, []int{0, 0, 1, 0, 0, 0, 2, 1}, 1.0))
	},
	"MatMul:Tanh": func(s *speller, x value) value {
		rows := s.Do("Gemm", graph.Of("transB", 1), s.Do("Reshape", x, []int{-1, 8}), s.Weights(8, 8), s.Weights(8))
		return s.Do("Tanh", s.Do("Add", x, s.Do("Reshape", rows, []int{2, 4, 6, 8})))
	},
	"LayerNormalization": func(s *speller, x value) value {
		return s.Do("Add", s.Do("Mul", s.Weights(1, 8), s.layerNorm(x, -1, 3)), s.Weights(8))
	},
	"ReduceMean Sub Map:Square ReduceMean Map:Affine:Sqrt Div": func(s *speller, x value) value { return s.layerNorm(x, 3, 2) },
	"RMSNormalization": func(s *speller, x value) value {
		root := s.Do("Sqrt", s.Do("Add", 1e-3, s.Do("ReduceMean", s.Do("Mul", x, x), []int{-1})))
		return s.Do("Mul", s.Do("Mul", x, s.Do("Reciprocal", root)), s.Weights(8))
	},
	"BlockAttention": func(s *speller, x value) value {
		scores := s.Do("Div", s.scores(s.Do("Mul", x, 0.5), x), 3.0)
		return s.Do("MatMul", s.Do("Softmax", s.Do("Add", s.Weights(2, 1, 1, 6), s.Do("Where", s.causal(false), scores, -3.4e38))), x)
	},
	"BlockAttention ": func(s *speller, x value) value {
		weights := s.Do("Softmax", s.Do("Add", s.scores(x, x), s.Do("Where", s.causal(true), 0.0, math.Inf(-1))))
		return s.Do("MatMul", s.Do("Where", s.Do("IsNaN", weights), 0.0, weights), x)
	},
	"BlockAttention  ": func(s *speller, x value) value {
		shared := s.Do("Unsqueeze", s.Do("Slice", x, []int{0}, []int{2}, []int{1}), []int{2})
		repeated := s.Do("Reshape", s.Do("Expand", shared, []int{2, 2, 2, 6, 8}), []int{2, 4, 6, 8})
		return s.Do("MatMul", s.Do("Softmax", s.Do("Add", s.scores(x, repeated), s.Weights(4, 6, 6))), repeated)
	},
	"MatMul Where Softmax MatMul": func(s *speller, x value) value {
		return s.Do("MatMul", s.Do("Softmax", s.Do("Where", s.causal(true), s.scores(x, x), -10.0)), x)
	},
	"Map:Affine:Affine": func(s *speller, x value) value { return s.Do("Sub", s.Do("Add", x, 12582912.0), 12582912.0) },
}

func TestFusion(t *testing.T) {
	for want, spell := range fusions {
		t.Run(want, func(t *testing.T) {
			s := &speller{graphtest.Speller{Random: rand.New(rand.NewPCG(1, 2))}}
			x, input := s.Input("x"), graphtest.Normal(s.Random, 2, 2, 4, 6, 8)
			x.Type, s.Outputs = tensor.Float32, []value{spell(s, x)}
			reference, err := graphtest.Reference(&s.Graph, []*tensor.Dense{input})
			if err != nil {
				t.Fatal(err)
			}
			result, steps := run(t, &s.Graph, input)
			if got := strings.Join(steps, " "); got != strings.TrimSpace(want) {
				t.Errorf("got %s", got)
			}
			if err := graphtest.Compare(result, reference[0], 1e-5); err != nil {
				t.Error(err)
			}
		})
	}
}

func run(t *testing.T, g *graph.Graph, input *tensor.Dense) (result *tensor.Dense, steps []string) {
	t.Helper()
	rt, err := ebb.New(func(s *settings.Settings) {
		s.Observe = func(step *plan.Step, _ time.Duration) { steps = append(steps, step.Describe()) }
	})
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	model, err := rt.LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
	if err != nil {
		t.Fatal(err)
	}
	s := rt.Scope(t.Context())
	outputs, err := model.Run(s, ebb.Inputs{"x": ebb.Borrow(s, tensor.As[float32](input.Data), input.Shape...)})
	if err != nil {
		t.Fatal(err)
	}
	values, err := ebb.ToSlice[float32](outputs["y0"])
	if err != nil {
		t.Fatal(err)
	}
	return tensor.Of(outputs["y0"].Shape(), values...), steps
}
