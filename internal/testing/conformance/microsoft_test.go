package conformance

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

const groupQuery = ms + "GroupQueryAttention"

func init() { maps.Copy(peerCases, microsoftCases) }

// quantization returns a quantized input with its scale and zero point.
func (c *testCase) quantization(t tensor.DType, scale float64, shape ...int) []any {
	return []any{c.given(c.bytes(t, shape...)), scale, c.bytes(t)}
}

var microsoftCases = map[string]func(c *testCase){
	"fused activations": func(c *testCase) {
		x, pads := c.x(2, 4, 6, 5), graph.Of("pads", []int{1, 1, 1, 1}, "group", 2)
		for i, name := range []string{"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"} {
			attrs := pads.With("activation", name)
			if parameters := []float32{0.3, 0.6}[:[]int{0, 0, 0, 1, 2, 2}[i]]; len(parameters) > 0 {
				attrs = attrs.With("activation_params", parameters)
			}
			c.out(1, ms+"FusedConv", attrs, x, c.Weights(6, 2, 3, 3), c.Weights(6))
			c.out(1, ms+"FusedConv", attrs, x, c.Weights(6, 2, 3, 3), nil, c.x(2, 6, 6, 5))
		}
		for _, attrs := range []graph.Attrs{
			graph.Of("activation", "Softsign"),
			graph.Of("activation", "Elu", "activation_alpha", float32(0.4)),
			graph.Of("activation", "HardSigmoid", "activation_alpha", float32(0.4), "activation_beta", float32(0.2)),
			graph.Of("activation", "Selu", "activation_alpha", float32(0.4), "activation_gamma", float32(2)),
		} {
			c.out(1, ms+"FusedGemm", attrs.With("transB", 1).With("alpha", float32(2)).With("beta", float32(3)), c.x(3, 9), c.Weights(7, 9), c.Weights(7))
		}
	},
	"qlinear family": func(c *testCase) {
		c.tolerance = 0
		for _, t := range []tensor.DType{tensor.Uint8, tensor.Int8} {
			add := func(name string, attrs graph.Attrs, x []any, scale float64) {
				c.out(1, ms+"QLinear"+name, slices.Concat([]any{attrs}, x, []any{scale, c.bytes(t)})...)
			}
			x, y := c.quantization(t, 0.031, 2, 3, 4, 6), c.quantization(t, 0.017, 2, 3, 4, 6)
			add("Sigmoid", nil, x, 0.007)
			add("LeakyRelu", graph.Of("alpha", float32(0.23)), x, 0.043)
			low, _ := tensor.Limits(t)
			lowest := tensor.Scalar(low).To(t) // with a higher zero point, ONNX Runtime wraps int8 around
			c.out(1, ms+"QLinearSoftmax", slices.Concat([]any{graph.Of("opset", 13, "axis", 1)}, x, []any{1.0 / 256, lowest})...)
			c.out(1, ms+"QLinearSoftmax", slices.Concat([]any{graph.Of("opset", 11, "axis", 2)}, y, []any{0.0045, lowest})...)
			add("Where", nil, slices.Concat([]any{c.given(c.integers(tensor.Bool, 0, 1, 4, 6))}, x, y), 0.029)
			c.out(1, ms+"QLinearConcat", slices.Concat([]any{graph.Of("axis", -2), 0.031, x[2]}, x, y)...)
			for last := range 2 {
				attrs := graph.Of("channels_last", last)
				add("GlobalAveragePool", attrs, x, 0.031)
				add("AveragePool", attrs.With("kernel_shape", []int{2, 2}), c.quantization(t, 0.031, 9, 2, 2, 2), 0.031)
				add("AveragePool", attrs.With("kernel_shape", []int{2, 2}), c.quantization(t, 1.0/32, 2, 3, 4, 6), 1.0/32)
				add("AveragePool", attrs.With("kernel_shape", []int{3, 3}).With("pads", []int{1, 1, 1, 1}).With("count_include_pad", last), x, 0.0237)
			}
		}
	},
	"quantized tables": func(c *testCase) {
		const name = ms + "GatherBlockQuantized"
		indices := c.given(c.integers(tensor.Int64, -40, 39, 2, 3))
		for _, bits := range []int{4, 8} {
			attrs, data := graph.Of("bits", bits, "block_size", 16), c.bytes(tensor.Uint8, 40, 64*bits/8)
			c.out(1, name, attrs, data, indices, c.scales(40, 4))
			c.out(1, name, attrs, data, indices, c.scales(40, 4), c.bytes(tensor.Uint8, 40, 4*bits/8))
		}
		for _, t := range []tensor.DType{tensor.Int4, tensor.Uint4} {
			attrs, data := graph.Of("block_size", 16), c.bytes(t, 40, 41)
			c.out(1, name, attrs, data, indices, c.scales(40, 3).To(tensor.Float16))
			c.out(1, name, attrs.With("quantize_axis", 0), data, indices, c.scales(3, 41), c.bytes(t, 3, 41))
			c.out(1, name, attrs.With("quantize_axis", 0).With("gather_axis", 1), data, indices, c.scales(3, 41), c.bytes(t, 3, 41))
		}
		for kind := range 2 {
			c.out(1, ms+"MatMulBnb4", graph.Of("K", 21, "N", 5, "block_size", 16, "quant_type", kind), c.x(3, 21), c.bytes(tensor.Uint8, 53), c.scales(7))
		}
	},
	"quantized recurrence": func(c *testCase) {
		const name = ms + "DynamicQuantizeLSTM"
		c.tolerance = 1e-4
		attrs, s, u := graph.Of("hidden_size", 5), tensor.Int8, tensor.Uint8
		c.out(3, name, attrs.With("direction", "bidirectional"), c.x(6, 2, 7), c.bytes(s, 2, 7, 20), c.bytes(s, 2, 5, 20), c.Weights(2, 40), nil,
			c.x(2, 2, 5), c.x(2, 2, 5), c.Weights(2, 15), c.scales(2, 20), tensor.NewDense(s, tensor.Shape{2, 20}), c.scales(2, 20), tensor.NewDense(s, tensor.Shape{2, 20}))
		c.out(3, name, attrs.With("input_forget", 1).With("activations", []string{"Sigmoid", "Softsign", "Relu"}).With("direction", "reverse"), c.x(4, 2, 7), c.bytes(u, 1, 7, 20), c.bytes(u, 1, 5, 20),
			nil, c.given(int32s(4, 2)), nil, nil, nil, c.scales(1), c.bytes(u, 1), c.scales(1), c.bytes(u, 1))
	},
	"quantized transformer": func(c *testCase) {
		u, heads := tensor.Uint8, graph.Of("num_heads", 2)
		c.out(2, ms+"QAttention", heads.With("unidirectional", 1), c.given(c.bytes(u, 2, 5, 8)), c.bytes(tensor.Int8, 8, 24), c.Weights(24),
			0.01, c.scales(24), c.given(int32s(8, 6)), c.bytes(u), nil, c.x(2, 2, 2, 3, 4))
		c.out(2, ms+"QEmbedLayerNormalization", c.given(c.integers(tensor.Int32, 0, 9, 2, 3)), c.given(c.integers(tensor.Int32, 0, 1, 2, 3)),
			c.bytes(u, 10, 8), c.bytes(u, 5, 8), c.bytes(u, 2, 8), c.bytes(u, 8), c.bytes(u, 8), c.given(tensor.Of[int32](tensor.Shape{2, 3}, 1, 1, 0, 1, 1, 1)),
			0.01, 0.02, 0.03, 0.004, 0.005, c.bytes(u), c.bytes(u), c.bytes(u), c.bytes(u), c.bytes(u))
	},
	"packed masks": func(c *testCase) {
		heads, mask := graph.Of("num_heads", 2), c.given(int32s(5, 3, 0, 5, 8, 0, 5, 8))
		c.out(1, ms+"Attention", heads, c.x(2, 5, 8), c.Weights(8, 24), c.Weights(24), mask)
		c.out(1, ms+"MultiHeadAttention", heads, c.x(2, 5, 8), c.x(2, 5, 8), c.x(2, 5, 8), nil, mask)
	},
	"causal attention to other keys": func(c *testCase) {
		c.out(1, ms+"MultiHeadAttention", graph.Of("num_heads", 2, "unidirectional", 1), c.x(2, 3, 8), c.x(2, 5, 8), c.x(2, 5, 8))
	},
	"partial rotary": func(c *testCase) {
		for interleaved := range 2 {
			attrs := graph.Of("interleaved", interleaved, "num_heads", 2, "rotary_embedding_dim", 4)
			c.out(1, ms+"RotaryEmbedding", attrs, c.x(2, 3, 16), c.given(c.integers(tensor.Int64, 0, 8, 2, 3)), c.Weights(9, 4), c.Weights(9, 4))
		}
	},
	"grouped attention's options": func(c *testCase) {
		heads, cos, sin := graph.Of("num_heads", 4, "kv_num_heads", 2), c.Weights(9, 8), c.Weights(9, 8)
		prompt := []any{c.x(2, 4, 128), nil, nil, nil, nil, c.given(int32s(3, 3)), c.given(int32s(4))}
		leftPadded := c.given(tensor.Of[int64](tensor.Shape{2, 4}, 1, 1, 0, 1, 0, 1, 2, 3))
		c.out(3, groupQuery, slices.Concat([]any{heads.With("do_rotary", 1)}, prompt, []any{cos, sin, leftPadded})...)
		c.out(3, groupQuery, slices.Concat([]any{heads.With("smooth_softmax", 1)}, prompt)...)
		for kind := 1; kind <= 2; kind++ {
			attrs := heads.With("qk_output", kind).With("softcap", float32(2))
			c.out(4, groupQuery, slices.Concat([]any{attrs}, prompt, []any{nil, nil, nil, c.x(2, 1, 4, 4), c.Weights(4)})...)
		}
		c.out(3, groupQuery, heads.With("do_rotary", 1), c.x(2, 1, 128), nil, nil, c.x(2, 2, 4, 16), c.x(2, 2, 4, 16),
			c.given(int32s(4, 4)), c.given(int32s(5)), cos, sin, c.given(tensor.Of[int64](tensor.Shape{2, 1}, 2, 7)))
	},
}

