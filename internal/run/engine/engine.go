// Package engine runs instructions when the variables that they read and write allow.
// It knows nothing of tensors.
package engine

import (
	"context"
	"sync"
)

// Config describes an engine.
type Config struct {
	// Workers is how many queued instructions run at once.
	Workers int
	// Synchronous runs every instruction in its caller.
	Synchronous bool
	// A stream holds at most this many unfinished instructions, and this many of their Bytes.
	MaxQueued int
	MaxBytes  int64
	// Closed is the error of work that is refused or skipped by Close.
	Closed error
}

// Engine orders instructions by their dependencies. It is safe for concurrent use.
type Engine struct {
	config Config

	mu             sync.Mutex
	waiting        queue // ready, and in want of a worker
	oldest, newest *Instruction
	serial         uint64
	workers        int // that are not in Yield
	closed         bool
	progress       chan struct{} // closed when an instruction finishes, if anyone listens
	stopped        sync.WaitGroup
}

// New returns an engine. Its workers come and go with the work.
func New(config Config) *Engine { return &Engine{config: config} }

// enter makes an instruction wait for its variables, and reports whether it is ready.
func (e *Engine) enter(in *Instruction) bool {
	e.serial++
	in.serial, in.older = e.serial, e.newest
	if e.newest == nil {
		e.oldest = in
	} else {
		e.newest.newer = in
	}
	e.newest = in
	for i := range in.accesses {
		in.accesses[i].request()
	}
	if s := in.stream; s != nil {
		s.queued, s.bytes = s.queued+1, s.bytes+min(in.Bytes, e.config.MaxBytes)
		in.turn = access{instruction: in, variable: &s.order, write: true}
		in.turn.request()
	}
	return in.blockers == 0
}

func (e *Engine) ready(in *Instruction, urgent *queue) {
	switch {
	case in.granted != nil:
		close(in.granted)
	case in.Priority == Top:
		urgent.push(in)
	default:
		e.waiting.push(in)
	}
}

// run performs a ready instruction. The lock is held on entry and exit.
func (e *Engine) run(in *Instruction) error {
	err := e.perform(in)
	e.complete(in, err)
	return err
}

func (e *Engine) perform(in *Instruction) error {
	var skip error
	if e.closed {
		skip = e.config.Closed
	}
	e.mu.Unlock()
	defer e.mu.Lock()
	return in.perform(skip)
}

// complete ends an instruction, and runs the urgent ones that it frees. The next on its
// stream starts after those, and so finds the memory that they release.
func (e *Engine) complete(in *Instruction, err error) {
	var urgent queue
	for i := range in.accesses {
		a := &in.accesses[i]
		if err != nil && a.variable.err == nil && a.keeps(err) {
			a.variable.err = err
		}
		e.leave(a, &urgent)
	}
	for urgent.head != nil {
		_ = e.run(urgent.pop()) // its variables have the error
	}
	e.finish(in, &urgent)
	for urgent.head != nil {
		_ = e.run(urgent.pop())
	}
}

func (e *Engine) finish(in *Instruction, urgent *queue) {
	if s := in.stream; s != nil {
		s.queued, s.bytes = s.queued-1, s.bytes-min(in.Bytes, e.config.MaxBytes)
		e.leave(&in.turn, urgent)
	}
	if in.older == nil {
		e.oldest = in.newer
	} else {
		in.older.newer = in.newer
	}
	if in.newer == nil {
		e.newest = in.older
	} else {
		in.newer.older = in.older
	}
	in.older, in.newer = nil, nil
	if e.progress != nil && (in.stream == nil || in.stream.queued <= e.config.MaxQueued/2 || e.closed) {
		close(e.progress)
		e.progress = nil
	}
}

// dispatch starts workers for the waiting instructions, except for the first few, which are taken already.
func (e *Engine) dispatch(taken int) {
	for i := taken; i < e.waiting.length && e.workers < e.config.Workers; i++ {
		e.workers++
		e.stopped.Go(e.work)
	}
}

// work takes one instruction after another, so that a chain of them costs one handover.
func (e *Engine) work() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.waiting.head != nil && e.workers <= e.config.Workers {
		in := e.waiting.pop()
		in.onWorker = true
		_ = e.run(in)
		e.dispatch(1)
	}
	e.workers--
}

