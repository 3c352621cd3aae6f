package run

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
)

// Invocation is a whole plan as one instruction, which its caller runs. The caller fills in the
// exported fields, and uses it once.
type Invocation struct {
	// Name, if set, starts its errors.
	Name string
	// It runs a Graph, which the caller has entered, or else one Op.
	Graph *Graph
	Op    *exec.Op
	// Program, if set, runs in place of the graph's own.
	Program *plan.Program
	Terms   exec.Terms
	Inputs  []*Tensor
	// Results is how many outputs go to the caller. Those after them are copied over the Assigned
	// inputs, or are saved for the backward pass. The plan itself changes the Updated inputs.
	Results           int
	Assigned, Updated []int
	// Differentiable means that the call is recorded on the tape, if any input requires a gradient.
	Differentiable bool
	// PlanOnly stops once the plan is chosen, and leaves it in Plan, beside the bytes of the inputs and of Go's heap.
	PlanOnly              bool
	Plan                  *exec.Prepared
	InputBytes, HeapBytes int64

	call
	recordAs string // the name of a call of one operator
	operands []operand
}

// Invoke runs an invocation, and returns when its results are ready. If it fails before it has
// started, its moved inputs stay usable.
func (s *Scope) Invoke(v *Invocation) ([]*Tensor, error) {
	v.scope, v.operands = s.state, make([]operand, len(v.Inputs))
	if err := s.state.rt.take(cmp.Or(v.recordAs, v.Name), v.operands, v.Inputs...); err != nil {
		return nil, v.explain(err)
	}
	defer giveBack(v.operands)
	v.settleTerms()
	handles, err := v.run()
	if err != nil && !v.job.Started {
		restoreMoved(v.operands)
	}
	outputs := make([]*Tensor, len(handles))
	for i, h := range handles {
		outputs[i] = s.adopt(h)
	}
	if err != nil || v.PlanOnly {
		releaseAll(outputs)
		return nil, v.explain(err)
	}
	if v.Terms.Gradients != nil {
		s.record(v, outputs)
	}
	releaseAll(outputs[v.Results:])
	return outputs[:v.Results:v.Results], nil
}

// settleTerms decides which gradients the call prepares for, and whether it may overwrite its moved inputs.
func (v *Invocation) settleTerms() {
	if v.Differentiable {
		v.Terms.Gradients = v.scope.wantedGradients(v.operands)
	}
	if v.Terms.Gradients != nil {
		v.Terms.Results, v.Terms.AnyLayout = v.Results, true
	}
	mayDonate := v.Graph != nil && v.Terms.Gradients == nil && v.Assigned == nil && v.Updated == nil
	for i := range v.operands {
		if o := &v.operands[i]; !mayDonate || !o.donated() {
			o.shareAgain() // so that outputs may be views of it
		}
	}
}

// run waits for the inputs, chooses a plan, waits for its memory, executes it and returns its outputs.
func (v *Invocation) run() (_ []*handle, err error) {
	rt := v.scope.rt
	if err := v.begin(); err != nil {
		return nil, err
	}
	defer rt.engine.End(&v.Instruction, nil) // it writes only by Update, so an error stays nowhere
	defer engine.Recover(&err)

	inputs := make([]exec.Value, len(v.operands))
	gather(&v.Instruction, inputs, v.operands)
	defer returnBlocks(inputs, v.operands)

	job := v.startJob()
	defer job.Refund()
	if err := v.choosePlan(job, inputs); err != nil || v.PlanOnly {
		return nil, err
	}
	outputs, err := job.Run()
	if err != nil {
		return nil, err
	}
	v.Plan = job.Plan()

	err = v.writeBack(inputs, outputs)
	handles, boxErr := v.newHandles(outputs)
	if err == nil && v.Graph != nil {
		err = rt.Device.Wait()
	}
	return handles, cmp.Or(err, boxErr)
}

