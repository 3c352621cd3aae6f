package run

import (
	"fmt"
	"io"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/mem"
)

// hold waits for the instructions that are queued on a tensor, and keeps later ones from it while use runs.
func (h *handle) hold(write bool, use func(exec.Value) error) error {
	// The caller waits for the scope that makes the tensor, which admission has to know.
	in := &engine.Instruction{Work: engine.Nothing, Observer: h.storage.maker}
	if write {
		in.Update(&h.storage.variable)
	} else {
		in.Read(&h.storage.variable)
	}
	return Seen(h.owner.rt.engine.Hold(h.owner.ctx, in, func() error { return use(h.value(in, write)) }))
}

// peek is hold for a use that is not the last, and so leaves a moved tensor alone.
func (t *Tensor) peek(write bool, use func(exec.Value) error) error {
	if t.missing() {
		return ErrNoTensor
	}
	if err := t.handle.owner.rt.reference(t); err != nil {
		return Seen(err)
	}
	defer t.handle.storage.unref()
	return t.handle.hold(write, use)
}

// read is hold for a use that releases a moved tensor.
func (t *Tensor) read(call string, use func(exec.Value) error) error {
	if t.missing() {
		return ErrNoTensor
	}
	var operands [1]operand
	if err := t.handle.owner.rt.take(call, operands[:], t); err != nil {
		return Seen(err)
	}
	defer giveBack(operands[:])
	return t.handle.hold(false, use)
}

// Err waits until t is computed, and returns the error that it carries.
func (t *Tensor) Err() error { return t.peek(false, func(exec.Value) error { return nil }) }

// CheckType fails if t is a tensor of another type.
func CheckType[T tensor.Element](t *Tensor) error {
	if want := tensor.TypeOf[T](); t.Refusal() == nil && t.DType() != want {
		return fmt.Errorf("the tensor is %v, and cannot be read as %v without a Cast", t, want)
	}
	return nil
}

// ToSlice waits for a tensor, and returns a row-major copy of its elements.
func ToSlice[T tensor.Element](t *Tensor) (elements []T, err error) {
	if err := CheckType[T](t); err != nil {
		return nil, err
	}
	err = t.read("ToSlice", func(v exec.Value) error {
		rt, shape := t.handle.owner.rt, v.Layout.Shape
		if bytes := tensor.Bytes(v.Type, shape.Len()); bytes > len(v.Data) && int64(bytes) > rt.Config.Budget {
			return fmt.Errorf("%w for a copy of %v", mem.ErrTooLarge, t) // a broadcast can be any size
		}
		elements = make([]T, shape.Len())
		return rt.Fetch(tensor.Raw(elements), v)
	})
	return elements, err
}

// ViewBytes waits for a tensor, and lends use its row-major bytes.
func (t *Tensor) ViewBytes(use func(data []byte) error) error {
	if t.missing() || t.handle.layout.IsRowMajor() {
		return t.read("View", func(v exec.Value) error { return t.handle.owner.rt.Device.View(v.Data, use) })
	}
	// The copy does not queue behind the owner's other work, but it is on the owner's account.
	owner := t.handle.owner
	state := &scope{ctx: owner.ctx, account: owner.account}
	state.sited.Do(func() {})
	s := owner.rt.newScope(state)
	defer func() { _ = s.closeTensors() }() // its one error is the copy's
	return s.Clone(t).ViewBytes(use)
}

// WriteBytes writes a tensor's row-major bytes.
func (t *Tensor) WriteBytes(w io.Writer) error {
	return t.ViewBytes(func(data []byte) error {
		_, err := w.Write(data)
		return err
	})
}

// Overwrite waits for a row-major tensor, and lends change its bytes.
func (t *Tensor) Overwrite(change func(data []byte) error) error {
	if t.Refusal() == nil && (!t.handle.layout.IsRowMajor() || tensor.IsBoxed(t.DType())) {
		return fmt.Errorf("%v is no row-major array, and cannot be overwritten as bytes", t)
	}
	return t.peek(true, func(v exec.Value) error {
		t.handle.storage.version.Add(1)
		return t.handle.owner.rt.Device.Change(v.Data, change)
	})
}
