// Package gradcases has a case for the gradient of each operator, for the tests of every device.
package gradcases

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

type value = *graph.Value

// A builder writes a case. Each x is another input, whose gradient is checked.
type builder struct {
	graphtest.Builder
	data []*tensor.Dense
}

func (s *builder) x(shape ...int) value {
	v := s.Input("")
	v.Type, s.data = tensor.Float32, append(s.data, graphtest.Normal(s.Random, 1, shape...))
	return v
}

func (s *builder) positive(shape ...int) value {
	return s.Do("Add", s.Do("Sigmoid", s.x(shape...)), 0.5)
}

func with(pairs ...any) graph.Attrs { return graph.Of(pairs...) }

func indices(shape tensor.Shape, values ...int64) *tensor.Dense { return tensor.Of(shape, values...) }

type buildFunc func(s *builder) value

func unary(name string, more ...any) buildFunc {
	return func(s *builder) value { return s.Do(name, append([]any{s.Do("Mul", s.x(3, 7), 2.0)}, more...)...) }
}

func binary(name string) buildFunc {
	return func(s *builder) value { return s.Do(name, s.positive(2, 1, 5), s.positive(3, 1)) }
}

// on applies an operator to an input of some shape, and to other operands.
func on(shape []int, name string, more ...any) buildFunc {
	return func(s *builder) value { return s.Do(name, append([]any{s.x(shape...)}, more...)...) }
}

// layer applies an operator to inputs of several shapes.
func layer(name string, attrs graph.Attrs, shapes ...[]int) buildFunc {
	return func(s *builder) value {
		operands := []any{attrs}
		for _, shape := range shapes {
			operands = append(operands, s.x(shape...))
		}
		return s.Do(name, operands...)
	}
}

// recurrent returns the sum of all steps' results and the last state, of a batch with two lengths.
func recurrent(name string, gates int, attrs graph.Attrs) buildFunc {
	return func(s *builder) value {
		small := func(shape ...int) value { return s.Do("Mul", s.x(shape...), 0.5) }
		inputs := []value{s.x(4, 2, 3), small(2, gates*5, 3), small(2, gates*5, 5), small(2, 2*gates*5), graph.Const("", tensor.Vector[int32](4, 2)), s.x(2, 2, 5)}
		if name == "LSTM" {
			inputs = append(inputs, s.x(2, 2, 5), small(2, 15))
		}
		out := graphtest.AddNode(&s.Graph, name, attrs.With("direction", "bidirectional"), 2, inputs...)
		return s.Do("Add", out[0], out[1])
	}
}

func attention(mask func(s *builder) value) buildFunc {
	return func(s *builder) value {
		keys := s.Do("Transpose", with("perm", []int{0, 2, 3, 1}), s.x(2, 70, 1, 5))
		scores := s.Do("Mul", s.Do("MatMul", s.x(2, 3, 55, 5), keys), 0.4)
		return s.Do("MatMul", s.Do("Softmax", s.Do("Add", scores, mask(s))), s.x(2, 3, 70, 19))
	}
}

var (
	image  = []int{2, 5, 7, 6}
	padded = with("pads", []int{1, 1, 1, 0})
	twice  = tensor.Vector[float32](1, 1, 2, 1.5)
)

