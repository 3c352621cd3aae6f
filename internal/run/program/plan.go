package program

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/mem"
)

// Spec describes an input that a plan is for. Data is optional.
type Spec struct {
	Shape []int
	Data  []byte
}

// Plan returns the plan that a run on such inputs would prefer within capacity bytes, or else the smallest.
func (m *Model) Plan(ctx context.Context, inputs map[string]*Spec, capacity int64) (*report.Report, error) {
	m, err := modelFor(ctx, m, inputs)
	if err != nil {
		return nil, err
	}
	specs, err := inOrder(m, inputs, func() *Spec { return nil })
	if err != nil {
		return nil, err
	}
	values := make([]exec.Value, len(specs))
	for i, spec := range specs {
		values[i], err = m.valueFor(m.Source.Inputs[i], spec)
		if err != nil {
			return nil, err
		}
	}
	if err := m.Enter(); err != nil {
		return nil, err
	}
	defer m.Leave()
	rt, inputBytes := m.Runtime(), exec.Footprint(values)
	heap := rt.HeapCharge(m.program(), exec.Terms{})
	p, err := rt.Prepare(ctx, m.program(), values, exec.Terms{Limit: max(capacity-inputBytes-heap, 1)})
	if err != nil {
		return nil, explainFailure(fmt.Errorf("%s: %w", m.Name, err), m.Source.Inputs, func(i int) []int { return values[i].Layout.Shape })
	}
	return &report.Report{Model: m.Name, Budget: rt.Config.Budget, Inputs: inputBytes, Heap: heap, Plan: p.Plan}, nil
}

// valueFor returns what the planner needs of an input, which is absent if spec is nil.
func (m *Model) valueFor(port graph.Port, spec *Spec) (exec.Value, error) {
	if spec == nil {
		return exec.Value{Type: tensor.None, Layout: tensor.RowMajor(tensor.Shape{0})}, nil
	}
	shape, data := tensor.Shape(spec.Shape), spec.Data
	if err := accepts(m.Name, port, port.Type, shape); err != nil {
		return exec.Value{}, err
	}
	err := shape.Check()
	switch {
	case port.Type.Size() == 0:
		err = errors.New("it is no tensor or sequence of a known type")
	case tensor.IsBoxed(port.Type): // its size depends on data
		shape, data = tensor.Shape{1}, nil
	case err == nil && data != nil && len(data) != tensor.Bytes(port.Type, shape.Len()):
		err = fmt.Errorf("%d bytes do not fill %v%v", len(data), port.Type, shape)
	}
	if err != nil {
		return exec.Value{}, fmt.Errorf("%s: input %q: %w", m.Name, port.Name, err)
	}
	return exec.Value{Type: port.Type, Layout: tensor.RowMajor(shape), Data: slices.Clone(data)}, nil
}

// CheckFit fails with [mem.ErrTooLarge] if the runtime's budget cannot hold a plan and its inputs.
func CheckFit(rt *run.Runtime, r *report.Report) error {
	if peak := r.Peak(); peak > rt.Capacity() {
		return fmt.Errorf("%s: %w", r.Model, r.Plan.Blame(&mem.Error{Kind: mem.ErrTooLarge, Need: peak, Stats: rt.Pool.Stats()}))
	}
	return nil
}
