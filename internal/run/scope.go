package run

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Scope owns tensors, and runs the calls that are made through it in order.
type Scope struct {
	state   *scope
	cleanup runtime.Cleanup
}

// The runtime knows a scope's state but not the Scope, so Go can tell when one is forgotten.
type scope struct {
	rt      *Runtime
	ctx     context.Context //nolint:containedctx // a scope is one request's work
	stream  *engine.Stream
	account *admit.Account
	sited   sync.Once // sets the account's Site
	holder  *Holder   // whose account it is on, or nil

	kept bool // it exists for one kept tensor, and ends with it
	// excused means that its tensors are no leak: they belong to a program, or it is that of a kept
	// tensor which its user has moved into a call that then failed.
	excused     atomic.Bool
	noGradients atomic.Bool
	tracer      Tracer

	mu      sync.Mutex
	handles *handle
	faults  []*fault
	// lastOutputs are those of the model that it ran last, for explaining a nil tensor.
	lastOutputs []graph.Port
	closed      atomic.Bool // set under the lock
}

// Scope returns a scope, which must be closed. When ctx ends, its work fails with the context's error.
func (rt *Runtime) Scope(ctx context.Context) *Scope {
	return rt.newScope(&scope{ctx: ctx, account: new(admit.Account)})
}

// BatchScope returns a scope that works for callers who may hold memory while they wait for it.
func (rt *Runtime) BatchScope(ctx context.Context) *Scope {
	s := rt.InternalScope(ctx) // a batch may outlive its callers
	s.state.account.ServesHolders = true
	return s
}

// ProgramScope returns a scope for the tensors that a program owns.
func (rt *Runtime) ProgramScope() *Scope { return rt.InternalScope(context.Background()) }

// InternalScope returns a scope that the user cannot close, so its tensors are no leak if the runtime closes first.
func (rt *Runtime) InternalScope(ctx context.Context) *Scope {
	s := rt.Scope(ctx)
	s.state.excused.Store(true)
	return s
}

func (rt *Runtime) newScope(state *scope) *Scope {
	state.rt, state.stream = rt, rt.engine.NewStream(state.ctx, state)
	state.register()
	s := &Scope{state: state}
	s.cleanup = runtime.AddCleanup(s, func(state *scope) {
		state.end(true)
		state.closeAccount()
	}, state)
	return s
}

// register opens the scope, unless the runtime has closed.
func (s *scope) register() {
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	s.closed.Store(s.rt.closed)
	if !s.rt.closed {
		s.rt.scopes[s] = struct{}{}
	}
}

// Runtime returns the runtime that the scope belongs to.
func (s *Scope) Runtime() *Runtime { return s.state.rt }

// Context returns the context that ends the scope's work.
func (s *Scope) Context() context.Context { return s.state.ctx }

// Blocked implements engine.Observer.
func (s *scope) Blocked(change int32) { s.rt.Admission.Blocked(s.account, change) }

// Admit waits until inputBytes can be set aside for the scope, while it can still get runBytes more.
func (s *Scope) Admit(inputBytes, runBytes int64) error {
	defer runtime.KeepAlive(s)
	state := s.state
	rt := state.rt
	if err := state.beginCallFor(inputBytes); err != nil {
		return err
	}
	if inputBytes < 0 || runBytes < 0 {
		return fmt.Errorf("Admit: the sizes %d and %d must not be negative", inputBytes, runBytes)
	}
	if inputBytes > rt.Config.Budget {
		return &mem.Error{Kind: mem.ErrTooLarge, Need: inputBytes, Stats: rt.Pool.Stats()}
	}
	inputBytes = min(pages.Round(max(inputBytes, 1)), rt.Capacity())
	call := admit.Call{Request: admit.Declaration(state.account, inputBytes, min(runBytes, rt.Capacity()))}
	defer rt.Admission.Finish(&call.Request, 0)
	return rt.Admission.Acquire(state.ctx, &call)
}

// MarkRemote says that the scope waits for another party between its calls, so that small work need not
// queue behind those who wait for its memory. It must come before the scope's first call.
func (s *Scope) MarkRemote() { s.state.account.Remote = true }

// Usage returns the bytes of the scope's tensors, and the most that it has wanted at once since it last held nothing.
func (s *Scope) Usage() (held, peak int64) { return s.state.rt.Admission.Usage(s.state.account) }

// Wait waits for the scope's operations so far, and returns those of their errors that nobody has seen.
func (s *Scope) Wait() error {
	defer runtime.KeepAlive(s)
	s.state.stream.Drain()
	return s.state.unseenFaults()
}

// Close releases the scope's tensors, and then is like Wait.
func (s *Scope) Close() error {
	err := s.closeTensors()
	s.state.closeAccount()
	return err
}

func (s *scope) closeAccount() {
	if s.holder == nil {
		s.rt.Admission.CloseAccount(s.account)
	}
}

func (s *Scope) closeTensors() error {
	s.cleanup.Stop()
	s.state.end(false)
	return s.Wait()
}

// end releases all the scope's tensors, without waiting.
func (s *scope) end(leaked bool) {
	s.mu.Lock()
	first := s.handles
	s.handles = nil
	s.closed.Store(true)
	s.mu.Unlock()
	for h := first; h != nil; {
		next := h.next
		h.previous, h.next = nil, nil
		if h.state.Swap(released) != released {
			if leaked && !s.excused.Load() {
				s.rt.leaked(h)
			}
			h.storage.unref()
			h.letGoOfOrigin()
		}
		h = next
	}
	s.rt.mu.Lock()
	defer s.rt.mu.Unlock()
	delete(s.rt.scopes, s)
}

// beginCall returns why the scope takes no new work, or nil.
func (s *scope) beginCall() error { return s.beginCallFor(0) }

// beginCallFor is beginCall for a call that makes a tensor of that many bytes. The first call tells admission which
// code the scope belongs to, and which goroutine. Finding that takes microseconds, so it is left out while memory is plentiful.
func (s *scope) beginCallFor(bytes int64) error {
	const plentiful = 64 // times what is in use
	if s.closed.Load() {
		return ErrClosed
	}
	s.sited.Do(func() {
		s.account.Site = callSite()
		if s.rt.Admission.Held()+bytes > s.rt.Capacity()/plentiful {
			s.account.Goroutine = goroutine()
		}
	})
	return nil
}

// adopt makes the scope own a new handle, and with it one reference to its storage.
func (s *Scope) adopt(h *handle) *Tensor {
	state := s.state
	if state.rt.Config.TrackLeaks {
		h.madeAt = new(capture(leakDepth))
	}
	if !state.link(h) {
		return s.failed(ErrClosed)
	}
	if state.rt.afterAdopt != nil {
		state.rt.afterAdopt(state, h)
	}
	return &Tensor{s, h}
}

// link adds a handle to the scope's list and makes it live. If the scope has closed it drops the
// handle's reference instead, and returns false.
func (s *scope) link(h *handle) bool {
	s.mu.Lock()
	closed := s.closed.Load()
	if !closed {
		h.next, s.handles = s.handles, h
		if h.next != nil {
			h.next.previous = h
		}
		if h.owner == nil {
			h.owner = s
		} else {
			h.consumer = ""
			h.state.Store(live)
		}
	}
	s.mu.Unlock()
	if closed {
		h.storage.unref()
	}
	return !closed
}

func (s *scope) unlink(h *handle) {
	s.mu.Lock()
	if !s.closed.Load() { // or else end has taken the list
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
	s.mu.Unlock()
	if s.kept {
		s.end(false)
	}
}
