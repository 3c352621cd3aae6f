package ebb

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
)

// Window says how a convolution or a pooling moves over its one to three spatial axes.
// Each list has a number for every axis, or one for all. The zero value is a step of 1, with no padding.
type Window struct {
	Stride, Dilation []int
	// Padding may also list what goes before each axis, and then what goes after each.
	Padding []int
	// Groups splits a convolution's channels into that many separate ones.
	Groups int
}

func eachAxis(list []int, axes int) []int {
	if len(list) == 1 {
		return slices.Repeat(list, max(axes, 0))
	}
	return list
}

func (w Window) attrs(x *Tensor) graph.Attrs {
	axes := len(x.Shape()) - 2
	pads := eachAxis(w.Padding, axes)
	if len(pads) == axes {
		pads = slices.Repeat(pads, 2)
	}
	return graph.Of("strides", eachAxis(w.Stride, axes), "dilations", eachAxis(w.Dilation, axes), "pads", pads, "group", cmp.Or(w.Groups, 1))
}

// Conv convolves x of shape [batch, channels, space…] with filters of shape
// [outputs, channels/groups, kernel…], and adds a bias of shape [outputs] unless it is nil.
func (s *Scope) Conv(x, filters, bias *Tensor, w Window) *Tensor {
	op := exec.Op{Name: "Conv", Attrs: w.attrs(x)}
	if bias == nil {
		return s.apply("Conv", op, x, filters)
	}
	return s.apply("Conv", op, x, filters, bias)
}

func (s *Scope) pool(name string, x *Tensor, size []int, w Window) *Tensor {
	return s.apply(name, exec.Op{Name: name, Attrs: w.attrs(x).With("kernel_shape", eachAxis(size, len(x.Shape())-2))}, x)
}

// MaxPool returns the largest element of each window of a size, in x of shape [batch, channels, space…].
func (s *Scope) MaxPool(x *Tensor, size []int, w Window) *Tensor {
	return s.pool("MaxPool", x, size, w)
}

// AveragePool is like MaxPool, for the mean. Padding does not count towards it.
func (s *Scope) AveragePool(x *Tensor, size []int, w Window) *Tensor {
	return s.pool("AveragePool", x, size, w)
}
