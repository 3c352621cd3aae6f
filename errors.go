package ebb

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/mem"
)

// Errors to test for with [errors.Is]. Those about memory are also a [*mem.Error], which
// has the size that was asked for and what held the budget.
var (
	// ErrOutOfMemory matches both ErrTooLarge and ErrBusy.
	ErrOutOfMemory = mem.ErrOutOfMemory
	// ErrTooLarge means that the budget could never hold the work.
	ErrTooLarge = mem.ErrTooLarge
	// ErrBusy means that the work fits the budget, but no room came free in time.
	ErrBusy = mem.ErrBusy
	// ErrClosed means that a runtime, model or scope was used after Close.
	ErrClosed = mem.ErrClosed
	// ErrNotFinite means that a step of training met a loss that is NaN or infinite, and changed nothing.
	ErrNotFinite = op.ErrNotFinite
	// ErrReleased means that a tensor was used after it was released or moved, or its scope closed.
	ErrReleased = errors.New("use of a released tensor")
)

// A fault is an error at the call where it began. Its scope reports it unless someone has seen it.
type fault struct {
	call  string
	stack stack
	cause error
	seen  atomic.Bool
}

func (f *fault) Error() string {
	for frame := range f.stack.frames {
		return fmt.Sprintf("%s at %s:%d: %v", f.call, path.Base(frame.File), frame.Line, f.cause)
	}
	return fmt.Sprintf("%s: %v", f.call, f.cause)
}

func (f *fault) Unwrap() error { return f.cause }

// seen returns an error on its way to the user.
func seen(err error) error {
	if f, ok := errors.AsType[*fault](err); ok {
		f.seen.Store(true)
	}
	return err
}

// A stack is the calls that led into this package.
type stack []uintptr

func capture(depth int) stack {
	calls := make([]uintptr, depth)
	return calls[:runtime.Callers(3, calls)]
}

// frames yields the frames that are the user's.
func (s stack) frames(yield func(runtime.Frame) bool) {
	const module = "github.com/ebb/ebb"
	frames := runtime.CallersFrames(s)
	for more := len(s) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		ours := false
		for _, prefix := range []string{"runtime.", module + ".", module + "/internal/", module + "/mem."} {
			ours = ours || strings.HasPrefix(frame.Function, prefix)
		}
		if (!ours || strings.HasSuffix(frame.File, "_test.go")) && !yield(frame) {
			return
		}
	}
}
