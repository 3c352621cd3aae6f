package exec

import (
	"context"
	"sync/atomic"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/sys/pages"
)

// Prepared is a plan, with what the executor knows of it.
type Prepared struct {
	*plan.Plan
	weights []*resident
	// outputBytes is the part of its need that it leaves behind.
	outputBytes int64
	// Where sizes depend on data, these are the need beyond the plan's and the outputs of the last run.
	learnedNeed, learnedOutputs atomic.Int64
	// An operator that allocates one block at most needs no reservation, and may share a page.
	unreserved bool
	// single means that it is also just one kernel, on inputs and that block.
	single bool
}

// makePlan plans a request. The plan's weights belong to root, which is nil for an eager operator.
// Payer is the job that will wait for memory with this plan, or nil.
func (e *Executor) makePlan(ctx context.Context, r plan.Request, root *plan.Program, payer *Job) (*Prepared, error) {
	r.Context, r.Slack = ctx, e.config.Slack
	made, err := e.planWithinHeap(r, payer)
	if err != nil {
		return nil, err
	}
	p := &Prepared{Plan: made, weights: e.weights.entries(root, made.Weights)}
	for _, out := range p.Outputs {
		if out.Slot >= len(r.Inputs) {
			p.outputBytes += pages.Span(int64(out.Size))
		}
	}
	p.unreserved = r.AnyLayout && p.Blocks <= 1 && !p.Dynamic && p.Weights == nil
	p.single = p.unreserved && len(p.Steps) == 1 && p.Steps[0].Run != nil && len(p.Steps[0].Out) == 1 &&
		p.Arena+p.Scratch == 0 && p.Constants == nil && e.config.Observe == nil
	return p, nil
}

// planWithinHeap runs the planner when Go's heap has memory for it, and keeps its garbage small.
func (e *Executor) planWithinHeap(r plan.Request, payer *Job) (*plan.Plan, error) {
	bytes, paid := r.PlanningBytes(), int64(0)
	if payer != nil {
		paid = payer.run.paid
	}
	done, err := e.startPlanning(r.Context, bytes, paid)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := payer.checkBacklog(); err != nil {
		return nil, err
	}

	// Searches for a smaller plan take turns. Small programs have their own, so they never wait behind a large one.
	turn, shrinking := e.heap.smallSearch, false
	if bytes > maxSmallPlanning {
		turn = e.heap.largeSearch
	}
	r.BeforeShrinking = func() error {
		if turn.Acquire(r.Context, 1) != nil {
			return context.Cause(r.Context)
		}
		shrinking = true
		return payer.checkBacklog()
	}
	r.BeforePass = func() {
		if shrinking || e.plannerCharge(bytes) > 0 {
			collectGarbage(bytes)
		}
	}
	defer func() {
		r.BeforePass() // for the garbage of the last pass
		if shrinking {
			turn.Release(1)
		}
	}()
	made, err := e.MakePlan(e.Device, r)
	if err == nil && payer != nil {
		payer.joinBacklog(made)
	}
	return made, err
}
