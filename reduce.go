package ebb

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
)

var dropAxes = graph.Of("keepdims", 0)

func along(axis int) graph.Attrs { return graph.Attrs{{Name: "axis", Value: axis}} }

func (s *Scope) reduce(method, op string, x *Tensor, axes []int) *Tensor {
	return s.apply(method, exec.Op{Name: op, Attrs: dropAxes, Lists: [][]int{axes}}, x)
}

// Sum adds x up over some axes, or all if none is given, and drops them. As everywhere,
// a negative axis counts from the end.
func (s *Scope) Sum(x *Tensor, axes ...int) *Tensor { return s.reduce("Sum", "ReduceSum", x, axes) }

// Mean is like Sum, for the mean.
func (s *Scope) Mean(x *Tensor, axes ...int) *Tensor { return s.reduce("Mean", "ReduceMean", x, axes) }

// Max is like Sum, for the largest element.
func (s *Scope) Max(x *Tensor, axes ...int) *Tensor { return s.reduce("Max", "ReduceMax", x, axes) }

// Min is like Sum, for the smallest element.
func (s *Scope) Min(x *Tensor, axes ...int) *Tensor { return s.reduce("Min", "ReduceMin", x, axes) }

// ArgMax returns the Int64 index of the first largest element along an axis, which it drops.
func (s *Scope) ArgMax(x *Tensor, axis int) *Tensor {
	return s.apply("ArgMax", exec.Op{Name: "ArgMax", Attrs: dropAxes.With("axis", axis)}, x)
}

// Softmax returns exp(x), scaled to add up to 1 along an axis.
func (s *Scope) Softmax(x *Tensor, axis int) *Tensor {
	return s.apply("Softmax", exec.Op{Name: "Softmax", Attrs: along(axis)}, x)
}
