package ebb

import (
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/mem"
)

// Errors to test for with [errors.Is]. Those about memory are also a [*mem.Error], which
// has the size that was asked for and what held the budget.
var (
	// ErrOutOfMemory matches both ErrTooLarge and ErrBusy.
	ErrOutOfMemory = mem.ErrOutOfMemory
	// ErrTooLarge means that the budget could never hold the work.
	ErrTooLarge = mem.ErrTooLarge
	// ErrBusy means that the work fits the budget, but too little memory came free in time.
	ErrBusy = mem.ErrBusy
	// ErrClosed means that a runtime, model or scope was used after Close.
	ErrClosed = mem.ErrClosed
	// ErrNotFinite means that a step of training met a loss that is NaN or infinite, and changed nothing.
	ErrNotFinite = op.ErrNotFinite
	// ErrReleased means that a tensor was used after it was released or moved, or its scope closed.
	ErrReleased = run.ErrReleased
)

// LeakError is how [Runtime.Close] reports tensors that were never released. Their memory has been freed.
type LeakError struct {
	Count int
	Bytes int64
	// Tensors describes the first few: each one's type and shape and, with
	// [WithTracking], the stack that made it.
	Tensors []string
}

func (e *LeakError) Error() string {
	return fmt.Sprintf("tensors that were never released: %d, of %d bytes\n%s", e.Count, e.Bytes, strings.Join(e.Tensors, "\n"))
}
