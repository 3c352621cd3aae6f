package ebb

import (
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// An operation is one operator on eager tensors. It is planned when it is queued, as a
// model of one node, and takes its memory when it runs.
type operation struct {
	queued
	kernel target.Call // outlasts the rest, when the operation is used again
}

type queued struct {
	call
	plan     *exec.Prepared
	operands []operand
	values   []exec.Value
	result   *storage

	operandRoom [2]operand
	valueRoom   [2]exec.Value
}

func (o *operation) Run() error {
	o.gather(o.values, o.operands)
	defer restore(o.values, o.operands)
	b, err := o.scope.rt.executor.RunOp(o.job(), o.plan, o.values, &o.kernel)
	if err == nil && b != nil {
		o.result.fill(b.Bytes(), b)
	}
	return err
}

// apply queues an operator of the table. Its errors are in the name of a method.
func (s *Scope) apply(method string, op exec.Op, tensors ...*Tensor) *Tensor {
	rt := s.state.rt
	if t := s.state.tracer; t != nil {
		return t.apply(method, &op, tensors)[0]
	}
	o, n := rt.operations.Get().(*operation), len(tensors)
	o.scope, o.name = s.state, method
	o.operands, o.values = slices.Grow(o.operandRoom[:0], n)[:n], slices.Grow(o.valueRoom[:0], n)[:n]
	var h *handle
	err := rt.take(o.operands, tensors...)
	if err == nil {
		if wanted := s.state.recorded(o.operands); wanted != nil && op.Name != "Detach" {
			defer giveBack(o.operands)
			return s.applyNow(method, op, o.operands, wanted)[0]
		}
		h, err = o.start(&op)
		giveBack(o.operands)
	}
	if o.from == nil { // it was not queued, so nothing refers to it
		o.queued = queued{}
		rt.operations.Put(o)
	}
	if err != nil {
		return s.refuse(method, err)
	}
	return s.adopt(h)
}

// applyAll is like apply, for an operator with several results.
func (s *Scope) applyAll(method string, op exec.Op, tensors ...*Tensor) []*Tensor {
	if t := s.state.tracer; t != nil {
		return t.apply(method, &op, tensors)
	}
	operands := make([]operand, len(tensors))
	if err := s.state.rt.take(operands, tensors...); err != nil {
		return slices.Repeat([]*Tensor{s.refuse(method, err)}, 1+op.Extra)
	}
	defer giveBack(operands)
	return s.applyNow(method, op, operands, s.state.recorded(operands))
}

// applyNow runs an operator in its caller, as the forward half of a differentiable call if any gradient is wanted.
func (s *Scope) applyNow(method string, op exec.Op, operands []operand, wanted []int) []*Tensor {
	v := s.invocation("", operands, false)
	v.results, v.whole, v.prepare = 1+op.Extra, false, func(inputs []exec.Value) (*exec.Prepared, error) {
		return s.state.rt.executor.PrepareOp(&op, inputs, wanted)
	}
	if err := v.do(); err != nil {
		return slices.Repeat([]*Tensor{s.refuse(method, err)}, v.results)
	}
	if wanted != nil {
		v.record(method, nil, wanted)
	}
	return v.finish()
}

// start plans the operation, pushes it unless it is a view, and returns its result.
func (o *operation) start(op *exec.Op) (_ *handle, err error) {
	rt, n, bytes := o.scope.rt, len(o.operands), 0
	for i, x := range o.operands {
		o.values[i].Type, o.values[i].Layout, o.values[i].Donated = x.dtype, x.layout, x.donated()
		bytes += x.size
	}
	if err := o.scope.usable(); err != nil {
		return nil, err
	}
	if o.plan, err = rt.executor.PrepareOp(op, o.values, nil); err != nil {
		return nil, err
	}
	out := &o.plan.Outputs[0]
	if out.Type == tensor.Invalid || tensor.IsBoxed(out.Type) {
		return nil, errors.New("only models compute with strings and sequences")
	}
	if out.Slot < n && len(o.plan.Steps) == 0 {
		base := &o.operands[out.Slot]
		offset := base.offset + out.Offset
		return &handle{storage: base.share(), dtype: out.Type, layout: out.Layout, offset: offset, size: out.Size}, nil
	}
	h := newHandle(o.scope, out.Type, out.Layout, out.Size)
	o.Work, o.result, o.Bytes, o.Small = o, h.storage, o.plan.Need, bytes+out.Size <= smallBytes && o.plan.Flops <= smallFlops
	declare(&o.Instruction, o.operands)
	if o.Write(&o.result.variable); o.Bytes > smallBytes {
		rt.quota.Expect(o.Bytes)
	}
	return h, o.push()
}
