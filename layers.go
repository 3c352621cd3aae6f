package ebb

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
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
	conv := exec.Op{Name: "Conv", Attrs: w.attrs(x)}
	if bias == nil {
		return s.apply("Conv", conv, x, filters)
	}
	return s.apply("Conv", conv, x, filters, bias)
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

// LayerNorm gives the last axis of x a mean of 0 and a variance of 1, with 1e-5 added to that, and then a gain and an offset.
func (s *Scope) LayerNorm(x, gain, offset *Tensor) *Tensor {
	return s.apply("LayerNorm", exec.Op{Name: "LayerNormalization"}, x, gain, offset)
}

// BatchNorm is like LayerNorm for each channel, which is axis 1, with a running mean and
// variance. In training it uses the batch's own, and moves the running ones a tenth of the way to those.
func (s *Scope) BatchNorm(x, gain, offset, mean, variance *Tensor, training bool) *Tensor {
	norm := exec.Op{Name: "BatchNormalization"}
	if !training {
		return s.apply("BatchNorm", norm, x, gain, offset, mean, variance)
	}
	norm.Attrs, norm.Extra = graph.Of("training_mode", 1, "unbiased", 1), 2
	results := s.applyAll("BatchNorm", norm, x, gain, offset, mean, variance)
	for i, running := range []*Tensor{mean, variance} {
		if results[0].DType() == Float32 { // or it was refused
			if err := s.CopyTo(running, results[1+i].Move()); err != nil {
				return s.refuse("BatchNorm", err)
			}
		}
	}
	return results[0]
}

// LSTM runs over x of shape [batch, steps, inputs], and returns each step's result and the
// last state and cell. Those are [batch, size], and start as given, or at zero if both are nil.
//
// The weights are [4*size, inputs] and [4*size, size], for the input, output, forget and
// cell gates. The bias is [8*size], for one weight and then the other, as in ONNX.
func (s *Scope) LSTM(x, weights, recurrence, bias, state, cell *Tensor) (y, lastState, lastCell *Tensor) {
	var initial []*Tensor
	if state != nil || cell != nil {
		initial = []*Tensor{state, cell}
	}
	results := s.recur(exec.Op{Name: "LSTM", Extra: 2}, x, []*Tensor{weights, recurrence, bias}, initial)
	return results[0], results[1], results[2]
}

// GRU is like LSTM with no cell, and with update, reset and candidate gates. It resets
// after the recurrent product, as PyTorch does.
func (s *Scope) GRU(x, weights, recurrence, bias, state *Tensor) (y, lastState *Tensor) {
	var initial []*Tensor
	if state != nil {
		initial = []*Tensor{state}
	}
	results := s.recur(exec.Op{Name: "GRU", Extra: 1, Attrs: graph.Of("linear_before_reset", 1)}, x, []*Tensor{weights, recurrence, bias}, initial)
	return results[0], results[1]
}

// recur gives a recurrent operator its usual form, with time first and an axis for the direction.
func (s *Scope) recur(cell exec.Op, x *Tensor, weights, initial []*Tensor) []*Tensor {
	along := func(name string, x *Tensor, axis int) *Tensor {
		return s.apply(cell.Name, exec.Op{Name: name, Lists: [][]int{{axis}}}, x)
	}
	operands := []*Tensor{s.Transpose(x, 1, 0, 2).Move()}
	for _, t := range append(weights, initial...) {
		operands = append(operands, along("Unsqueeze", t, 0).Move())
	}
	if shape := weights[1].Shape(); len(shape) == 2 {
		cell.Attrs = cell.Attrs.With("hidden_size", shape[1])
	}
	if initial != nil {
		cell.Gap = op.LSTMLengths
	}
	results := s.applyAll(cell.Name, cell, operands...)
	results[0] = s.Transpose(along("Squeeze", results[0].Move(), 1).Move(), 1, 0, 2)
	for i, state := range results[1:] {
		results[1+i] = along("Squeeze", state.Move(), 0)
	}
	return results
}

// Dropout zeroes a random ratio of x's elements, and scales the rest to keep the mean. Which
// ones follows from the runtime's seed and from how many such calls came before.
func (s *Scope) Dropout(x *Tensor, ratio float64) *Tensor {
	if !(ratio >= 0 && ratio < 1) {
		return s.refuse("Dropout", fmt.Errorf("the ratio %v is not from 0 to below 1", ratio), x)
	}
	key := outer(s.core().RandomKey())
	defer key.Release()
	return s.apply("Dropout", exec.Op{Name: "Drop", Attrs: graph.Of("ratio", float32(ratio))}, x, key)
}