// The ONNX Runtime of .ci/run is older than these options, so each is compared with another way to say the same.
// The first output must equal the second, the third the fourth, and so on.
func TestNewerOptionsOfGroupedAttention(t *testing.T) {
	heads := graph.Of("num_heads", 2, "kv_num_heads", 2)
	lengths := func(c *testCase, keys int32) (value, value) { return c.given(int32s(keys - 1)), c.given(int32s(keys)) }
	steps := func(c *testCase, x value, from, to int) value {
		return c.Do("Slice", x, []int{from}, []int{to}, []int{1})
	}
	causal := func(c *testCase, attrs graph.Attrs, x value, keys int32) value {
		last, total := lengths(c, keys)
		return c.Do(groupQuery, attrs, x, nil, nil, nil, nil, last, total)
	}
	for name, build := range map[string]func(c *testCase){
		"sliding_window_cache": func(c *testCase) {
			x, windowed := c.x(1, 16, 48), heads.With("local_window_size", 3)
			whole := causal(c, windowed, x, 16)
			for _, capacity := range []int{3, 5} {
				undefined := c.given(tensor.Of(tensor.Shape{1, 2, capacity, 8}, slices.Repeat([]float32{float32(math.NaN())}, 16*capacity)...))
				k, v, from := undefined, undefined, 0
				for _, to := range []int{2, 3, 4, 11, 12, 13, 14, 16} {
					last, total := lengths(c, int32(to))
					n := c.Do(groupQuery, windowed.With("sliding_window_cache", 1), steps(c, x, from, to), nil, nil, k, v, last, total).Producer
					k, v = new(graph.Value), new(graph.Value)
					n.Produce(n.Outputs[0], k, v)
					c.Outputs, from = append(c.Outputs, n.Outputs[0], steps(c, whole, from, to)), to
				}
			}
		},
		"causal": func(c *testCase) {
			q, k, v := c.x(1, 5, 16), c.x(1, 5, 16), c.x(1, 5, 16)
			c.out(1, groupQuery, heads.With("causal", 0), q, k, v, nil, nil, c.given(int32s(2)), c.given(int32s(5)))
			c.out(1, ms+"MultiHeadAttention", graph.Of("num_heads", 2), q, k, v, nil, c.given(int32s(3)))
		},
		"q_norm_weight": func(c *testCase) {
			q, k, v, qGain, kGain := c.x(1, 5, 16), c.x(1, 5, 16), c.x(1, 5, 16), c.Weights(8), c.Weights(8)
			normed := func(x, gain value, epsilon float32) value {
				return c.Do("Reshape", c.Do("SimplifiedLayerNormalization", graph.Of("epsilon", epsilon), c.Do("Reshape", x, []int{-1, 8}), gain), []int{1, 5, 16})
			}
			last, total := lengths(c, 5)
			c.out(1, groupQuery, heads.With("qk_norm_epsilon", float32(0.5)).With("k_norm_epsilon", float32(2)),
				q, k, v, nil, nil, last, total, nil, nil, nil, nil, nil, nil, nil, qGain, kGain)
			c.out(1, groupQuery, heads, normed(q, qGain, 0.5), normed(k, kGain, 2), v, nil, nil, last, total)
		},
		"query_seqlens": func(c *testCase) {
			x, k, v := c.x(1, 4, 48), c.x(1, 2, 9, 8), c.x(1, 2, 9, 8)
			last, total := lengths(c, 5)
			padded := c.Do(groupQuery, slices.Concat([]any{heads, x, nil, nil, k, v, last, c.given(int32s(9))}, make([]any, 9), []any{c.given(int32s(2))})...)
			c.Outputs = append(c.Outputs, steps(c, padded, 0, 2), c.Do(groupQuery, heads, steps(c, x, 0, 2), nil, nil, k, v, last, total))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCase()
			build(c)
			for pair := range slices.Chunk(c.run(t, ebb.GiB), 2) {
				c.compare(t, pair[:1], pair[1:])
			}
		})
	}
}

