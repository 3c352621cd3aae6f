package run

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
	operationState
	kernel target.Call // outlasts the rest, when the operation is used again
}

type operationState struct {
	call
	plan     *exec.Prepared
	operands []operand
	values   []exec.Value
	result   *storage

	// Most operators have two operands at most, and need no allocation for them.
	inlineOperands [2]operand
	inlineValues   [2]exec.Value
}

// Run implements engine.Work.
func (o *operation) Run() error {
	gather(&o.Instruction, o.values, o.operands)
	defer returnBlocks(o.values, o.operands)
	block, err := o.scope.rt.RunOp(o.startJob(), o.plan, o.values, &o.kernel)
	switch {
	case err != nil && !o.job.Started:
		restoreMoved(o.operands)
	case err == nil && block != nil:
		o.result.fill(block)
	}
	return err
}

// Apply queues an operator that has one result. Its errors are in the name of a method. It may change the list of tensors.
func (s *Scope) Apply(method string, op exec.Op, tensors ...*Tensor) *Tensor {
	rt := s.state.rt
	if n := len(tensors); n > 1 && tensors[n-1].DType() != tensors[n-2].DType() {
		s.matchScalars(method, op.Name, tensors)
	}
	if s.state.tracer != nil {
		return s.state.tracer.Apply(method, op.Graph(len(tensors)), slices.Clone(tensors))[0]
	}
	if op.Name != "Detach" && s.state.records(tensors) {
		return s.ApplyAll(method, op, tensors...)[0]
	}
	o, n := rt.operations.Get().(*operation), len(tensors)
	o.scope, o.name = s.state, method
	o.operands, o.values = slices.Grow(o.inlineOperands[:0], n)[:n], slices.Grow(o.inlineValues[:0], n)[:n]
	var h *handle
	err := rt.take(method, o.operands, tensors...)
	if err == nil {
		h, err = o.start(&op)
		if err != nil {
			restoreMoved(o.operands)
		}
		giveBack(o.operands)
	}
	if o.from == nil { // it was not queued, so nothing refers to it
		o.operationState = operationState{}
		rt.operations.Put(o)
	}
	if err != nil {
		return s.Refuse(method, err)
	}
	return s.adopt(h)
}

// ApplyAll is like Apply for an operator with any number of results, which it runs in the caller.
func (s *Scope) ApplyAll(method string, op exec.Op, tensors ...*Tensor) []*Tensor {
	if s.state.tracer != nil {
		return s.state.tracer.Apply(method, op.Graph(len(tensors)), slices.Clone(tensors))
	}
	results, err := s.Invoke(&Invocation{Op: &op, Inputs: slices.Clone(tensors), Results: 1 + op.Extra, Differentiable: true, recordAs: method})
	if err != nil {
		return slices.Repeat([]*Tensor{s.Refuse(method, err)}, 1+op.Extra)
	}
	return results
}

// start plans the operation, pushes it unless it is a view, and returns its result.
func (o *operation) start(op *exec.Op) (_ *handle, err error) {
	n, bytes := len(o.operands), 0
	for i, x := range o.operands {
		o.values[i].Type, o.values[i].Layout, o.values[i].Donated = x.dtype, x.layout, x.donated()
		bytes += x.size
	}
	if err := o.scope.beginCall(); err != nil {
		return nil, err
	}
	o.plan, err = o.scope.rt.PrepareOp(o.scope.ctx, op, o.values, nil)
	if err != nil {
		return nil, err
	}
	out := &o.plan.Outputs[0]
	if out.Type == tensor.Invalid || tensor.IsBoxed(out.Type) {
		return nil, errors.New("only models compute with strings and sequences")
	}
	if out.Slot < n && len(o.plan.Steps) == 0 {
		base := &o.operands[out.Slot]
		offset := base.offset + out.Offset
		return &handle{storage: base.transfer(), dtype: out.Type, layout: out.Layout, offset: offset, size: out.Size}, nil
	}
	h := newHandle(o.scope, out.Type, out.Layout, out.Size)
	o.Work, o.result, o.Bytes, o.Small = o, h.storage, o.plan.Need, bytes+out.Size <= smallBytes && o.plan.Flops <= smallFlops
	declare(&o.Instruction, o.operands)
	o.Write(&o.result.variable)
	return h, o.push()
}
