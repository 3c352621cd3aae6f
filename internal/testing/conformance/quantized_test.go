package conformance

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	peerCases["quantized depthwise convolutions"] = func(c *testCase) {
		for i, test := range []struct {
			image, kernel []int
			attrs         graph.Attrs
		}{
			{[]int{2, 24, 19, 21}, []int{3, 3}, graph.Of("pads", []int{1, 1, 1, 1})},
			{[]int{1, 130, 9, 70}, []int{3, 3}, graph.Of("pads", []int{0, 0, 1, 1}, "strides", []int{2, 2})},
			{[]int{1, 5, 11, 12}, []int{5, 5}, graph.Of("pads", []int{2, 2, 2, 2}, "strides", []int{1, 2})},
			{[]int{1, 17, 12, 9}, []int{3, 2}, graph.Of("pads", []int{7, 1, 0, 6}, "dilations", []int{3, 2}, "strides", []int{1, 3})},
			{[]int{2, 33, 50}, []int{7}, graph.Of("pads", []int{6, 0})},
		} {
			channels, t := test.image[1], []tensor.DType{tensor.Int8, tensor.Uint8}[i%2]
			attrs, shape := test.attrs.With("group", channels), append([]int{channels, 1}, test.kernel...)
			x := c.rounded(c.x(test.image...), t)
			conv := func() value { return c.Do("Conv", attrs, x, c.weights(t, 0, shape...), c.Weights(channels)) }
			c.Outputs = append(c.Outputs, conv(), c.rounded(c.Do("Clip", conv(), -0.5, 1.0), t), c.rounded(c.Do("HardSwish", conv()), t), c.Do("Add", conv(), conv()))
		}
	}
	// Every step of these is exact or rounds once, so no result may be off by a step.
	peerCases["integer biases and sums"] = func(c *testCase) {
		c.tolerance = 0
		zero := func() *tensor.Dense { return c.integers(tensor.Uint8, 100, 140) }
		for _, shape := range [][]int{{20, 1, 3, 3}, {20, 2, 3, 3}, {150, 3, 3, 3}, {150, 24, 1, 1}} {
			attrs, channels := graph.Of("strides", []int{2, 1}, "pads", []int{1, 1, 1, 1}), shape[1]
			for range 2 {
				x, bias := c.given(c.bytes(tensor.Uint8, 2, channels, 9, 11)), c.integers(tensor.Int32, -9000, 9000, shape[0])
				scale := c.scales(shape[0])
				c.out(1, "QLinearConv", attrs, x, 1.0/32, zero(), c.bytes(tensor.Int8, shape...), scale, c.integers(tensor.Int8, 0, 0, shape[0]), 1.0/64, zero(), bias)
				if shape[1] == 1 {
					attrs, channels = attrs.With("group", shape[0]), shape[0]
				}
			}
		}
		term := func(scale float64) value {
			return c.Do("DequantizeLinear", c.given(c.bytes(tensor.Uint8, 3, 777)), scale, zero())
		}
		for _, zero := range []uint8{6, 7} { // ties go to even before the zero point is added
			c.out(1, "QuantizeLinear", c.Do("Relu", c.Do("Add", term(0.25), term(0.125))), 0.25, tensor.Scalar(zero))
		}
	}
	peerCases["few bits and 8-bit inputs"] = func(c *testCase) {
		c.tolerance = 0.02 // the decomposition does not round the input
		for _, bits := range []int{4, 8} {
			for i, rows := range []int{1, 2, 45} {
				block := 16 << i
				attrs, blocks := graph.Of("K", 208, "N", 150, "bits", bits, "block_size", block, "accuracy_level", 4), (208+block-1)/block
				x, w := c.x(rows, 208), c.bytes(tensor.Uint8, 150, blocks, block*bits/8)
				c.out(1, "Tanh", c.Do("Add", c.Do(ms+"MatMulNBits", attrs, c.Do("Mul", x, 0.1), w, c.scales(150, blocks)), c.x(rows, 150)))
				c.out(1, ms+"MatMulNBits", attrs, x, w, c.scales(150, blocks), c.bytes(tensor.Uint8, 150, (blocks*bits+7)/8), nil, c.Weights(150))
			}
		}
	}
	peerCases["pooling of bytes"] = func(c *testCase) {
		attrs := graph.Of("kernel_shape", []int{3, 3}, "strides", []int{2, 2}, "pads", []int{1, 1, 1, 1})
		for _, t := range []tensor.DType{tensor.Int8, tensor.Uint8} {
			x := c.rounded(c.x(2, 68, 9, 12), t)
			c.Outputs = append(c.Outputs, c.rounded(c.Do("MaxPool", attrs, x), t), c.rounded(c.Do("MaxPool", attrs.With("ceil_mode", 1).With("dilations", []int{2, 1}), x), t))
		}
		c.out(1, "MaxPool", attrs, c.given(c.bytes(tensor.Uint8, 1, 8, 5, 1)))
		c.out(1, "MaxPool", graph.Of("kernel_shape", []int{4}, "pads", []int{3, 1}), c.given(c.bytes(tensor.Uint8, 2, 4, 9)))
	}
}