// Each case's name starts with the operator whose gradient it is for.
var cases = map[string]buildFunc{
	"Map Relu": unary("Relu"), "Map Tanh": unary("Tanh"), "Map Sigmoid": unary("Sigmoid"), "Map Erf": unary("Erf"), "Map Exp": unary("Exp"),
	"Map Abs": unary("Abs"), "Map Neg": unary("Neg"), "Map LeakyRelu": unary("LeakyRelu", with("alpha", float32(0.3))),
	"Map HardSigmoid": unary("HardSigmoid"), "Map HardSwish": unary("HardSwish"), "Map Clip": unary("Clip", -1.0, 1.5),
	"Map Gelu": unary("Gelu"), "Map GeluTanh": unary("Gelu", with("approximate", "tanh")), "Map square": unary("Pow", 2.0),
	"Map Sqrt": func(s *builder) value { return s.Do("Sqrt", s.positive(9)) },
	"Map Swish": func(s *builder) value {
		x := s.x(9)
		return s.Do("Mul", x, s.Do("Sigmoid", s.Do("Mul", x, 1.7)))
	},
	"Sin": unary("Sin"), "Cos": unary("Cos"), "Floor": unary("Floor"), "Ceil": unary("Ceil"), "Round": unary("Round"),
	"Elu": unary("Elu"), "Celu": unary("Celu"), "Softplus": unary("Softplus"), "Softsign": unary("Softsign"), "Map Expm1": unary("Expm1"),

	"Log1p":      func(s *builder) value { return s.Do("Log1p", s.positive(9)) },
	"Log":        func(s *builder) value { return s.Do("Log", s.positive(9)) },
	"Reciprocal": func(s *builder) value { return s.Do("Reciprocal", s.positive(9)) },
	"Cast":       func(s *builder) value { return s.Do("Cast", with("to", 1), s.Do("Cast", with("to", 11), s.x(4))) },
	"Add":        binary("Add"), "Sub": binary("Sub"), "Mul": binary("Mul"), "Div": binary("Div"), "Pow": binary("Pow"), "Max": binary("Max"), "Min": binary("Min"),
	"Where": func(s *builder) value { return s.Do("Where", tensor.Vector(true, false, true), s.x(2, 3), s.x(2, 1)) },

	"Reshape": on(image, "Reshape", []int{7, -1}), "Flatten": on(image, "Flatten"), "Squeeze": on([]int{3, 1}, "Squeeze"),
	"Unsqueeze": on(image, "Unsqueeze", []int{1}), "Transpose": on(image, "Transpose", with("perm", []int{2, 0, 3, 1})),
	"Expand": on([]int{3, 1}, "Expand", []int{2, 3, 4}), "Tile": on([]int{3, 2}, "Tile", []int{2, 3}),
	"Concat":          layer("Concat", with("axis", 1), []int{2, 3}, []int{2, 1}, []int{2, 4}),
	"Slice":           on(image, "Slice", []int{1, 2}, []int{4, 5}, []int{1, 3}),
	"Slice backwards": on(image, "Slice", []int{-1}, []int{0}, []int{2}, []int{-2}),
	"Slice overlapping": func(s *builder) value {
		x := s.x(9, 4)
		rows := func(from int) value { return s.Do("Sin", s.Do("Slice", x, []int{from}, []int{from + 3})) }
		return s.Do("Concat", with("axis", 0), rows(5), rows(0), rows(1), rows(5), s.Do("Mul", x, s.Do("Slice", x, []int{1}, []int{2}, []int{1})))
	},
	"Pad":            func(s *builder) value { return s.Do("Pad", s.x(3, 4), []int{1, -1, 2, 1}, s.x()) },
	"Pad reflecting": on([]int{3, 4}, "Pad", with("mode", "reflect"), []int{1, 2, 2, 1}),
	"Gather":         on([]int{5, 3}, "Gather", indices(tensor.Shape{2, 2}, 4, 0, -1, 4)),
	"Gather inner":   on(image, "Gather", with("axis", 2), indices(tensor.Shape{3}, 6, 1, 1)),
	"Gather scalar":  on(image, "Gather", with("axis", 1), indices(tensor.Shape{}, 2)),
	"GatherElements": on([]int{3, 4}, "GatherElements", with("axis", 1), indices(tensor.Shape{2, 3}, 0, 0, 3, -1, 2, 1)),
	"TopK":           on([]int{3, 5}, "TopK", indices(tensor.Shape{1}, 2)),
	"GatherND":       on([]int{3, 4, 2}, "GatherND", indices(tensor.Shape{3, 2}, 0, 1, 2, 3, 0, 1)),
	"Nearest":        on(image, "Resize", nil, twice),
	"Interpolate":    on(image, "Resize", with("mode", "cubic"), nil, twice),

	"ReduceSum": on(image, "ReduceSum", with("keepdims", 0), []int{1, 3}), "ReduceMean": on(image, "GlobalAveragePool"),
	"ReduceMax": on(image, "ReduceMax", []int{2}), "ReduceMin": on([]int{6}, "ReduceMin"),
	"Softmax": on(image, "Softmax", with("axis", 1)), "LogSoftmax": on(image, "LogSoftmax"),
	"MaxPool":             on(image, "MaxPool", padded.With("kernel_shape", []int{3, 2}).With("strides", []int{2, 1})),
	"MaxPool wide":        on([]int{1, 70, 9}, "MaxPool", with("kernel_shape", []int{2}, "dilations", []int{3})),
	"AveragePool":         on(image, "AveragePool", padded.With("kernel_shape", []int{3, 3}).With("strides", []int{2, 2}).With("ceil_mode", 1)),
	"AveragePool counted": on(image, "AveragePool", padded.With("kernel_shape", []int{3, 2}).With("count_include_pad", 1)),

	"MatMul":         layer("MatMul", nil, []int{2, 150, 13}, []int{13, 70}),
	"MatMul tall":    layer("MatMul", nil, []int{800, 9}, []int{9, 70}),
	"MatMul batched": layer("MatMul", nil, []int{3, 1, 4, 5}, []int{2, 5, 6}),
	"MatMul vector":  layer("MatMul", nil, []int{5}, []int{2, 5, 3}),
	"MatMul Gemm":    layer("Gemm", with("transA", 1, "transB", 1, "alpha", float32(0.5)), []int{4, 3}, []int{5, 4}, []int{5}),
	"MatMul frozen":  func(s *builder) value { return s.Do("Gemm", with("transB", 1), s.x(3, 20), s.Weights(30, 20)) },

	"Conv":                  layer("Conv", padded, image, []int{70, 5, 3, 3}, []int{70}),
	"Conv large":            layer("Conv", with("pads", []int{1, 1, 1, 1}), []int{3, 20, 30, 30}, []int{24, 20, 3, 3}),
	"Conv strided":          layer("Conv", with("strides", []int{2, 3}, "dilations", []int{2, 1}), image, []int{4, 5, 2, 2}),
	"Conv pointwise":        layer("Conv", nil, image, []int{3, 5, 1, 1}),
	"Conv grouped":          layer("Conv", padded.With("group", 2), []int{1, 6, 5, 5}, []int{4, 3, 3, 2}),
	"Conv depthwise":        layer("Conv", padded.With("group", 5).With("strides", []int{2, 1}), image, []int{5, 1, 3, 3}),
	"Conv in one axis":      layer("Conv", with("pads", []int{2, 0}), []int{2, 3, 9}, []int{4, 3, 3}),
	"Conv in three axes":    layer("Conv", with("pads", []int{1, 0, 1, 1, 0, 0}), []int{1, 2, 3, 4, 5}, []int{3, 2, 2, 2, 2}),
	"Conv multiplied":       layer("Conv", padded.With("group", 3), []int{2, 6, 5, 5}, []int{9, 2, 3, 2}, []int{9}),
	"ConvTranspose grouped": layer("ConvTranspose", with("strides", []int{2, 1}, "group", 2, "dilations", []int{1, 2}), []int{3, 6, 4, 5}, []int{6, 4, 3, 2}),
	"Conv frozen":           func(s *builder) value { return s.Do("Conv", padded, s.x(image...), s.Weights(8, 5, 3, 3)) },
	"ConvTranspose":         layer("ConvTranspose", padded.With("strides", []int{2, 2}).With("output_padding", []int{1, 0}), image, []int{5, 3, 3, 2}, []int{3}),
	"ConvTranspose exact":   layer("ConvTranspose", with("strides", []int{2, 2}), image, []int{5, 3, 2, 2}),
	"LayerNormalization":    layer("LayerNormalization", nil, []int{40, 9, 50}, []int{50}, []int{50}),
	"LayerNormalization 2":  layer("LayerNormalization", with("axis", -2), image, []int{6}),
	"RMSNormalization":      layer("RMSNormalization", nil, image, []int{6}),
	"Standardize": func(s *builder) value {
		return s.Do("BatchNormalization", with("training_mode", 1), s.x(4, 5, 30, 31), s.x(5), s.x(5), s.Weights(5), s.positive(5))
	},
	"Mul BatchNormalization": func(s *builder) value {
		return s.Do("BatchNormalization", s.x(image...), s.x(5), s.x(5), s.x(5), s.positive(5))
	},
	"Drop":                        on(image, "Dropout", 0.4, tensor.Scalar(true)),
	"BlockAttention learned mask": attention(func(s *builder) value { return s.x(3, 55, 70) }),
	"BlockAttention causal": attention(func(*builder) value {
		mask := make([]float32, 55*70)
		for i := range mask {
			if i%70 > i/70 {
				mask[i] = float32(math.Inf(-1))
			}
		}
		return graph.Const("", tensor.Of(tensor.Shape{55, 70}, mask...))
	}),

	"LSTM": recurrent("LSTM", 4, nil), "GRU": recurrent("GRU", 3, nil), "RNN": recurrent("RNN", 1, nil),
	"GRU reset later":      recurrent("GRU", 3, with("linear_before_reset", 1)),
	"LSTM coupled gates":   recurrent("LSTM", 4, with("input_forget", 1, "clip", float32(2.5))),
	"LSTM other functions": recurrent("LSTM", 4, with("activations", []string{"Sigmoid", "Softsign", "Elu", "Softsign", "ScaledTanh", "Softplus"})),
	"GRU last state only": func(s *builder) value {
		return graphtest.AddNode(&s.Graph, "GRU", with("layout", 1, "direction", "reverse"), 2, s.x(2, 4, 3), s.x(1, 6, 3), s.x(1, 6, 2))[1]
	},
	"LogSoftmax cross-entropy": func(s *builder) value {
		return s.Do("SoftmaxCrossEntropyLoss", with("ignore_index", -100), s.x(4, 3), indices(tensor.Shape{4}, 2, -100, 0, 2), tensor.Vector[float32](1, 2, 3))
	},
	"GatherElements likelihood": on([]int{2, 3, 2}, "NegativeLogLikelihoodLoss", with("reduction", "none"), indices(tensor.Shape{2, 2}, 0, 1, 2, 2)),
}
