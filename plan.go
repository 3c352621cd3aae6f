package ebb

import (
	"context"
	"errors"
	"io"
	"maps"

	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
)

// Spec describes an input that a plan is for.
type Spec struct {
	Shape []int
	// Data is optional: the input's row-major bytes. It matters only for a small input
	// that decides a shape or a branch.
	Data []byte

	_ struct{} // so that fields can be added
}

// Plan is the memory that one run takes, in bytes, for the runtime's budget and threads and
// this machine's instruction set.
type Plan struct {
	// Peak is the most that the run holds at once, inputs and weights included.
	Peak int64
	// Weights are those that stay in memory. Each run reads Streamed bytes of others from the file.
	Weights, Streamed int64

	Inputs, Scratch, Outputs int64
	// Heap is what is charged for graphs and plans on Go's heap. It is 0 unless they have thousands of nodes.
	Heap int64
	// Arena holds the values between operators. Live is the most of them that are in use
	// at once, which no arena could be smaller than.
	Arena, Live int64

	// Recomputed is how many forward operators a step of training runs twice to fit.
	Recomputed int
	// Slowdown estimates the run's time as a multiple of what it would be in an ample budget.
	Slowdown float64
	// Exact is false if some sizes depend on data. The figures leave those out, so Peak is a lower bound.
	Exact bool
	// OnCPU names the operators that run on the CPU because the GPU has no kernel for them.
	OnCPU []string
	// MinBudget is 0 unless the caller sets it for [Plan.WriteReport] to show. The report of a model that is still open finds it itself.
	MinBudget int64

	report        *report.Report
	findMinBudget func() (int64, error) // or nil
}

// Plan says what a run with such inputs would take, without running or allocating anything.
// If the model does not fit the budget as it is, the plan reorders it, streams weights
// and tiles operators, as far as it must. If even that is not enough, Plan returns the
// smallest plan together with [ErrTooLarge].
func (m *Model) Plan(inputs map[string]Spec) (*Plan, error) {
	return m.PlanContext(context.Background(), inputs)
}

// PlanContext is like Plan, and gives up when ctx ends.
func (m *Model) PlanContext(ctx context.Context, inputs map[string]Spec) (*Plan, error) {
	rt := m.core.Runtime()
	r, err := m.core.Plan(ctx, innerSpecs(inputs), rt.Capacity())
	p, err := newPlan(rt, r, err)
	if p != nil {
		inputs = maps.Clone(inputs)
		p.findMinBudget = func() (int64, error) { return m.MinBudget(inputs) }
	}
	return p, err
}

// MinBudget returns the smallest budget that admits a run with such inputs. A run in that
// budget peaks at exactly that, and every larger budget runs, with the same results.
// If the plan is not [Plan.Exact], the figure is only a lower bound.
func (m *Model) MinBudget(inputs map[string]Spec) (int64, error) {
	r, err := m.core.Plan(context.Background(), innerSpecs(inputs), 0)
	if err != nil {
		return 0, err
	}
	return r.Peak(), nil
}

func innerSpecs(inputs map[string]Spec) map[string]*program.Spec {
	specs := make(map[string]*program.Spec, len(inputs))
	for name, spec := range inputs {
		specs[name] = &program.Spec{Shape: spec.Shape, Data: spec.Data}
	}
	return specs
}

// newPlan returns the figures of a report, with [ErrTooLarge] if they exceed the budget.
func newPlan(rt *run.Runtime, r *report.Report, err error) (*Plan, error) {
	if err != nil {
		return nil, err
	}
	p := r.Plan
	out := &Plan{
		Peak: r.KnownPeak(), Heap: r.Heap, Weights: p.WeightBytes + p.CallWeightBytes, Streamed: p.Tradeoffs.Streamed, Inputs: r.Inputs, Scratch: p.Scratch,
		Arena: p.Arena, Live: p.Live, Slowdown: p.Tradeoffs.Slowdown, Exact: !p.Dynamic, Recomputed: p.Tradeoffs.Recomputed, OnCPU: p.OnHost(),
		report: r,
	}
	for _, t := range p.Outputs {
		out.Outputs += int64(t.Size)
	}
	return out, program.CheckFit(rt, r)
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
	minBudget := p.MinBudget
	if minBudget == 0 && p.findMinBudget != nil {
		minBudget, _ = p.findMinBudget() // the page is of use without it
	}
	return p.report.WriteHTML(w, minBudget)
}