// await waits until done, which it calls with the lock held, as it is on entry and exit.
func (e *Engine) await(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if e.progress == nil {
			e.progress = make(chan struct{})
		}
		progress := e.progress
		e.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		e.mu.Lock()
	}
	return nil
}

// acquire waits until an instruction is ready for its caller to run. If ctx ends first,
// the instruction is left to be skipped. The lock is held on entry and exit.
func (e *Engine) acquire(ctx context.Context, in *Instruction) error {
	in.ctx = ctx
	if e.closed {
		return e.config.Closed
	}
	if e.enter(in) {
		return nil
	}
	granted := make(chan struct{})
	in.granted = granted
	in.notifyBlocked(+1)
	defer in.notifyBlocked(-1)
	e.mu.Unlock()
	select {
	case <-granted:
	case <-ctx.Done():
	}
	e.mu.Lock()
	if in.blockers > 0 {
		in.granted, in.Priority = nil, Top
		return context.Cause(ctx)
	}
	return nil
}

// Begin waits until an instruction is ready, so that its caller can do the work itself. If that
// succeeds the caller has the instruction's variables, and must defer [Engine.End].
func (e *Engine) Begin(ctx context.Context, in *Instruction) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.acquire(ctx, in); err != nil {
		return err
	}
	if in.inherited == nil && !e.closed && ctx.Err() == nil {
		return nil
	}
	defer e.dispatch(0)
	return e.run(in) // which skips the work, and returns why
}

// End ends an instruction that Begin started. Any error stays on the variables that it writes.
func (e *Engine) End(in *Instruction, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.complete(in, err)
	e.dispatch(0)
}

// Do waits until an instruction is ready, runs its Work in the caller, and returns its error.
func (e *Engine) Do(ctx context.Context, in *Instruction) error {
	return e.Hold(ctx, in, func() error { return nil })
}

// Hold is like Do, but if the work succeeds the instruction keeps its variables while use
// runs. That is the caller's own code, whose panics and errors are its own too.
func (e *Engine) Hold(ctx context.Context, in *Instruction, use func() error) error {
	if err := e.Begin(ctx, in); err != nil {
		return err
	}
	err := in.perform(nil)
	defer e.End(in, err)
	if err != nil {
		return err
	}
	return use()
}

// Release runs free after everything that has been pushed to use v. It never waits, and
// neither an error nor Close skips it.
func (e *Engine) Release(v *Var, priority Priority, free Work) {
	e.mu.Lock()
	if v.idle() && priority == Top { // ready at once, and nothing follows a release
		e.mu.Unlock()
		_ = free.Run()
		return
	}
	defer e.mu.Unlock()
	in := &Instruction{Work: free, Priority: priority, release: true}
	in.Write(v)
	if e.closed || e.config.Synchronous {
		in.Priority = Top
	}
	if !e.enter(in) {
		return
	}
	if in.Priority == Top {
		_ = e.run(in)
	} else {
		e.waiting.push(in)
	}
	e.dispatch(0)
}

// Wait waits for the writers that v has so far, and returns its error.
func (e *Engine) Wait(ctx context.Context, v *Var) error {
	in := &Instruction{Work: Nothing}
	in.Read(v)
	return e.Do(ctx, in)
}

// WaitAll waits for all that has been pushed so far.
func (e *Engine) WaitAll(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	last := e.serial
	return e.await(ctx, func() bool { return e.oldest == nil || e.oldest.serial > last })
}

// Yield lets an instruction on a worker wait for memory, while another goroutine takes the worker's place.
func (e *Engine) Yield(wait func()) {
	count := func(change int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.workers += change
		e.dispatch(0)
	}
	count(-1)
	defer count(+1)
	wait()
}

// Close refuses new work and skips what is queued, but for releases. It returns when
// all instructions have finished and the workers are gone. It may be called again.
func (e *Engine) Close() {
	e.mu.Lock()
	e.closed = true
	_ = e.await(context.Background(), func() bool { return e.oldest == nil })
	e.mu.Unlock()
	e.stopped.Wait()
}
