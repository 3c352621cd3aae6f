package ebb

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// Inputs are a run's tensors, by the model's names for them.
type Inputs map[string]*Tensor

// Outputs are a run's results, by the model's names for them.
type Outputs map[string]*Tensor

// Run runs the model, and returns when its outputs are ready. They belong to the scope,
// whose context can cancel the run. Inputs are left unchanged, unless they were moved.
//
// A run reserves its whole peak before it starts, and waits its turn for that.
func (m *Model) Run(s *Scope, inputs Inputs) (Outputs, error) {
	tensors, problem := inOrder(m, inputs, func() *Tensor {
		return s.box("Run", tensor.None, tensor.Shape{0}, func([]byte) int { return 0 }).Move()
	})
	if problem != nil {
		tensors = slices.Collect(maps.Values(inputs)) // those that were moved are still released
	} else if s.state.rt != m.rt {
		problem = fmt.Errorf("%s: the scope belongs to another runtime", m.name)
	}
	operands := make([]operand, len(tensors))
	if err := m.rt.take(operands, tensors...); err != nil {
		return nil, seen(err)
	}
	defer giveBack(operands)
	for i := 0; i < len(operands) && problem == nil; i++ {
		problem = accepts(m.name, m.source.Inputs[i], operands[i].dtype, operands[i].shape())
	}
	if problem != nil {
		return nil, problem
	}
	if err := m.enter(); err != nil {
		return nil, err
	}
	defer m.users.Done()

	v := s.invocation(m.name, operands, true).of(m.program, exec.Terms{})
	v.verify = m.source.Verify
	if err := v.do(); err != nil {
		return nil, seen(err)
	}
	outputs := make(Outputs, len(v.outputs))
	for i, p := range m.source.Outputs {
		outputs[p.Name].Release() // a model may list an output twice
		if outputs[p.Name] = v.outputs[i]; v.outputs[i].DType() == tensor.None {
			v.outputs[i].Release()
			delete(outputs, p.Name)
		}
	}
	return outputs, nil
}

// Call is like Run, with tensors in the order of [Model.Inputs] and [Model.Outputs]. An optional one that is absent is nil.
func (m *Model) Call(s *Scope, inputs ...*Tensor) ([]*Tensor, error) {
	named := Inputs{}
	for i, t := range inputs {
		switch {
		case i >= len(m.source.Inputs):
			named[fmt.Sprint("number ", i+1)] = t // for Run to refuse, and to release if it was moved
		case t != nil:
			named[m.source.Inputs[i].Name] = t
		}
	}
	outputs, err := m.Run(s, named)
	if err != nil {
		return nil, err
	}
	results := make([]*Tensor, len(m.source.Outputs))
	for i, p := range m.source.Outputs {
		results[i] = outputs[p.Name]
	}
	return results, nil
}

func accepts(model string, p graph.Port, t DType, shape tensor.Shape) error {
	if t != tensor.None && (p.Type != t && p.Type != tensor.Invalid || !p.Accepts(shape)) {
		return fmt.Errorf("%s: input %q is %v%v, but the model wants %v", model, p.Name, t, shape, p)
	}
	return nil
}
