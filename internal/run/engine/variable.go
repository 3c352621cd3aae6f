package engine

import (
	"context"
	"errors"
)

// Var stands for something that instructions read and write. They get their turns in
// the order that they were pushed: readers together, and a writer alone. The error of a
// failed writer stays on the variable, and fails all that use it later. The zero value is ready.
type Var struct {
	readers    int32
	writing    bool
	head, tail *access // those that wait
	err        error
}

type access struct {
	instruction *Instruction
	variable    *Var
	next        *access
	write       bool
	// These say which errors of a writer leave the variable as it was: all, or those of a context.
	atomic, survivesCancel bool
}

// keeps reports whether an error of the instruction stays on the variable.
func (a *access) keeps(err error) bool {
	if a.survivesCancel {
		cancelled := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
		return !cancelled && a.instruction.ctx.Err() == nil
	}
	return a.write && !a.atomic
}

func (v *Var) idle() bool { return v.head == nil && !v.writing && v.readers == 0 }

// admit gives a its turn, if those that have theirs allow it.
func (v *Var) admit(a *access) bool {
	if v.writing || a.write && v.readers > 0 {
		return false
	}
	v.writing = a.write
	if !a.write {
		v.readers++
	}
	if in := a.instruction; v.err != nil && in.inherited == nil && !in.release {
		in.inherited = v.err
	}
	return true
}

func (a *access) request() {
	v := a.variable
	if v.head == nil && v.admit(a) {
		return
	}
	a.instruction.blockers++
	if v.head == nil {
		v.head = a
	} else {
		v.tail.next = a
	}
	v.tail = a
}

// leave ends a turn, and adds the instructions that this makes ready to their queues.
func (e *Engine) leave(a *access, urgent *queue) {
	v := a.variable
	v.writing = false
	if !a.write {
		v.readers--
	}
	for v.head != nil && v.admit(v.head) {
		first := v.head
		in := first.instruction
		v.head, first.next = first.next, nil
		if v.head == nil {
			v.tail = nil
		}
		in.blockers--
		if in.blockers == 0 {
			e.ready(in, urgent)
		}
	}
}
