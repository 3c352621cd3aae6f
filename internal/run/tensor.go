package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/admit"
)

// Tensor is what a user has of a handle. Its methods accept a nil or zero Tensor.
type Tensor struct {
	scope  *Scope // reachable as long as any of its tensors is
	handle *handle
}

// A handle is a scope's reference to a view of some storage.
type handle struct {
	storage      *storage // nil if err is set
	err          error
	layout       tensor.Layout
	offset, size int // in bytes
	state        atomic.Int32
	dtype        tensor.DType

	owner          *scope
	previous, next *handle                // in the owner's list
	origin         atomic.Pointer[origin] // if it requires a gradient
	holdsOrigin    atomic.Bool            // it counts among the holders of its origin's record
	madeAt         *stack
	consumer       string        // the call that it was moved into, under the owner's lock
	boxShape       *tensor.Shape // of a boxed value, whose layout is that of its bytes
}

// The states of a handle.
const (
	live = iota
	moving
	released
)

func (h *handle) shape() tensor.Shape { return *cmp.Or(h.boxShape, &h.layout.Shape) }

func (h *handle) String() string { return fmt.Sprintf("%v%v", h.dtype, h.shape()) }

// view returns another handle on the same elements, for which the caller has a reference.
func (h *handle) view() *handle {
	return &handle{storage: h.storage, dtype: h.dtype, layout: h.layout, offset: h.offset, size: h.size, boxShape: h.boxShape}
}

// drop takes a handle that has been marked released out of its scope.
func (h *handle) drop() {
	h.owner.unlink(h)
	h.storage.unref()
	h.letGoOfOrigin()
}

func (t *Tensor) missing() bool { return t == nil || t.handle == nil }

// Shape returns the size of each axis, or nil if the operation that made t was refused.
func (t *Tensor) Shape() []int {
	if t.missing() {
		return nil
	}
	return slices.Clone(t.handle.shape())
}

// DType returns the type of the elements.
func (t *Tensor) DType() tensor.DType {
	if t.missing() {
		return tensor.Invalid
	}
	return t.handle.dtype
}

func (t *Tensor) String() string {
	if t.DType() == tensor.Invalid {
		return "no tensor"
	}
	return t.handle.String()
}

// Refusal returns why t is no tensor at all: it is nil, or its operation was refused. It never waits.
func (t *Tensor) Refusal() error {
	if t.missing() {
		return ErrNoTensor
	}
	return t.handle.err
}

// Check is like Refusal, and also fails for a tensor that is gone or belongs to another runtime.
func (rt *Runtime) Check(t *Tensor) error {
	if err := t.Refusal(); err != nil {
		return err
	}
	switch h := t.handle; {
	case h.owner.rt != rt:
		return errors.New("a tensor belongs to another runtime")
	case h.state.Load() == released:
		return h.releasedError()
	}
	return nil
}

// noteConsumer records the call that has taken a moved tensor. Finding its line is slow, so that needs tracking.
func (h *handle) noteConsumer(call string) {
	if h.owner.rt.Config.TrackLeaks {
		call = capture(leakDepth).locate(call)
	}
	h.owner.mu.Lock()
	defer h.owner.mu.Unlock()
	h.consumer = call
}

func (h *handle) releasedError() error {
	if h.owner.rt.isClosed() {
		return ErrClosed
	}
	h.owner.mu.Lock()
	defer h.owner.mu.Unlock()
	if h.consumer != "" {
		return fmt.Errorf("%w: this %v was moved into %s", ErrReleased, h, h.consumer)
	}
	return ErrReleased
}

// Release drops the scope's reference to t.
func (t *Tensor) Release() {
	if !t.missing() && t.handle.storage != nil && t.handle.state.Swap(released) != released {
		t.handle.drop()
	}
	runtime.KeepAlive(t)
}

// Move marks t to be released by the next call that takes it, and returns t.
func (t *Tensor) Move() *Tensor {
	if !t.missing() {
		t.handle.state.CompareAndSwap(live, moving)
	}
	return t
}

// Unmove takes the mark of Move off tensors, for a call that fails before it takes them.
func Unmove(tensors ...*Tensor) {
	for _, t := range tensors {
		if !t.missing() && t.handle.state.CompareAndSwap(moving, live) && t.handle.owner.kept {
			t.handle.owner.excused.Store(true)
		}
	}
}

// Keep returns a tensor with the same memory, in a scope of its own that ends with it.
func (t *Tensor) Keep() *Tensor {
	if t.missing() {
		return t
	}
	rt := t.handle.owner.rt
	var operands [1]operand
	if err := rt.take("Keep", operands[:], t); err != nil {
		return t.scope.Refuse("Keep", err)
	}
	s, h := rt.newScope(&scope{ctx: context.Background(), account: new(admit.Account), kept: true}), t.handle.view()
	operands[0].transfer()
	h.setOrigin(t.handle.origin.Load())
	giveBack(operands[:])
	return s.adopt(h)
}

// Identity returns a value that is equal for two tensors if they are the same one.
func (t *Tensor) Identity() any { return t.handle }

// Storage returns a value that is equal for two tensors if they are views of the same memory.
func (t *Tensor) Storage() any { return t.handle.storage }

// SameElements reports whether two views of one storage put the same elements in the same places.
func (t *Tensor) SameElements(other *Tensor) bool {
	return t.handle.offset == other.handle.offset && t.handle.layout.Same(other.handle.layout)
}

// Repeats reports whether some of t's elements share their memory.
func (t *Tensor) Repeats() bool { return t.handle.layout.Repeats() }

// OwnedBy reports whether t belongs to a scope, and has at most that many bytes.
func (t *Tensor) OwnedBy(s *Scope, maxBytes int) bool {
	return t.handle.owner == s.state && t.handle.size <= maxBytes
}
