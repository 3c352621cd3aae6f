package engine

import "context"

// Stream runs one caller's instructions on a device, in the order that they were pushed.
// So they take memory in that order, and fit every budget that running them one by one
// would. Different streams run side by side. An error does not stop a stream.
type Stream struct {
	engine   *Engine
	ctx      context.Context //nolint:containedctx // queued work outlives the call that pushed it
	order    Var
	queued   int
	bytes    int64
	observer Observer
}

// Observer is told when callers start and stop waiting for queued work. It must not use the engine.
type Observer interface {
	Blocked(change int32)
}

// NewStream returns a stream whose work is skipped once ctx ends. The observer may be nil.
func (e *Engine) NewStream(ctx context.Context, observer Observer) *Stream {
	return &Stream{engine: e, ctx: ctx, observer: observer}
}

func (s *Stream) notifyBlocked(change int32) {
	if s.observer != nil {
		s.observer.Blocked(change)
	}
}

func (s *Stream) await(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	s.notifyBlocked(+1)
	defer s.notifyBlocked(-1)
	return s.engine.await(ctx, done)
}

// Push queues an instruction, and waits while the stream is full. If it returns an error,
// nothing was queued. The instruction's own error goes to the variables that it writes.
func (s *Stream) Push(in *Instruction) error {
	e := s.engine
	in.stream, in.ctx = s, s.ctx
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.hasSpace(in) {
		if err := s.await(s.ctx, func() bool { return s.hasSpace(in) }); err != nil {
			return err
		}
	}
	if e.closed {
		return e.config.Closed
	}
	ready := e.enter(in)
	switch inline := in.Small || in.Priority == Top || e.config.Synchronous; {
	case ready && inline:
		_ = e.run(in)
	case ready:
		in.Work.Queued()
		e.ready(in, nil)
	default:
		in.Work.Queued()
	}
	e.dispatch(0)
	if e.config.Synchronous {
		_ = s.await(s.ctx, func() bool { return s.queued == 0 }) // it is queued, whatever ends the wait
	}
	return nil
}

func (s *Stream) hasSpace(in *Instruction) bool {
	limits := &s.engine.config
	return s.queued == 0 || s.queued < limits.MaxQueued && in.Bytes <= limits.MaxBytes-s.bytes
}

// Begin is like [Engine.Begin], in the stream's order.
func (s *Stream) Begin(in *Instruction) error {
	in.stream = s
	return s.engine.Begin(s.ctx, in)
}

// Do is like [Engine.Do], in the stream's order.
func (s *Stream) Do(in *Instruction) error {
	in.stream = s
	return s.engine.Do(s.ctx, in)
}

// Hold is like [Engine.Hold], in the stream's order.
func (s *Stream) Hold(in *Instruction, use func() error) error {
	in.stream = s
	return s.engine.Hold(s.ctx, in, use)
}

// Record returns an event: a variable that is written once the work so far is done.
// A caller can wait for it, and an instruction on another stream can read it.
func (s *Stream) Record() *Var {
	e, event := s.engine, new(Var)
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.queued > 0 {
		in := &Instruction{Work: Nothing, Priority: Top, release: true, stream: s}
		in.Write(event)
		e.enter(in)
	}
	return event
}

// Drain waits for the work so far, even if the context has ended or the engine is closing.
func (s *Stream) Drain() {
	e, event := s.engine, s.Record()
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = s.await(context.Background(), event.idle)
}
