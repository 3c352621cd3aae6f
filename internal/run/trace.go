package run

import (
	"errors"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// ErrPlaceholder is what a tensor inside a traced function carries in place of elements.
var ErrPlaceholder = errors.New("a tensor inside a traced function has no elements, and serves only that function's scope")

// Tracer records the calls of a scope, which then runs none of its operators.
type Tracer interface {
	// Apply records a graph of one operator, and returns placeholders for its results.
	Apply(method string, op *graph.Graph, tensors []*Tensor) []*Tensor
	// Assign records a write of src over dst.
	Assign(dst, src *Tensor) error
	// RandomKey returns a placeholder for the key that each call of the program will draw.
	RandomKey() *Tensor
}

// SetTracer gives the scope's calls to a tracer from now on, or runs them again if that is nil.
func (s *Scope) SetTracer(t Tracer) { s.state.tracer = t }

// Tracer returns what SetTracer set.
func (s *Scope) Tracer() Tracer { return s.state.tracer }

// Placeholder returns a tensor that has only a type and a shape.
func (s *Scope) Placeholder(t tensor.DType, shape tensor.Shape) *Tensor {
	x := s.failed(ErrPlaceholder)
	x.handle.dtype, x.handle.layout = t, tensor.RowMajor(shape)
	return x
}

// RandomKey draws the input from which one call's random numbers follow.
func (s *Scope) RandomKey() *Tensor {
	if t := s.state.tracer; t != nil {
		return t.RandomKey()
	}
	return s.Key(s.state.rt.randomKey(s.state.rt.RandomState.Add(1)))
}

// Key returns a random key of a given value.
func (s *Scope) Key(value uint64) *Tensor {
	return s.Borrow("Borrow", tensor.Int64, []int{1}, tensor.Raw([]uint64{value}))
}
