package ebb

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/mem"
)

// Spec describes an input that a plan is for.
type Spec struct {
	Shape []int
	// Data is optional: the input's row-major bytes. It matters only for a small input
	// that decides a shape or a branch.
	Data []byte

	absent bool
}

// Plan is the memory that one run takes, in bytes, for the runtime's budget and threads and
// this machine's instruction set.
type Plan struct {
	// Peak is the most that the run holds at once, inputs and weights included.
	Peak int64
	// Weights are those that stay in memory. Each run reads Streamed bytes of others from the file.
	Weights, Streamed int64

	Inputs, Scratch, Outputs int64
	// Arena holds the values between operators. Live is the most of them that are in use
	// at once, which no arena could be smaller than.
	Arena, Live int64

	// Recomputed is how many forward operators a step of training runs twice to fit.
	Recomputed int
	// Slowdown estimates the run's time as a multiple of what it would be with memory to spare.
	Slowdown float64
	// Exact is false if some sizes depend on data. The figures leave those out.
	Exact bool
	// OnCPU names the operators that run on the CPU because the GPU has no kernel for them.
	OnCPU []string

	report *report.Report
}

// Plan says what a run with such inputs would take, without running or allocating anything.
// If the model does not fit the budget as it is, the plan reorders it, streams weights
// and tiles operators, as far as it must. If even that is not enough, Plan returns the
// leanest plan together with [ErrTooLarge].
func (m *Model) Plan(inputs map[string]Spec) (*Plan, error) {
	p, err := m.plan(inputs, m.rt.executor.Capacity())
	if err != nil {
		return nil, err
	}
	return p, m.rt.checkFit(p)
}

func (rt *Runtime) checkFit(p *Plan) error {
	if p.Peak <= rt.executor.Capacity() {
		return nil
	}
	return fmt.Errorf("%s: %w", p.report.Model, p.report.Plan.Blame(&mem.Error{Kind: ErrTooLarge, Need: p.Peak, Stats: rt.executor.Pool.Stats()}))
}

// MinBudget returns the least budget that admits a run with such inputs. A run in that
// budget peaks at exactly that, and every larger budget runs, with the same results.
func (m *Model) MinBudget(inputs map[string]Spec) (int64, error) {
	p, err := m.plan(inputs, 0)
	if err != nil {
		return 0, err
	}
	return p.Peak, nil
}

func (m *Model) plan(inputs map[string]Spec, capacity int64) (*Plan, error) {
	values, err := m.describe(inputs)
	if err == nil {
		err = m.enter()
	}
	if err != nil {
		return nil, err
	}
	defer m.users.Done()
	own := exec.Footprint(values)
	p, err := m.rt.executor.Prepare(m.program, values, exec.Terms{Limit: max(capacity-own, 1)})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	return m.rt.describe(m.name, own, p), nil
}

func (rt *Runtime) describe(name string, own int64, p *exec.Prepared) *Plan {
	out := &Plan{
		Peak: own + p.Total(), Weights: p.WeightBytes, Streamed: p.Tradeoffs.Streamed, Inputs: own, Scratch: p.Scratch,
		Arena: p.Arena, Live: p.Live, Slowdown: p.Tradeoffs.Slowdown, Exact: !p.Dynamic, Recomputed: p.Tradeoffs.Recomputed, OnCPU: p.OnHost(),
		report: &report.Report{Model: name, Budget: rt.settings.Budget, Inputs: own, Plan: p.Plan},
	}
	for _, t := range p.Outputs {
		out.Outputs += int64(t.Size)
	}
	return out
}

func (m *Model) describe(inputs map[string]Spec) ([]exec.Value, error) {
	specs, err := inOrder(m, inputs, func() Spec { return Spec{absent: true} })
	if err != nil {
		return nil, err
	}
	values := make([]exec.Value, len(specs))
	for i, spec := range specs {
		port, shape := m.source.Inputs[i], tensor.Shape(spec.Shape)
		if spec.absent {
			values[i] = exec.Value{Type: tensor.None, Layout: tensor.RowMajor(tensor.Shape{0})}
			continue
		}
		if err := accepts(m.name, port, port.Type, shape); err != nil {
			return nil, err
		}
		err := shape.Check()
		switch {
		case port.Type.Size() == 0:
			err = errors.New("it is no tensor or sequence of a known type")
		case tensor.IsBoxed(port.Type): // its size depends on data
			shape, spec.Data = tensor.Shape{1}, nil
		case err == nil && spec.Data != nil && len(spec.Data) != tensor.Bytes(port.Type, shape.Len()):
			err = fmt.Errorf("%d bytes do not fill %v%v", len(spec.Data), port.Type, shape)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: input %q: %w", m.name, port.Name, err)
		}
		values[i] = exec.Value{Type: port.Type, Layout: tensor.RowMajor(shape), Data: slices.Clone(spec.Data)}
	}
	return values, nil
}

// String describes the plan for people: the peak by purpose, the values alive at the peak,
// and what the budget made it do.
func (p *Plan) String() string {
	if p.report == nil {
		return "no plan"
	}
	return p.report.Text()
}

// WriteReport writes one self-contained HTML page, with the run's memory over time and a map of its arena.
func (p *Plan) WriteReport(w io.Writer) error {
	if p.report == nil {
		return errors.New("the plan did not come from a model")
	}
	return p.report.WriteHTML(w)
}
