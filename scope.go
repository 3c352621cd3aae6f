package ebb

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/mem"
)

const mostFaults = 8 // unseen ones that a scope keeps

// Scope owns the tensors that are made through it, and has the operations on them as its
// methods. Those run in order, and beside the operations of other scopes. They may read
// tensors of any scope of the same runtime.
type Scope struct {
	state   *scope
	cleanup runtime.Cleanup
}

// The runtime knows a scope's state but not the Scope, so Go can tell when one is forgotten.
type scope struct {
	rt      *Runtime
	ctx     context.Context //nolint:containedctx // a scope is one request's work
	stream  *engine.Stream
	account admit.Account
	kept    bool // it exists for one kept tensor
	// Owned means that its tensors are a program's, and no leak.
	owned, noGradients atomic.Bool
	tracer             *tracer

	mu      sync.Mutex
	handles *handle
	faults  []*fault
	closed  atomic.Bool // set under the lock
	hoarded []*storage
}

// Scope returns a scope, which must be closed. When ctx ends, its work fails with the context's error.
func (rt *Runtime) Scope(ctx context.Context) *Scope {
	state := &scope{rt: rt, ctx: ctx}
	state.stream = rt.engine.NewStream(ctx, &state.account.Callers)
	rt.mu.Lock()
	if state.closed.Store(rt.closed); !rt.closed {
		rt.scopes[state] = struct{}{}
	}
	rt.mu.Unlock()
	s := &Scope{state: state}
	s.cleanup = runtime.AddCleanup(s, func(state *scope) {
		state.end(true)
		state.rt.quota.Return(&state.account, true)
	}, state)
	return s
}

// Admit waits until the scope may take inputs of that many bytes, beside those of other
// scopes, and still leave room for a run that needs runBytes more. Its share lasts until
// it closes. Call it first where inputs arrive slowly, as from a network: a scope's first
// tensor waits in the same line, but its share lapses if the scope is idle.
func (s *Scope) Admit(inputBytes, runBytes int64) error {
	defer runtime.KeepAlive(s)
	state := s.state
	rt := state.rt
	if err := state.usable(); err != nil {
		return err
	}
	if inputBytes > rt.settings.Budget {
		return &mem.Error{Kind: ErrTooLarge, Need: inputBytes, Stats: rt.executor.Pool.Stats()}
	}
	rt.quota.Expect(runBytes)
	return rt.quota.Claim(state.ctx, &state.account, inputBytes)
}

// Wait waits for the scope's operations so far. It returns those of their errors that
// nobody has seen yet.
func (s *Scope) Wait() error {
	defer runtime.KeepAlive(s)
	state := s.state
	state.stream.Drain()

	state.mu.Lock()
	defer state.mu.Unlock()
	var errs []error
	for _, f := range state.faults {
		if !f.seen.Swap(true) {
			errs = append(errs, f)
		}
	}
	state.faults = nil
	return errors.Join(errs...)
}

// Close releases the scope's tensors, and then is like Wait. Closing twice is harmless.
func (s *Scope) Close() error {
	s.cleanup.Stop()
	s.state.end(false)
	err := s.Wait()
	s.state.rt.quota.Return(&s.state.account, true)
	return err
}

// end releases all the scope's tensors, without waiting.
func (s *scope) end(leaked bool) {
	s.mu.Lock()
	first, hoarded := s.handles, s.hoarded
	s.handles, s.hoarded = nil, nil
	s.closed.Store(true)
	s.mu.Unlock()
	for _, st := range hoarded {
		st.release()
	}
	for h := first; h != nil; {
		next := h.next
		if h.previous, h.next = nil, nil; h.state.Swap(released) != released {
			if leaked && !s.owned.Load() {
				s.rt.leaked(h)
			}
			h.storage.unref()
		}
		h = next
	}
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	delete(s.rt.scopes, s)
}

// hoard puts off a release until the scope ends, and reports whether that is still to come.
func (s *scope) hoard(st *storage) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed.Load() {
		s.hoarded = append(s.hoarded, st)
	}
	return !s.closed.Load()
}

// usable returns why the scope takes no new work, or nil.
func (s *scope) usable() error {
	if s.closed.Load() {
		return ErrClosed
	}
	return nil
}

// adopt makes the scope own a handle, and with it one reference to its storage.
func (s *Scope) adopt(h *handle) *Tensor {
	state := s.state
	if h.owner = state; state.rt.settings.TrackLeaks {
		h.made = new(capture(leakDepth))
	}
	state.mu.Lock()
	closed := state.closed.Load()
	if !closed {
		if h.next = state.handles; h.next != nil {
			h.next.previous = h
		}
		state.handles = h
	}
	if state.mu.Unlock(); closed {
		h.storage.unref()
		return s.failed(ErrClosed)
	}
	return &Tensor{s, h}
}

func (s *scope) disown(h *handle) {
	s.mu.Lock()
	if !s.closed.Load() { // or else the list is end's
		if h.previous == nil {
			s.handles = h.next
		} else {
			h.previous.next = h.next
		}
		if h.next != nil {
			h.next.previous = h.previous
		}
		h.previous, h.next = nil, nil
	}
	if s.mu.Unlock(); s.kept {
		s.end(false)
	}
}

// failed returns a tensor that carries an error.
func (s *Scope) failed(err error) *Tensor { return &Tensor{s, &handle{owner: s.state, err: err}} }

// refuse returns a tensor that carries the error of a call. One that came with an operand passes through.
func (s *Scope) refuse(call string, err error) *Tensor {
	return s.failed(s.state.blame(call, nil, err))
}

// blame records an error as starting at a call, unless it began earlier. With no stack, the call is the current one.
func (s *scope) blame(call string, from stack, cause error) error {
	if _, inherited := errors.AsType[*fault](cause); inherited {
		return cause
	}
	if from == nil {
		from = capture(64)
	}
	f := &fault{call: call, stack: from, cause: cause}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults = slices.DeleteFunc(s.faults, func(f *fault) bool { return f.seen.Load() }); len(s.faults) < mostFaults {
		s.faults = append(s.faults, f)
	}
	return f
}
