package engine

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Priority orders the instructions that are ready.
type Priority uint8

// The priorities.
const (
	// Normal instructions wait their turn for a worker.
	Normal Priority = iota
	// Top instructions need no worker: whoever makes one ready runs it, before
	// anything else. They must be short, and must not wait.
	Top
)

// Work is what an instruction does.
type Work interface {
	Run() error
	// Explain describes an error that starts at this instruction, rather than reaching
	// it through a variable: Run's own, a panic, or the reason it was skipped.
	Explain(cause error) error
	// Queued is called, by whoever pushed it, if the instruction will not run there and then.
	// It must not use the engine.
	Queued()
}

// Func is Work whose errors speak for themselves.
type Func func() error

// Nothing is the work of an instruction that only takes its turn.
var Nothing Work = Func(func() error { return nil })

// Run implements Work.
func (f Func) Run() error { return f() }

// Explain implements Work.
func (Func) Explain(cause error) error { return cause }

// Queued implements Work.
func (Func) Queued() {}

// Instruction is work with the variables that it reads and writes. It is used once, and
// must not be copied.
type Instruction struct {
	Work     Work
	Priority Priority
	// Small work is not worth a handover, and runs in the caller if it is ready.
	Small bool
	// Bytes is the memory that it will allocate, which counts towards back-pressure.
	Bytes int64
	// Observer, if set, is told while a caller waits to run the instruction. It defaults to the stream's.
	Observer Observer

	accesses []access
	inline   [3]access // spares most instructions an allocation
	turn     access    // its place on its stream
	stream   *Stream
	ctx      context.Context //nolint:containedctx // it runs after the call that had the context

	release, onWorker bool
	blockers          int32
	inherited         error
	granted           chan struct{} // set while a caller waits to run it
	serial            uint64
	older, newer      *Instruction // among the unfinished
	next              *Instruction // among the ready
}

// Read declares that the instruction reads v.
func (in *Instruction) Read(v *Var) { in.declare(v, false) }

// Write declares that the instruction writes v, and may read it.
func (in *Instruction) Write(v *Var) { in.declare(v, true) }

// Update is like Write for work that changes v whole or not at all, so that its error does not stay on v.
func (in *Instruction) Update(v *Var) { in.declare(v, true).atomic = true }

// Overwrite is like Write for a variable that has a value already. If the work is cancelled, v keeps that value.
func (in *Instruction) Overwrite(v *Var) { in.declare(v, true).survivesCancel = true }

// OnWorker reports whether the instruction runs on one of the engine's goroutines, and not in its caller.
func (in *Instruction) OnWorker() bool { return in.onWorker }

func (in *Instruction) notifyBlocked(change int32) {
	if in.Observer != nil {
		in.Observer.Blocked(change)
	} else if in.stream != nil {
		in.stream.notifyBlocked(change)
	}
}

func (in *Instruction) declare(v *Var, write bool) *access {
	if in.accesses == nil {
		in.accesses = in.inline[:0]
	}
	for i := range in.accesses {
		if a := &in.accesses[i]; a.variable == v {
			a.write = a.write || write
			return a
		}
	}
	in.accesses = append(in.accesses, access{instruction: in, variable: v, write: write})
	return &in.accesses[len(in.accesses)-1]
}

// Check panics unless the instruction declared this use of v.
func (in *Instruction) Check(v *Var, write bool) {
	for i := range in.accesses {
		if a := &in.accesses[i]; a.variable == v && (a.write || !write) {
			return
		}
	}
	panic("engine: an instruction used a variable that it did not declare")
}

// PanicError is a panic in an instruction.
type PanicError struct {
	Value any
	Stack []byte
}

func (p *PanicError) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// Recover turns a panic into a [*PanicError]. Work that runs between Begin and End defers it.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = &PanicError{cause, debug.Stack()}
	}
}

// perform runs the work, unless there is a reason to skip it.
func (in *Instruction) perform(skip error) (err error) {
	if in.inherited != nil {
		return in.inherited
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = &PanicError{cause, debug.Stack()}
		}
		if err != nil {
			err = in.Work.Explain(err)
		}
	}()
	switch {
	case in.release:
	case skip != nil:
		return skip
	case in.ctx.Err() != nil:
		return context.Cause(in.ctx)
	}
	return in.Work.Run()
}

// A queue holds ready instructions, oldest first.
type queue struct {
	head, tail *Instruction
	length     int
}

func (q *queue) push(in *Instruction) {
	q.length++
	if q.head == nil {
		q.head = in
	} else {
		q.tail.next = in
	}
	q.tail = in
}

func (q *queue) pop() *Instruction {
	in := q.head
	q.head, in.next = in.next, nil
	if q.head == nil {
		q.tail = nil
	}
	q.length--
	return in
}
