package ebb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// An invocation is a whole plan as one instruction, which its caller runs.
type invocation struct {
	call
	owner    *Scope
	operands []operand
	prepare  func(inputs []exec.Value) (*exec.Prepared, error)
	verify   func() error
	// The plan changes the updated operands itself. Its outputs from results on are copied over the assigned ones.
	updated, assigned []int
	results           int
	// dry stops once the plan is made.
	dry bool
	// inUse is what all scopes held when the run was refused, if it was.
	inUse int64

	plan      *exec.Prepared
	footprint int64
	outputs   []*Tensor
}

// of makes the invocation run a program.
func (v *invocation) of(program *plan.Program, terms exec.Terms) *invocation {
	v.prepare = func(inputs []exec.Value) (*exec.Prepared, error) { return v.fit(program, inputs, terms) }
	return v
}

// invocation starts one. Operands that cannot be donated become ordinary again, so that outputs may be views of them.
func (s *Scope) invocation(name string, operands []operand, donate bool) *invocation {
	for i := range operands {
		if o := &operands[i]; o.sole && (!donate || !o.donated()) {
			o.storage.refs.Store(1)
			o.sole = false
		}
	}
	return &invocation{call: call{scope: s.state, name: name, whole: true}, owner: s, operands: operands}
}

func (v *invocation) do() error {
	if err := v.scope.usable(); err != nil {
		return err
	}
	v.Work = v
	declare(&v.Instruction, v.operands)
	for _, i := range slices.Concat(v.updated, v.assigned) {
		v.Update(&v.operands[i].storage.variable)
	}
	return v.scope.stream.Do(&v.Instruction)
}

// Explain implements engine.Work. The error goes straight to the caller.
func (v *invocation) Explain(cause error) error {
	if v.name == "" {
		return cause
	}
	return fmt.Errorf("%s: %w", v.name, cause)
}

// Run implements engine.Work.
func (v *invocation) Run() (err error) {
	rt, inputs := v.scope.rt, make([]exec.Value, len(v.operands))
	v.gather(inputs, v.operands)
	defer restore(inputs, v.operands)
	if v.plan, err = v.prepare(inputs); err != nil || v.dry {
		return err
	}
	rt.quota.Expect(v.plan.Total())
	outputs, err := v.execute(inputs)
	if err != nil {
		return err
	}
	for k, i := range v.assigned {
		if err == nil {
			err = rt.executor.Copy(inputs[i], outputs[v.results+k])
		}
	}
	for _, i := range slices.Concat(v.updated, v.assigned) {
		v.operands[i].storage.version.Add(1)
	}
	if err = cmp.Or(err, v.adoptOutputs(outputs)); err == nil && v.whole {
		err = rt.device.Wait()
	}
	return err
}

// adoptOutputs makes tensors of the outputs. One with no block of its own is a view of an input or of an earlier output.
func (v *invocation) adoptOutputs(outputs []exec.Value) (err error) {
	handles := make([]*handle, len(outputs))
	for i, out := range outputs {
		ref := v.plan.Outputs[i].Ref
		h := &handle{dtype: out.Type, layout: out.Layout, size: len(out.Data), offset: ref.Offset}
		switch {
		case out.Block != nil:
			h = newHandle(v.scope, out.Type, out.Layout, len(out.Block.Bytes()))
			h.storage.fill(out.Block.Bytes(), out.Block)
			h.offset, h.size = ref.Offset, len(out.Data)
		case h.size == 0:
			h = newHandle(v.scope, out.Type, out.Layout, 0)
		case v.operands[ref.Slot].sole:
			h.storage = handles[slices.IndexFunc(v.plan.Outputs, func(t plan.Tensor) bool { return t.Slot == ref.Slot && t.Size > 0 })].storage
			h.storage.ref()
		default:
			h.storage, h.offset = v.operands[ref.Slot].storage, v.operands[ref.Slot].offset+ref.Offset
			h.storage.ref()
		}
		if handles[i] = h; tensor.IsBoxed(out.Type) {
			err = errors.Join(err, v.scope.rt.device.View(out.Data, func(data []byte) error {
				h.boxShape = new(box.Shape(&tensor.Dense{Type: out.Type, Shape: out.Layout.Shape, Data: data}))
				return nil
			}))
		}
	}
	for _, h := range handles {
		v.outputs = append(v.outputs, v.owner.adopt(h))
	}
	return err
}
