package ebb

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
)

var zeroIsZero = graph.Of("allowzero", 1)

// Reshape returns the same elements under another shape, in which one size may be -1 for
// whatever is left. It is a view, unless their order in memory needs a copy.
func (s *Scope) Reshape(x *Tensor, shape ...int) *Tensor {
	return s.apply("Reshape", exec.Op{Name: "Reshape", Attrs: zeroIsZero, Lists: [][]int{shape}}, x)
}

// Transpose returns a view with x's axes in the given order, or reversed if none is given.
func (s *Scope) Transpose(x *Tensor, order ...int) *Tensor {
	op := exec.Op{Name: "Transpose"}
	if len(order) > 0 {
		op.Attrs = graph.Of("perm", order)
	}
	return s.apply("Transpose", op, x)
}

// Broadcast returns a view that repeats x to a shape.
func (s *Scope) Broadcast(x *Tensor, shape ...int) *Tensor {
	return outer(s.core().Broadcast(x.core(), shape))
}

// Slice returns a view of positions [from, to) along an axis. Negative ones count from the
// end, and those past it are cut to it.
func (s *Scope) Slice(x *Tensor, axis, from, to int) *Tensor {
	return s.apply("Slice", exec.Op{Name: "Slice", Lists: [][]int{{from}, {to}, {axis}}}, x)
}

// Index returns a view of one position along an axis, which it drops. A negative one counts from the end.
func (s *Scope) Index(x *Tensor, axis, at int) *Tensor {
	if shape := x.Shape(); axis >= -len(shape) && axis < len(shape) {
		size := shape[(axis+len(shape))%len(shape)]
		if at < -size || at >= size {
			return s.refuse("Index", fmt.Errorf("index %d is out of range for an axis of %d", at, size), x)
		}
		at = (at + size) % size
	}
	one := s.apply("Index", exec.Op{Name: "Slice", Lists: [][]int{{at}, {at + 1}, {axis}}}, x)
	return s.apply("Index", exec.Op{Name: "Squeeze", Lists: [][]int{{axis}}}, one.Move())
}

// Gather returns the positions along an axis that Int32 or Int64 indices name. Their shape takes the axis's place.
func (s *Scope) Gather(x *Tensor, axis int, indices *Tensor) *Tensor {
	return s.apply("Gather", exec.Op{Name: "Gather", Attrs: along(axis)}, x, indices)
}

// Pad adds that many zeros before and after x along an axis. A negative number removes elements.
// [Scope.Apply] has ONNX's Pad, with its other values and modes.
func (s *Scope) Pad(x *Tensor, axis, before, after int) *Tensor {
	const valueInput = 2
	return s.apply("Pad", exec.Op{Name: "Pad", Lists: [][]int{{before, after}, {axis}}, Gap: valueInput}, x)
}

// Concat joins tensors along an axis.
func (s *Scope) Concat(axis int, parts ...*Tensor) *Tensor {
	if len(parts) == 0 {
		return s.refuse("Concat", errors.New("there is nothing to join"))
	}
	return s.apply("Concat", exec.Op{Name: "Concat", Attrs: along(axis)}, parts...)
}
