package nn

import (
	"slices"

	"github.com/ebb/ebb"
)

// Linear returns a layer that maps the last axis from one size to another, with a bias.
func (n *Net) Linear(in, out int) Layer {
	name := n.next("linear")
	weight, bias := n.Parameter(name+"weight", Glorot, out, in), n.Parameter(name+"bias", Constant(0), out)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		return p.Add(p.MatMul(x, p.Transpose(weight).Move()).Move(), bias)
	}
}

// Conv returns a convolution over images of shape [batch, channels, height, width], with a square kernel and a bias.
func (n *Net) Conv(in, out, kernel int, w ebb.Window) Layer {
	name := n.next("conv")
	weight, bias := n.Parameter(name+"weight", He, out, in/max(w.Groups, 1), kernel, kernel), n.Parameter(name+"bias", Constant(0), out)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Conv(x, weight, bias, w) }
}

// Same returns a window with the given stride, padded so that a kernel of odd size is centred on the pixels at
// the edges too.
func Same(kernel, stride int) ebb.Window {
	return ebb.Window{Stride: []int{stride}, Padding: []int{kernel / 2}}
}

// BatchNorm returns a layer that normalises each channel over the batch, and keeps running statistics for inference.
func (n *Net) BatchNorm(channels int) Layer {
	name := n.next("batchnorm")
	gain, offset := n.Parameter(name+"weight", Constant(1), channels), n.Parameter(name+"bias", Constant(0), channels)
	mean, variance := n.tensor(name+"running_mean", Constant(0), channels), n.tensor(name+"running_var", Constant(1), channels)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		return p.BatchNorm(x, gain, offset, mean, variance, p.Training)
	}
}

// LayerNorm returns a layer that normalises the last axis, which must have the given size.
func (n *Net) LayerNorm(size int) Layer {
	name := n.next("layernorm")
	gain, offset := n.Parameter(name+"weight", Constant(1), size), n.Parameter(name+"bias", Constant(0), size)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.LayerNorm(x, gain, offset) }
}

// Embedding returns a layer that maps each integer from 0 to count-1 to a learned vector of the given size.
func (n *Net) Embedding(count, size int) Layer {
	table := n.Parameter(n.next("embedding")+"weight", Normal(1), count, size)
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Gather(table, 0, x) }
}

// MaxPool returns a layer that takes the maximum of each square window. The stride defaults to the window's size.
func MaxPool(size int, w ebb.Window) Layer {
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.MaxPool(x, []int{size}, withDefaultStride(size, w)) }
}

// AveragePool is like MaxPool, for the mean.
func AveragePool(size int, w ebb.Window) Layer {
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		return p.AveragePool(x, []int{size}, withDefaultStride(size, w))
	}
}

func withDefaultStride(size int, w ebb.Window) ebb.Window {
	if w.Stride == nil {
		w.Stride = []int{size}
	}
	return w
}

// Dropout returns a layer that zeroes a random ratio of its input, in training only.
func Dropout(ratio float64) Layer {
	return func(p Pass, x *ebb.Tensor) *ebb.Tensor {
		if !p.Training {
			return x
		}
		return p.Dropout(x, ratio)
	}
}

// GlobalAveragePool is the layer that reduces each channel of an image to its mean.
func GlobalAveragePool(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Mean(x, 2, 3) }

// Flatten is the layer that makes each example a vector.
func Flatten(p Pass, x *ebb.Tensor) *ebb.Tensor {
	size := 1
	for _, d := range slices.Delete(x.Shape(), 0, min(len(x.Shape()), 1)) {
		size *= d
	}
	return p.Reshape(x, -1, size)
}

// ReLU is the layer max(x, 0).
func ReLU(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Relu(x) }

// GELU is the layer of [ebb.Scope.Gelu].
func GELU(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Gelu(x) }

// Tanh is the layer of the hyperbolic tangent.
func Tanh(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Tanh(x) }

// Sigmoid is the layer 1 / (1 + exp(-x)).
func Sigmoid(p Pass, x *ebb.Tensor) *ebb.Tensor { return p.Sigmoid(x) }
