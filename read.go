package ebb

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
)

// read waits for t, and keeps its memory from being changed or freed while use runs. With
// no use it is not a last use, and leaves a moved tensor alone.
func (t *Tensor) read(use func(exec.Value) error) error {
	if t.missing() {
		return errNoTensor
	}
	h, rt := t.handle, t.handle.owner.rt
	operands := [1]operand{{handle: h}}
	var err error
	if use == nil {
		err = rt.claim(t)
	} else {
		operands[0] = operand{}
		err = rt.take(operands[:], t)
	}
	if err != nil {
		return seen(err)
	}
	defer giveBack(operands[:])

	callers, waiting := &h.storage.maker.account.Callers, int32(1)
	callers.Add(waiting)
	defer func() { callers.Add(-waiting) }()
	in := &engine.Instruction{Work: engine.Nothing}
	in.Read(&h.storage.variable)
	return seen(rt.engine.Hold(h.owner.ctx, in, func() error {
		callers.Add(-waiting)
		if waiting = 0; use == nil {
			return nil
		}
		return use(h.value(in, false))
	}))
}

func checkType[T Element](t *Tensor) error {
	if want := tensor.TypeOf[T](); !t.missing() && t.handle.err == nil && t.DType() != want {
		return fmt.Errorf("the tensor is %v, and cannot be read as %v without a Cast", t, want)
	}
	return nil
}

// ToSlice waits for a tensor, and returns a row-major copy of its elements, or the error that it carries.
func ToSlice[T Element](t *Tensor) (elements []T, err error) {
	if err := checkType[T](t); err != nil {
		return nil, err
	}
	err = t.read(func(v exec.Value) error {
		rt, shape := t.handle.owner.rt, v.Layout.Shape
		if bytes := tensor.Bytes(v.Type, shape.Len()); bytes > len(v.Data) && int64(bytes) > rt.settings.Budget {
			return fmt.Errorf("%w for a copy of %v", ErrTooLarge, t) // a broadcast can be any size
		}
		elements = make([]T, shape.Len())
		return rt.executor.Fetch(tensor.Raw(elements), v)
	})
	return elements, err
}

// View waits for a tensor, and calls use with its row-major elements, which it must neither
// change nor keep. They are the tensor's own memory, unless that is in another order.
func View[T Element](t *Tensor, use func(elements []T) error) error {
	if err := checkType[T](t); err != nil {
		return err
	}
	return t.ViewBytes(func(data []byte) error { return use(tensor.As[T](data)) })
}

// ViewBytes is like [View] for any type, and gives the bytes in the machine's order.
func (t *Tensor) ViewBytes(use func(data []byte) error) error {
	if t.missing() || t.handle.layout.IsRowMajor() {
		return t.read(func(v exec.Value) error { return t.handle.owner.rt.device.View(v.Data, use) })
	}
	owner := t.handle.owner
	s := owner.rt.Scope(owner.ctx)
	defer s.Close() // its one error is the copy's
	return s.Clone(t).ViewBytes(use)
}

// Overwrite waits for the operations that are queued on t, which must be row-major, and calls
// fill to change its bytes in place. It must not keep the slice, or use t meanwhile. If it
// fails, t keeps whatever it wrote.
func (t *Tensor) Overwrite(fill func(data []byte) error) error {
	if t.missing() {
		return errNoTensor
	}
	h, rt := t.handle, t.handle.owner.rt
	if err := rt.claim(t); err != nil {
		return seen(err)
	}
	defer h.storage.unref()
	if !h.layout.IsRowMajor() || tensor.IsBoxed(h.dtype) {
		return fmt.Errorf("%v is no row-major array, and cannot be overwritten as bytes", t)
	}
	in := &engine.Instruction{Work: engine.Nothing}
	in.Update(&h.storage.variable)
	h.storage.version.Add(1)
	return seen(rt.engine.Hold(h.owner.ctx, in, func() error { return rt.device.Change(h.value(in, true).Data, fill) }))
}
