package ebb

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run/exec"
)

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