// begin waits for the invocation's turn in its scope, and for the instructions that make its inputs.
func (v *Invocation) begin() error {
	if err := v.scope.beginCall(); err != nil {
		return err
	}
	v.Work = engine.Nothing
	declare(&v.Instruction, v.operands)
	for _, i := range slices.Concat(v.Updated, v.Assigned) {
		v.Update(&v.operands[i].storage.variable)
	}
	return v.scope.stream.Begin(&v.Instruction)
}

func (v *Invocation) choosePlan(job *exec.Job, inputs []exec.Value) error {
	rt := v.scope.rt
	if v.Graph == nil {
		p, err := rt.PrepareOp(job.Context, v.Op, inputs, v.Terms.Gradients)
		rt.Use(job, p, inputs)
		return err
	}
	if r := rt.Config.Rehearsal; r != nil && v.PlanOnly {
		return r.plan(v, cmp.Or(v.Program, v.Graph.Program), inputs)
	}
	job.Verify = v.Graph.Verify
	if err := rt.Choose(job, cmp.Or(v.Program, v.Graph.Program), inputs, v.Terms); err != nil || !v.PlanOnly {
		return err
	}
	v.InputBytes, v.HeapBytes = exec.Footprint(inputs), rt.HeapCharge(v.Graph.Program, v.Terms)
	err := job.ShrinkTo(rt.Capacity() - v.InputBytes - v.HeapBytes - v.otherTensorBytes())
	v.Plan = job.Plan()
	return err
}

// otherTensorBytes returns the bytes of the scope's tensors that are no inputs, which a run has to fit beside.
func (v *Invocation) otherTensorBytes() int64 {
	held, _ := v.scope.rt.Admission.Usage(v.scope.account)
	for _, o := range v.operands {
		if o.storage.maker == v.scope {
			held -= o.storage.charged.Load()
		}
	}
	return max(held-v.job.Paid(), 0)
}

// writeBack copies outputs over the assigned inputs, and notes that the changed inputs have new values.
func (v *Invocation) writeBack(inputs, outputs []exec.Value) (err error) {
	for k, i := range v.Assigned {
		if err == nil {
			err = v.scope.rt.Copy(inputs[i], outputs[v.Results+k])
		}
	}
	for _, i := range slices.Concat(v.Updated, v.Assigned) {
		v.operands[i].storage.version.Add(1)
	}
	return err
}

// newHandles returns a handle for each output. One with no block of its own is a view of an input or of an earlier output.
func (v *Invocation) newHandles(outputs []exec.Value) (handles []*handle, err error) {
	handles = make([]*handle, len(outputs))
	for i, out := range outputs {
		ref := v.Plan.Outputs[i].Ref
		h := &handle{dtype: out.Type, layout: out.Layout, size: len(out.Data), offset: ref.Offset}
		switch {
		case out.Block != nil:
			h = newHandle(v.scope, out.Type, out.Layout, len(out.Block.Bytes()))
			h.storage.fill(out.Block)
			h.offset, h.size = ref.Offset, len(out.Data)
		case h.size == 0:
			h = newHandle(v.scope, out.Type, out.Layout, 0)
		case v.operands[ref.Slot].sole:
			h.storage = handles[slices.IndexFunc(v.Plan.Outputs, func(t plan.Tensor) bool { return t.Slot == ref.Slot && t.Size > 0 })].storage
			h.storage.ref()
		default:
			h.storage, h.offset = v.operands[ref.Slot].storage, v.operands[ref.Slot].offset+ref.Offset
			h.storage.ref()
		}
		handles[i] = h
		if tensor.IsBoxed(out.Type) {
			err = errors.Join(err, v.scope.rt.Device.View(out.Data, func(data []byte) error {
				h.boxShape = new(box.Shape(&tensor.Dense{Type: out.Type, Shape: out.Layout.Shape, Data: data}))
				return nil
			}))
		}
	}
	return handles, err
}

// explain names the invocation in an error, unless that came with an input.
func (v *Invocation) explain(err error) error {
	if _, inherited := errors.AsType[*fault](err); err == nil || inherited || v.Name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", v.Name, err)
}

func releaseAll(tensors []*Tensor) {
	for _, t := range tensors {
		t.Release()
	}
}
