package run

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/mem"
)

// Clone returns a row-major copy of x, with memory of its own.
func (s *Scope) Clone(x *Tensor) *Tensor {
	state := s.state
	if state.tracer != nil {
		return s.Apply("Clone", exec.Op{Name: "Identity"}, x)
	}
	operands := make([]operand, 1)
	if err := state.rt.take("Clone", operands, x); err != nil {
		return s.Refuse("Clone", err)
	}
	defer giveBack(operands)
	h, err := state.rowMajor(x.DType(), x.handle.layout.Shape)
	if err == nil {
		err = state.pushClone(h, operands)
	}
	if err != nil {
		restoreMoved(operands)
		return s.Refuse("Clone", err)
	}
	return s.adopt(h)
}

func (s *scope) pushClone(h *handle, operands []operand) error {
	source := operands[0]
	h.boxShape = source.boxShape
	if s.wantedGradients(operands) != nil {
		h.setOrigin(source.origin.Load())
	}
	work := s.newTask("Clone", h.storage.size)
	declare(&work.Instruction, operands)
	work.Write(&h.storage.variable)
	work.run = func() error {
		from := source.value(&work.Instruction, false)
		err := work.allocate(h.storage, func() error { return s.rt.Copy(h.value(&work.Instruction, true), from) }, from)
		if errors.Is(err, mem.ErrOutOfMemory) {
			restoreMoved(operands)
		}
		return err
	}
	return work.push()
}

// CopyTo queues a write of src, broadcast, over the elements of dst.
func (s *Scope) CopyTo(dst, src *Tensor) error {
	state := s.state
	src = s.literalAs("CopyTo", src, dst.DType())
	if state.tracer != nil {
		return Seen(state.tracer.Assign(dst, src))
	}
	if !dst.missing() && !src.missing() && dst.handle.storage == src.handle.storage {
		src = s.Clone(src).Move() // they may overlap
		defer src.Release()
	}
	operands := make([]operand, 2)
	if err := state.rt.take("CopyTo", operands, dst, src); err != nil {
		return Seen(state.blame("CopyTo", nil, err))
	}
	defer giveBack(operands)
	if err := state.pushCopy(operands); err != nil {
		restoreMoved(operands)
		return Seen(state.blame("CopyTo", nil, err))
	}
	return nil
}

func (s *scope) pushCopy(operands []operand) error {
	to, from := operands[0].handle, operands[1].handle
	if to.dtype != from.dtype || tensor.IsBoxed(to.dtype) || !tensor.Covers(to.layout.Shape, from.layout.Shape) {
		return fmt.Errorf("%v does not fit %v", from, to)
	}
	if to.layout.Repeats() {
		return errors.New("the destination is a broadcast, whose elements share memory")
	}
	if err := s.beginCall(); err != nil {
		return err
	}
	work := s.newTask("CopyTo", tensor.Bytes(to.dtype, to.layout.Shape.Len()))
	work.Bytes = 0 // it allocates nothing
	to.storage.version.Add(1)
	declare(&work.Instruction, operands[1:])
	work.Overwrite(&to.storage.variable)
	work.run = func() error {
		source := from.value(&work.Instruction, false)
		source.Layout = source.Layout.Broadcast(to.layout.Shape)
		return s.rt.Copy(to.value(&work.Instruction, true), source)
	}
	return work.push()
}
