package run

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/mem"
)

// The errors of using what is gone, or was never there.
var (
	ErrClosed   = mem.ErrClosed
	ErrReleased = errors.New("use of a released tensor")
	ErrNoTensor = errors.New("a tensor is nil, which is what a model's outputs give for a mistyped name")
)

// maxFaults is how many errors that nobody has seen a scope keeps.
const maxFaults = 8

// A fault is an error at the call where it began. Its scope reports it unless someone has seen it.
type fault struct {
	call  string
	stack stack
	cause error
	seen  atomic.Bool
}

func (f *fault) Error() string { return fmt.Sprintf("%s: %v", f.stack.locate(f.call), f.cause) }

func (f *fault) Unwrap() error { return f.cause }

// Seen returns an error on its way to the user, so that its scope does not report it again.
func Seen(err error) error {
	if f, ok := errors.AsType[*fault](err); ok {
		f.seen.Store(true)
	}
	return err
}

// Cause returns an error without the call where it began, for a caller whose user did not make that call.
func Cause(err error) error {
	if f, ok := errors.AsType[*fault](err); ok {
		return f.cause
	}
	return err
}

// blame records an error as starting at a call, unless it began earlier. With no stack, the call is the current one.
func (s *scope) blame(call string, from stack, cause error) error {
	if _, inherited := errors.AsType[*fault](cause); inherited {
		return cause
	}
	if from == nil {
		from = capture(64)
	}
	f := &fault{call: call, stack: from, cause: s.explainNil(cause)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = slices.DeleteFunc(s.faults, func(f *fault) bool { return f.seen.Load() })
	if len(s.faults) < maxFaults {
		s.faults = append(s.faults, f)
	}
	return f
}

// unseenFaults returns the errors that nobody has seen, which they then have.
func (s *scope) unseenFaults() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, f := range s.faults {
		if !f.seen.Swap(true) {
			errs = append(errs, f)
		}
	}
	s.faults = nil
	return errors.Join(errs...)
}

// failed returns a tensor that carries an error.
func (s *Scope) failed(err error) *Tensor { return &Tensor{s, &handle{owner: s.state, err: err}} }

// Refuse returns a tensor that carries the error of a call. An error that came with an operand passes through.
func (s *Scope) Refuse(call string, err error) *Tensor {
	return s.failed(s.state.blame(call, nil, err))
}

// NoteOutputs tells the scope the outputs of a model that it has run.
func (s *Scope) NoteOutputs(outputs []graph.Port) {
	s.state.mu.Lock()
	defer s.state.mu.Unlock()
	s.state.lastOutputs = outputs
}

// ExplainNil adds to an error about a nil tensor the names that the caller may have meant.
func (s *Scope) ExplainNil(err error) error { return s.state.explainNil(err) }

func (s *scope) explainNil(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(err, ErrNoTensor) || s.lastOutputs == nil {
		return err
	}
	names := make([]string, len(s.lastOutputs))
	for i, p := range s.lastOutputs {
		names[i] = p.Name
	}
	return fmt.Errorf("%w; the last model that this scope ran has the outputs %q", err, names)
}

// Inherited reports whether an error began at an earlier call, and came with one of this call's tensors.
func Inherited(err error) bool {
	_, inherited := errors.AsType[*fault](err)
	return inherited
}
