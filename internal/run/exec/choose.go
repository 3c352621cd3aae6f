package exec

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
)

// Smaller plans are made for limits that are this many even steps below the budget, so that a
// model has few of them, however the free memory varies.
const limitSteps = 16

// Choose makes a job run a program, with the plan for all that its inputs leave of the budget, or for terms.Limit
// if that is set and less. That plan does not depend on what other callers do, so latency stays predictable.
// The caller must Refund the job, also after an error.
func (e *Executor) Choose(j *Job, program *plan.Program, inputs []Value, terms Terms) error {
	j.begin(e, inputs)
	j.run = &run{program: program, terms: terms, heap: e.HeapCharge(program, terms)}
	return j.planForWholeBudget()
}

func (j *Job) planForWholeBudget() (err error) {
	r := j.run
	r.defers = true
	r.preferred, err = j.preferredPlan()
	r.defers = false
	if errors.Is(err, errBacklog) {
		r.preferred, err = j.planInTurn()
	}
	r.plan = r.preferred
	return err
}

func (j *Job) preferredPlan() (*Prepared, error) {
	return j.planFor(min(j.limit(), cmp.Or(j.run.terms.Limit, j.limit())))
}

// Use makes a job run one particular plan.
func (e *Executor) Use(j *Job, p *Prepared, inputs []Value) {
	j.begin(e, inputs)
	j.run = &run{preferred: p, plan: p}
}

// Plan returns the job's plan, which may change until it has run.
func (j *Job) Plan() *Prepared { return j.run.plan }

// limit returns the most that the job could ever get beside what is fixed.
func (j *Job) limit() int64 { return j.Capacity() - j.fixed() }

// fixed returns the bytes that the job needs whatever its plan: its inputs and its part of Go's heap.
func (j *Job) fixed() int64 { return Footprint(j.inputs) + j.run.heap }

// planFor returns the fastest of the cached sizes of plan that needs at most bytes, or else the smallest.
func (j *Job) planFor(bytes int64) (*Prepared, error) {
	r := j.run
	if r.program == nil {
		return r.plan, nil
	}
	terms := r.terms
	terms.Limit = RoundLimit(bytes, j.limit())
	return j.prepare(j.Context, r.program, j.inputs, terms, j)
}

// RoundLimit rounds bytes down to one of the limits that plans are made for, if a run could get at most whole.
func RoundLimit(bytes, whole int64) int64 {
	step := max(whole/limitSteps, pages.Size)
	return max(whole-(whole-bytes+step-1)/step*step, 1)
}

// ShrinkTo exchanges the job's plan for a smaller one if it needs more than bytes, and there is one.
func (j *Job) ShrinkTo(bytes int64) error {
	if j.run.plan.Total() <= bytes {
		return nil
	}
	smaller, err := j.planFor(bytes)
	if err == nil && smaller.Total() < j.run.plan.Total() {
		j.run.plan = smaller
	}
	return err
}

// admit waits until the job has the memory of a plan. That is the preferred one, unless
// waiting will not bring enough for it.
func (j *Job) admit() error {
	if err := j.injectedFault(); err != nil {
		return err
	}
	r, limit := j.run, j.limit()
	// Where sizes depend on data, the last run is the best guess of what the plan leaves out.
	expected := max(r.required, r.preferred.learnedNeed.Load())
	if expected > 0 {
		if err := j.ShrinkTo(limit - expected); err != nil {
			return err
		}
	}
	if need := r.plan.Total() + r.required; need > limit {
		err := j.tooLarge(need + j.fixed())
		if r.restartedAt != nil {
			return fmt.Errorf("%w; that is a lower bound, reached at %s, whose size depends on the data", err, r.restartedAt.Label())
		}
		return r.plan.Blame(err)
	}
	j.Allocator, j.Need, j.MinNeed = (*planAllocator)(j), min(r.plan.Total()+expected, limit), 0
	for {
		j.Keeps = min(max(r.plan.outputBytes, r.preferred.learnedOutputs.Load()), j.Need)
		if err := j.Admission.Acquire(j.Context, &j.Call); err != nil {
			return r.plan.Blame(err)
		}
		if j.State == admit.Granted {
			j.leaveBacklog()
			return nil
		}
		if err := j.replan(expected); err != nil {
			return err
		}
		if r.paid > 0 && j.MinNeed > j.Offer {
			if err := j.planAgain(j.MinNeed); err != nil {
				return err
			}
			return j.admit()
		}
	}
}

// replan answers the controller's offer: with a plan that fits it, or with the least that the job could do with.
func (j *Job) replan(expected int64) error {
	r, before := j.run, j.run.plan
	if err := j.ShrinkTo(j.Offer - r.required); err != nil {
		return err
	}
	if need := r.plan.Total() + r.required; need > j.Offer {
		r.plan, j.MinNeed = before, need // if it has to wait, it may as well wait for the better plan
	} else {
		j.Need = min(r.plan.Total()+expected, j.Offer)
	}
	return nil
}
