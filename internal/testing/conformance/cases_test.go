package conformance

import (
	"fmt"
	"math/rand/v2"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

type value = *graph.Value

// A testCase is a graph and the inputs to run it on.
type testCase struct {
	graphtest.Builder
	inputs    []*tensor.Dense
	tolerance float64
}

func newCase() *testCase {
	return &testCase{Builder: graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}, tolerance: 2e-5}
}

func build(name string) *testCase {
	c := newCase()
	peerCases[name](c)
	return c
}

func (c *testCase) given(d *tensor.Dense) value {
	v := c.Input(fmt.Sprint("x", len(c.inputs)))
	v.Type, c.inputs = d.Type, append(c.inputs, d)
	return v
}

func (c *testCase) x(shape ...int) value { return c.given(graphtest.Normal(c.Random, 1, shape...)) }

// integers returns random integers from low to high, both included.
func (c *testCase) integers(t tensor.DType, low, high int, shape ...int) *tensor.Dense {
	numbers := make([]int64, tensor.Shape(shape).Len())
	for i := range numbers {
		numbers[i] = int64(low + c.Random.IntN(high-low+1))
	}
	return tensor.Of(append(tensor.Shape{}, shape...), numbers...).To(t)
}

// bytes returns random quantized values. Those of int8 stay within 7 bits, since ONNX Runtime's
// sums would otherwise saturate on AVX2.
func (c *testCase) bytes(t tensor.DType, shape ...int) *tensor.Dense {
	low, high := tensor.Limits(t)
	if t == tensor.Int8 {
		low, high = -64, 63
	}
	return c.integers(t, int(low), int(high), shape...)
}

func (c *testCase) scales(shape ...int) *tensor.Dense {
	d := c.integers(tensor.Float32, 2, 9, shape...)
	for i := range d.Shape.Len() {
		tensor.As[float32](d.Data)[i] /= 2048
	}
	return d
}

// out adds a node, and makes its results outputs of the graph.
func (c *testCase) out(results int, name string, operands ...any) {
	n := c.Do(name, operands...).Producer
	for len(n.Outputs) < results {
		n.Produce(append(n.Outputs, new(graph.Value))...)
	}
	c.Outputs = append(c.Outputs, n.Outputs...)
}

// rounded quantizes a value and dequantizes it again. It also widens the tolerance, since summing
// in another order may move a result by one quantization step.
func (c *testCase) rounded(x value, t tensor.DType) value {
	zero := c.integers(t, 100, 120)
	c.tolerance = 0.02
	if t == tensor.Int8 {
		zero = c.integers(t, -9, 9)
	}
	return c.Do("DequantizeLinear", c.Do("QuantizeLinear", x, 0.03, zero), 0.03, zero)
}

func (c *testCase) weights(t tensor.DType, axis int, shape ...int) value {
	return c.Do("DequantizeLinear", graph.Of("axis", axis), c.bytes(t, shape...), c.scales(shape[axis]), c.bytes(t, shape[axis]))
}

const ms = "com.microsoft."

func int32s(values ...int32) *tensor.Dense { return tensor.Vector(values...) }

