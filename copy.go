package ebb

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// Clone returns a row-major copy of x, with memory of its own.
func (s *Scope) Clone(x *Tensor) *Tensor {
	state := s.state
	if state.tracer != nil {
		return s.apply("Clone", exec.Op{Name: "Identity"}, x)
	}
	operands := make([]operand, 1)
	if err := state.rt.take(operands, x); err != nil {
		return s.refuse("Clone", err)
	}
	defer giveBack(operands)
	h, err := state.rowMajor(x.DType(), x.handle.layout.Shape)
	if err != nil {
		return s.refuse("Clone", err)
	}
	if h.boxShape = x.handle.boxShape; state.recorded(operands) != nil {
		h.origin.Store(x.handle.origin.Load())
	}
	work := state.newTask("Clone", h.storage.size)
	declare(&work.Instruction, operands)
	work.Write(&h.storage.variable)
	work.run = func() error {
		from := operands[0].value(&work.Instruction, false)
		b, err := state.rt.executor.Alloc(work.job(), int64(h.storage.size), from)
		if err != nil {
			return err
		}
		h.storage.fill(b.Bytes(), b)
		return state.rt.executor.Copy(h.value(&work.Instruction, true), from)
	}
	if err := work.push(); err != nil {
		return s.refuse("Clone", err)
	}
	return s.adopt(h)
}

// CopyTo queues a write of src, broadcast, over the elements of dst, which all its views
// see. It comes after the operations that are queued on dst, and before later ones.
// It returns an error only if it cannot be queued. If src fails later, so does dst. It has no gradient.
func (s *Scope) CopyTo(dst, src *Tensor) error {
	state := s.state
	if state.tracer != nil {
		return seen(state.tracer.assign(dst, src))
	}
	if !dst.missing() && !src.missing() && dst.handle.storage == src.handle.storage {
		src = s.Clone(src).Move() // they may overlap
	}
	operands := make([]operand, 2)
	if err := state.rt.take(operands, dst, src); err != nil {
		return seen(state.blame("CopyTo", nil, err))
	}
	defer giveBack(operands)
	to, from := operands[0].handle, operands[1].handle
	err := state.usable()
	switch {
	case to.dtype != from.dtype || tensor.IsBoxed(to.dtype) || !tensor.Covers(to.layout.Shape, from.layout.Shape):
		err = fmt.Errorf("%v does not fit %v", from, to)
	case to.layout.Repeats():
		err = errors.New("the destination is a broadcast, whose elements share memory")
	case err == nil:
		work := state.newTask("CopyTo", tensor.Bytes(to.dtype, to.layout.Shape.Len()))
		work.Bytes = 0
		to.storage.version.Add(1)
		declare(&work.Instruction, operands)
		work.Write(&to.storage.variable)
		work.run = func() error {
			source := from.value(&work.Instruction, false)
			source.Layout = source.Layout.Broadcast(to.layout.Shape)
			return state.rt.executor.Copy(to.value(&work.Instruction, true), source)
		}
		if err = work.push(); err == nil {
			return nil
		}
	}
	return seen(state.blame("CopyTo", nil, err))
}
