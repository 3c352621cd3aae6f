package ebb

import (
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
)

// DType is the type of a tensor's elements. Its String is a name such as "float32", and
// its Size the bytes of one element.
type DType = tensor.DType

// The types that a tensor can have.
const (
	Bool     = tensor.Bool
	Int8     = tensor.Int8
	Int16    = tensor.Int16
	Int32    = tensor.Int32
	Int64    = tensor.Int64
	Uint8    = tensor.Uint8
	Uint16   = tensor.Uint16
	Uint32   = tensor.Uint32
	Uint64   = tensor.Uint64
	Float16  = tensor.Float16
	BFloat16 = tensor.BFloat16
	Float32  = tensor.Float32
	Float64  = tensor.Float64
)

// The types that only models compute with. An element of under 8 bits has a byte of its own.
const (
	Complex64      = tensor.Complex64
	Complex128     = tensor.Complex128
	Float8E4M3FN   = tensor.Float8E4M3FN
	Float8E4M3FNUZ = tensor.Float8E4M3FNUZ
	Float8E5M2     = tensor.Float8E5M2
	Float8E5M2FNUZ = tensor.Float8E5M2FNUZ
	Float8E8M0     = tensor.Float8E8M0
	Float4E2M1     = tensor.Float4E2M1
	Int4           = tensor.Int4
	Uint4          = tensor.Uint4
	Int2           = tensor.Int2
	Uint2          = tensor.Uint2
	// String is made by [FromStrings], and Sequence by [Scope.Sequence].
	String   = tensor.String
	Sequence = tensor.Sequence
	// Map and MapSequence are made by [Scope.Map], and read by [Scope.Entries].
	Map         = tensor.Map
	MapSequence = tensor.MapSequence
)

// Element is a Go type that a tensor can hold.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// Tensor is an array of elements in the runtime's memory, perhaps still to be computed, or
// else the error of the operation that should have made it. It lives until it is released
// or moved, or its scope closes. Any use after that is an error, never a fault.
type Tensor run.Tensor

func (t *Tensor) core() *run.Tensor { return (*run.Tensor)(t) }

// Shape returns the size of each axis, or nil if the operation that made t was refused.
// That of a Sequence is its length.
func (t *Tensor) Shape() []int { return t.core().Shape() }

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.core().DType() }

// String returns the like of "float32[2,3]".
func (t *Tensor) String() string { return t.core().String() }

// Err waits until t is computed, and returns the error that it carries, if any.
func (t *Tensor) Err() error { return t.core().Err() }

// Release frees t as soon as the operations that are queued on it have run. It never
// waits. Memory that views share is freed with the last of them. Releasing twice is harmless.
func (t *Tensor) Release() { t.core().Release() }

// Move says that the next operation to take t is its last use. That releases it, and may
// write its result over it. If the operation fails before it starts, t stays usable. Move returns t.
func (t *Tensor) Move() *Tensor { return outer(t.core().Move()) }

// Keep returns a tensor with the same memory that no scope owns. The caller must release it.
func (t *Tensor) Keep() *Tensor { return outer(t.core().Keep()) }

// RequireGrad makes operations on t, which must be Float32, record what [Scope.Grad] needs. It returns t.
//
// Such operations save some of their operands or results, which belong to their scope, and
// they finish before they return.
func (t *Tensor) RequireGrad() *Tensor { return outer(t.core().RequireGrad()) }

// These convert between this package's tensors and the runtime's, which are the same pointers.

func outer(t *run.Tensor) *Tensor { return (*Tensor)(t) }

func outerAll(tensors []*run.Tensor) []*Tensor { return convert(tensors, outer) }

func outerResults(tensors []*run.Tensor, err error) ([]*Tensor, error) { return outerAll(tensors), err }

func inner(tensors []*Tensor) []*run.Tensor { return convert(tensors, (*Tensor).core) }

func innerNamed(tensors map[string]*Tensor) map[string]*run.Tensor {
	named := make(map[string]*run.Tensor, len(tensors))
	for name, t := range tensors {
		named[name] = t.core()
	}
	return named
}

func convert[From, To any](list []From, f func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i, x := range list {
		converted[i] = f(x)
	}
	return converted
}