var peerCases = map[string]func(c *testCase){
	"gelus": func(c *testCase) {
		x := c.x(3, 20)
		c.out(1, ms+"Gelu", x)
		c.out(1, ms+"BiasGelu", x, c.Weights(20))
		c.out(1, ms+"FastGelu", x, c.Weights(20))
		c.out(1, ms+"QuickGelu", x)
	},
	"norms": func(c *testCase) {
		x, skip := c.x(2, 3, 8), c.x(2, 3, 8)
		c.out(1, ms+"SkipLayerNormalization", x, skip, c.Weights(8), c.Weights(8), c.Weights(8))
		c.out(1, ms+"SkipSimplifiedLayerNormalization", graph.Of("epsilon", float32(0.1)), x, skip, c.Weights(8), c.Weights(8))
		c.out(1, "SimplifiedLayerNormalization", x, c.Weights(8))
		c.out(3, ms+"EmbedLayerNormalization", c.given(c.integers(tensor.Int32, 0, 9, 2, 3)), c.given(c.integers(tensor.Int32, 0, 1, 2, 3)),
			c.Weights(10, 8), c.Weights(5, 8), c.Weights(2, 8), c.Weights(8), c.Weights(8), c.given(tensor.Of[int32](tensor.Shape{2, 3}, 1, 1, 0, 1, 1, 1)))
	},
	"fused products": func(c *testCase) {
		c.out(1, ms+"FusedMatMul", graph.Of("alpha", float32(0.5), "transA", 1, "transB", 1), c.x(2, 4, 3), c.x(2, 5, 4))
		c.out(1, ms+"FusedMatMul", graph.Of("transBatchA", 1, "transBatchB", 1), c.x(3, 2, 4), c.x(4, 2, 5))
	},
	"packed attention": func(c *testCase) {
		heads, x, w, bias := graph.Of("num_heads", 2), c.x(2, 5, 8), c.Weights(8, 24), c.Weights(24)
		for _, mask := range []*tensor.Dense{int32s(5, 3), int32s(5, 4, 1, 2), tensor.Of[int32](tensor.Shape{2, 5}, 1, 1, 0, 1, 0, 0, 1, 1, 1, 1)} {
			c.out(1, ms+"Attention", heads, x, w, bias, c.given(mask), nil, c.x(1, 2, 5, 5))
		}
		c.out(2, ms+"Attention", heads.With("unidirectional", 1), x, w, bias, nil, c.x(2, 2, 2, 3, 4))
		c.out(1, ms+"Attention", heads.With("qkv_hidden_sizes", []int{6, 6, 12}).With("scale", float32(0.3)), x, w, bias)
	},
	"multi-head attention": func(c *testCase) {
		heads := graph.Of("num_heads", 2)
		c.out(1, ms+"MultiHeadAttention", heads, c.x(2, 3, 8), c.x(2, 4, 8), c.x(2, 4, 6), c.Weights(22), c.given(int32s(4, 2)), c.x(2, 1, 3, 4))
		c.out(3, ms+"MultiHeadAttention", heads.With("unidirectional", 1), c.x(2, 3, 8), c.x(2, 3, 8), c.x(2, 3, 8), nil, nil, nil, c.x(2, 2, 5, 4), c.x(2, 2, 5, 4))
		c.out(1, ms+"MultiHeadAttention", heads, c.x(2, 3, 8), c.x(2, 2, 4, 4), c.x(2, 2, 4, 4))
	},
	"grouped attention": func(c *testCase) {
		heads, cos, sin := graph.Of("num_heads", 4, "kv_num_heads", 2), c.Weights(9, 8), c.Weights(9, 8)
		const name = ms + "GroupQueryAttention"
		c.out(3, name, heads.With("do_rotary", 1), c.x(2, 5, 128), nil, nil, nil, nil, c.given(int32s(4, 4)), c.given(int32s(5)), cos, sin)
		c.out(3, name, heads.With("do_rotary", 1).With("rotary_interleaved", 1).With("softcap", float32(2)),
			c.x(1, 2, 64), c.x(1, 2, 32), c.x(1, 2, 32), c.x(1, 2, 4, 16), c.x(1, 2, 4, 16), c.given(int32s(5)), c.given(int32s(6)), cos, sin)
		c.out(3, name, heads.With("local_window_size", 3),
			c.x(2, 1, 64), c.x(2, 1, 32), c.x(2, 1, 32), c.x(2, 2, 8, 16), c.x(2, 2, 8, 16), c.given(int32s(6, 3)), c.given(int32s(7)))
		c.Outputs = c.Outputs[:7] // what lies beyond the last key is not defined
	},
	"rotary": func(c *testCase) {
		cos, sin := c.Weights(9, 2), c.Weights(9, 2)
		c.out(1, ms+"RotaryEmbedding", c.x(2, 3, 8), c.given(tensor.Ints(4)), cos, sin)
		c.out(1, ms+"RotaryEmbedding", graph.Of("interleaved", 1, "num_heads", 2, "rotary_embedding_dim", 4), c.x(2, 2, 3, 6), c.given(c.integers(tensor.Int64, 0, 8, 2, 3)), cos, sin)
	},
	"few bits": func(c *testCase) {
		for _, bits := range []int{4, 8} {
			for _, rows := range []int{1, 40} {
				attrs := graph.Of("K", 208, "N", 70, "bits", bits, "block_size", 32)
				x, w := c.x(rows, 208), c.bytes(tensor.Uint8, 70, 7, 4*bits)
				c.out(1, ms+"MatMulNBits", attrs, x, w, c.scales(490))
				c.out(1, ms+"MatMulNBits", attrs, x, w, c.scales(70, 7), c.bytes(tensor.Uint8, 70, (7*bits+7)/8), nil, c.Weights(70))
			}
		}
	},
	"narrow weights": func(c *testCase) {
		x := c.x(2, 9, 130)
		for _, t := range []tensor.DType{tensor.Int8, tensor.Uint8, tensor.Int4, tensor.Uint4} {
			c.out(1, "MatMul", x, c.weights(t, 1, 130, 70))
			c.out(1, "MatMul", x, c.weights(t, 0, 130, 70))
			c.out(1, "MatMul", x, c.Do("DequantizeLinear", graph.Of("axis", 0, "block_size", 32), c.bytes(t, 130, 70), c.scales(5, 70), c.bytes(t, 5, 70)))
			c.out(1, "Gemm", graph.Of("transB", 1), c.x(1, 131), c.Do("DequantizeLinear", c.bytes(t, 33, 131), 0.01))
		}
		for _, t := range []tensor.DType{tensor.Float16, tensor.BFloat16} {
			widened := func(shape ...int) value { return c.Do("Cast", graph.Of("to", 1), c.Weights(shape...).Const.To(t)) }
			c.out(1, "MatMul", x, widened(130, 70))
			c.out(1, "Gemm", graph.Of("transB", 1), c.x(3, 1100), widened(20, 1100), widened(20))
			c.out(1, "Conv", c.x(1, 8, 5, 5), widened(8, 8, 3, 3))
		}
	},
	"halves": func(c *testCase) {
		c.tolerance = 2e-3
		half := func(shape ...int) *tensor.Dense { return c.Weights(shape...).Const.To(tensor.Float16) }
		y := c.Do("Reshape", c.Do("Add", c.Do("MatMul", c.given(half(6, 40)), half(40, 30)), half(30)), []int{6, 3, 10})
		c.out(1, "Softmax", c.Do("Transpose", y))
	},
	"integer products": func(c *testCase) {
		c.tolerance = 0
		for _, t := range []tensor.DType{tensor.Uint8, tensor.Int8} {
			x := c.given(c.bytes(tensor.Uint8, 2, 31, 67))
			c.out(1, "MatMulInteger", x, c.bytes(t, 67, 70))
			c.out(1, "MatMulInteger", x, c.bytes(t, 67, 70), c.bytes(tensor.Uint8), c.bytes(t, 70))
			c.out(1, "MatMulInteger", c.given(c.bytes(t, 5, 8)), c.given(c.bytes(t, 8, 3)), c.bytes(t), c.bytes(t))
			c.out(1, "MatMulInteger", x, c.given(c.bytes(t, 2, 67, 3)), c.bytes(tensor.Uint8))
		}
		u := tensor.Uint8
		for _, groups := range []int{1, 2, 4, 8} {
			window := graph.Of("group", groups, "pads", []int{1, 2, 0, 1}, "strides", []int{2, 1})
			c.out(1, "ConvInteger", window, c.given(c.bytes(u, 2, 8, 9, 11)), c.bytes(u, 24, 8/groups, 3, 3), c.bytes(u), c.bytes(u))
		}
	},
	"dynamic quantization": func(c *testCase) {
		x, w := c.x(50, 96), c.bytes(tensor.Int8, 96, 80)
		c.out(3, "DynamicQuantizeLinear", x)
		sums := c.Do("Cast", graph.Of("to", 1), c.Do("MatMulInteger", c.Outputs[0], w, c.Outputs[2], c.bytes(tensor.Int8)))
		c.out(1, "Gelu", c.Do("Add", c.Do("Add", c.Do("Mul", sums, c.Do("Mul", c.Outputs[1], c.scales(80))), c.Weights(80)), c.x(50, 80)))
		c.out(1, ms+"DynamicQuantizeMatMul", x, w, c.scales(80), nil, c.Weights(80))
	},
	"quantized layers": func(c *testCase) {
		for _, t := range []tensor.DType{tensor.Uint8, tensor.Int8} {
			same := graph.Of("pads", []int{1, 1, 1, 1})
			x := c.rounded(c.Do("Conv", same, c.rounded(c.x(1, 3, 40, 37), t), c.weights(tensor.Int8, 0, 40, 3, 3, 3), c.Weights(40)), t)
			y := c.rounded(c.Do("Conv", x, c.Do("DequantizeLinear", c.bytes(tensor.Int8, 40, 40, 1, 1), 0.002)), t)
			c.Outputs = append(c.Outputs, c.rounded(c.Do("Relu", c.Do("Add", x, y)), t))
			c.out(1, "Add", c.Do("Conv", same.With("group", 2), x, c.weights(tensor.Int8, 0, 40, 20, 3, 3)), y)
			c.out(1, "Gemm", graph.Of("transB", 1), c.rounded(c.x(3, 50), t), c.weights(tensor.Int8, 0, 20, 50), c.Weights(20))
		}
	},
	"rare ones": func(c *testCase) {
		x := c.x(2, 4, 9, 8)
		c.out(1, "MaxRoiPool", graph.Of("pooled_shape", []int{2, 3}, "spatial_scale", float32(0.5)), x, tensor.Of[float32](tensor.Shape{2, 5}, 1, 2, 3, 11, 14, 0, 0, 0, 30, 5))
		c.out(1, "GlobalLpPool", graph.Of("p", 3), x)
		c.out(1, "Einsum", graph.Of("equation", "...ij,jk,lkk->l...i"), x, c.x(8, 3), c.x(5, 3, 3))
		c.out(1, "Mish", c.Do("Mul", x, 30.0))
		c.out(1, "DFT", c.x(2, 35, 2))
		c.out(1, "Det", c.x(2, 5, 5))
		c.out(4, "Unique", graph.Of("sorted", 0, "axis", 1), c.given(c.integers(tensor.Int64, 0, 1, 2, 9)))
	},
}
