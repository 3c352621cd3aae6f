package run

import (
	"runtime"

	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
)

// An operand is a tensor that a call has taken, with a reference to its storage.
type operand struct {
	*handle
	// moved means that the call has released the tensor, and sole that nothing else refers to its storage.
	moved, sole bool
	// tape is the record that the call holds for the tensor, so that it outlasts a move, or nil.
	tape *record
}

// take makes operands of a call's tensors, and releases those that were moved. If it fails, they all stay usable.
func (rt *Runtime) take(call string, operands []operand, tensors ...*Tensor) error {
	for i, t := range tensors {
		if err := rt.reference(t); err != nil {
			giveBack(operands[:i])
			Unmove(tensors...)
			return err
		}
		operands[i].handle = t.handle
		if from := t.handle.origin.Load(); from.hold() {
			operands[i].tape = from.record
		}
	}
	for i := range operands {
		if o := &operands[i]; o.state.Load() == moving && o.state.CompareAndSwap(moving, released) {
			o.noteConsumer(call)
			o.drop()
			o.moved, o.sole = true, o.storage.refs.CompareAndSwap(1, exclusive)
		}
	}
	runtime.KeepAlive(tensors)
	return nil
}

// reference adds a reference to a tensor's storage.
func (rt *Runtime) reference(t *Tensor) error {
	if err := rt.Check(t); err != nil {
		return err
	}
	if !t.handle.storage.ref() {
		return t.handle.releasedError()
	}
	return nil
}

// giveBack drops the references of operands, after their instruction has been pushed.
func giveBack(operands []operand) {
	for _, o := range operands {
		if o.sole {
			o.storage.release()
		} else if o.handle != nil {
			o.storage.unref()
		}
		if o.tape != nil {
			o.tape.letGo()
		}
	}
}

// restoreMoved gives moved tensors back to their scopes, for a call that failed before it started.
// It may come before or after giveBack, but the call's instruction must not have ended before both.
func restoreMoved(operands []operand) {
	for _, o := range operands {
		switch {
		case !o.moved:
			continue
		case o.sole:
			o.storage.withdrawn.Add(1)
			o.storage.refs.Store(1)
		case !o.storage.revive():
			continue // a later call was the last use of another view, and may have overwritten it
		}
		if o.owner.kept {
			o.owner.excused.Store(true)
			o.owner.register()
		}
		o.setOrigin(o.origin.Load())
		o.owner.link(o.handle)
	}
}

// transfer turns the operand's reference into one for a new handle.
func (o *operand) transfer() *storage {
	st := o.storage
	o.shareAgain()
	*o = operand{tape: o.tape}
	return st
}

// shareAgain makes a sole operand an ordinary one, so that other handles may refer to its storage.
func (o *operand) shareAgain() {
	if o.sole {
		o.storage.refs.Store(1)
		o.sole = false
	}
}

// donated reports whether an instruction may take over the operand's memory.
func (o *operand) donated() bool {
	return o.sole && !o.storage.foreign && o.offset == 0 && o.size == o.storage.size
}

// declare says how an instruction uses its operands. It may overwrite a sole one, which nobody
// can read afterwards unless the instruction never started, so no error need stay on that.
func declare(in *engine.Instruction, operands []operand) {
	for _, o := range operands {
		if o.sole {
			in.Update(&o.storage.variable)
		} else {
			in.Read(&o.storage.variable)
		}
	}
}

// gather fills in the operands' memory, with the blocks of those that are donated.
func gather(in *engine.Instruction, values []exec.Value, operands []operand) {
	for i := range operands {
		o := &operands[i]
		values[i] = o.value(in, o.sole)
		if o.donated() {
			values[i].Donated, values[i].Block, o.storage.block = true, o.storage.block, nil
		}
	}
}

// returnBlocks puts back the blocks that a run did not take, for their releases to free.
func returnBlocks(values []exec.Value, operands []operand) {
	for i := range values {
		if b := values[i].Block; b != nil {
			operands[i].storage.block = b
		}
	}
}