func TestWhatIsNotImplementedIsRefusedByName(t *testing.T) {
	heads := graph.Of("num_heads", 2)
	groups, bits := heads.With("kv_num_heads", 2), graph.Of("K", 8, "N", 8, "block_size", 16)
	for _, test := range []struct {
		name, op string
		attrs    graph.Attrs
		inputs   int
	}{
		{"scale", "RotaryEmbedding", graph.Of("scale", float32(2)), 4},
		{"is_packed_batching", "RotaryEmbedding", graph.Of("is_packed_batching", 1), 4},
		{"past_sequence_length", "Attention", heads, 7},
		{"past_sequence_length", "MultiHeadAttention", heads, 9},
		{"k_scale", "GroupQueryAttention", groups, 13},
		{"v_quant_type", "GroupQueryAttention", groups.With("v_quant_type", "PER_TENSOR"), 7},
		{"kv_cache_bit_width", "GroupQueryAttention", groups.With("kv_cache_bit_width", 8), 7},
		{"g_idx", "MatMulNBits", bits, 5},
		{"weight_prepacked", "MatMulNBits", bits.With("weight_prepacked", 1), 3},
		{"transB", "MatMulBnb4", bits.With("quant_type", 0).With("transB", 0), 3},
		{"activation_params", "FusedConv", graph.Of("activation", "Relu", "activation_params", []float32{1}), 2},
		{"Mish", "FusedConv", graph.Of("activation", "Mish"), 2},
		{"mask_index_type", "EmbedLayerNormalization", graph.Of("mask_index_type", 2), 7},
	} {
		c := newCase()
		c.out(1, ms+test.op, append([]any{test.attrs}, slices.Repeat([]any{c.x(1, 2, 8)}, test.inputs)...)...)
		if test.op == "GroupQueryAttention" {
			c.Nodes[0].Inputs[6] = graph.Const("", int32s(2))
		}
		_, err := graphtest.Reference(&c.Graph, c.inputs)
		ebbtest.Says(t, err, test.name)
	}
}

func TestRotaryTablesMustSuitTheRotatedSize(t *testing.T) {
	c := newCase()
	c.out(1, "RotaryEmbedding", graph.Of("rotary_embedding_dim", 4), c.x(1, 2, 3, 8), c.x(1, 3, 4), c.x(1, 3, 4))
	_, err := graphtest.Reference(&c.Graph, c.inputs)
	ebbtest.Says(t, err, "rotary_embedding_dim")
}

func TestAQuantizedTableIsReadByRow(t *testing.T) {
	const rows, scaleBytes = 1 << 17, 8
	c := newCase()
	c.out(1, ms+"GatherBlockQuantized", graph.Of("block_size", 16),
		c.bytes(tensor.Uint8, rows, 16), c.given(tensor.Ints(7, rows-1, 0)), c.scales(rows, scaleBytes/4))
	c.compare(t, c.run(t, rows*scaleBytes/2), ebbtest.Must(graphtest.Reference(&c.Graph, c.inputs)))
}
