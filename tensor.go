package ebb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/tensor"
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
)

// Element is a Go type that a tensor can hold.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// Tensor is an array of elements in the runtime's memory, perhaps still to be computed, or
// else the error of the operation that should have made it. It lives until it is released
// or moved, or its scope closes. Any use after that is an error, never a fault.
type Tensor struct {
	scope  *Scope // reachable as long as any of its tensors is
	handle *handle
}

// A handle is a scope's claim on a view of some storage.
type handle struct {
	storage      *storage // nil if err is set
	err          error
	layout       tensor.Layout
	offset, size int // in bytes
	state        atomic.Int32
	dtype        DType

	owner          *scope
	previous, next *handle
	origin         atomic.Pointer[origin] // if it requires a gradient
	made           *stack
	boxShape       *tensor.Shape // of strings or a sequence, whose layout is that of their bytes
}

// The states of a handle.
const (
	live = iota
	moving
	released
)

var errNoTensor = errors.New("a tensor is nil")

func (h *handle) shape() tensor.Shape { return *cmp.Or(h.boxShape, &h.layout.Shape) }

func (h *handle) String() string { return fmt.Sprintf("%v%v", h.dtype, h.shape()) }

func (t *Tensor) missing() bool { return t == nil || t.handle == nil }

// Shape returns the size of each axis, or nil if the operation that made t was refused.
// That of a Sequence is its length.
func (t *Tensor) Shape() []int {
	if t.missing() {
		return nil
	}
	return slices.Clone(t.handle.shape())
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType {
	if t.missing() {
		return tensor.Invalid
	}
	return t.handle.dtype
}

// String returns the like of "float32[2,3]".
func (t *Tensor) String() string {
	if t.DType() == tensor.Invalid {
		return "no tensor"
	}
	return t.handle.String()
}

// Err waits until t is computed, and returns the error that it carries, if any.
func (t *Tensor) Err() error { return t.read(nil) }

// Release frees t as soon as the operations that are queued on it have run. It never
// waits. Memory that views share is freed with the last of them. Releasing twice is harmless.
func (t *Tensor) Release() {
	if !t.missing() && t.handle.storage != nil && t.handle.state.Swap(released) != released {
		t.handle.drop()
	}
	runtime.KeepAlive(t)
}

func (h *handle) drop() {
	h.owner.disown(h)
	h.storage.unref()
}

// Move says that the next operation to take t is its last use. That releases it, and may
// write its result over it. Move returns t.
func (t *Tensor) Move() *Tensor {
	if !t.missing() {
		t.handle.state.CompareAndSwap(live, moving)
	}
	return t
}

// Keep returns a tensor with the same memory that no scope owns. The caller must release it.
func (t *Tensor) Keep() *Tensor {
	if t.missing() {
		return t
	}
	rt := t.handle.owner.rt
	var operands [1]operand
	if err := rt.take(operands[:], t); err != nil {
		return t.scope.refuse("Keep", err)
	}
	s, h := rt.Scope(context.Background()), t.handle.view()
	s.state.kept = true
	operands[0].share()
	h.origin.Store(t.handle.origin.Load())
	return s.adopt(h)
}

// view returns another handle on the same elements, for which the caller has a reference.
func (h *handle) view() *handle {
	return &handle{storage: h.storage, dtype: h.dtype, layout: h.layout, offset: h.offset, size: h.size, boxShape: h.boxShape}
}
