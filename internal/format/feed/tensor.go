// Package feed reads a model's inputs from NumPy files and pictures, and saves its outputs.
//
// Elements go straight between a file and the runtime's tensors, so that no copy sits outside
// the budget. Formats lie below package ebb and cannot import it, so they reach those tensors
// through [Tensor] and [Allocator].
package feed

import (
	"cmp"
	"errors"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Tensor is the part of *ebb.Tensor that formats use.
type Tensor interface {
	DType() tensor.DType
	Shape() []int
	Err() error
	ViewBytes(use func(data []byte) error) error
	Release()
}

// Scope is the part of *ebb.Scope that formats use.
type Scope[T Tensor] interface {
	Make(t tensor.DType, shape []int, fill func(data []byte) error) T
	Map(keys, values T) T
}

// Port has the fields of ebb.Port, which describes an input or an output of a model.
type Port = struct {
	Name     string
	Type     tensor.DType
	Shape    []int
	Optional bool
}

// Ports converts a list of ebb.Port.
func Ports[P ~Port](declared []P) []Port {
	ports := make([]Port, len(declared))
	for i, p := range declared {
		ports[i] = Port(p)
	}
	return ports
}

// Allocator creates tensors in one scope.
type Allocator[T Tensor] struct {
	scope       Scope[T]
	fromStrings func(elements []string, shape []int) T
}

// NewAllocator returns the allocator of a scope. Call it as NewAllocator(scope, ebb.FromStrings).
func NewAllocator[T Tensor, S Scope[T]](scope S, fromStrings func(S, []string, ...int) T) Allocator[T] {
	return Allocator[T]{scope, func(elements []string, shape []int) T { return fromStrings(scope, elements, shape...) }}
}

// Make returns a tensor whose row-major bytes are written by fill.
func (a Allocator[T]) Make(t tensor.DType, shape []int, fill func(data []byte) error) (T, error) {
	made := a.scope.Make(t, shape, fill)
	return made, Cause(made)
}

// FromStrings returns a tensor of strings.
func (a Allocator[T]) FromStrings(elements []string, shape []int) (T, error) {
	made := a.fromStrings(elements, shape)
	return made, Cause(made)
}

// FromArray reads an array into a new tensor, and converts its elements to type t on the way.
func (a Allocator[T]) FromArray(array *npy.Array, t tensor.DType) (T, error) {
	if t != tensor.String {
		return a.Make(t, array.Shape, func(data []byte) error { return array.Read(data, t) })
	}
	texts, err := array.Strings()
	if err != nil {
		var none T
		return none, err
	}
	return a.FromStrings(texts, array.Shape)
}

// Cause returns a tensor's error without the name of the call that created the tensor.
// That call is ebb's own, so it would tell the user nothing.
func Cause(t Tensor) error {
	err := t.Err()
	return cmp.Or(errors.Unwrap(err), err)
}

// View calls use with a tensor's memory, which is valid only during the call.
func View(t Tensor, use func(*tensor.Dense) error) error {
	return t.ViewBytes(func(data []byte) error { return use(&tensor.Dense{Type: t.DType(), Shape: t.Shape(), Data: data}) })
}
