package exec

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
)

// Graphs, cached plans and planning live on Go's heap. Each has a fixed allowance outside the
// budget, which is enough for models of about two thousand nodes. The rest is charged.
const (
	graphAllowance     = 3 << 19
	cacheAllowance     = 3 << 19
	callCacheAllowance = 1 << 19
	planningAllowance  = 2 << 20
	// Small programs are planned within an allowance of their own, so they never wait behind a large one.
	smallPlanningAllowance = 1 << 19
	maxSmallPlanning       = smallPlanningAllowance / 4

	// By default Go collects garbage once the heap has doubled, so each live byte costs two.
	garbageFactor = 2
)

// heapCharge returns what the budget is charged for some live bytes of Go's heap.
func (e *Executor) heapCharge(bytes, allowance int64) int64 {
	if !e.Device.SharesHostMemory() { // the budget is for another memory
		return 0
	}
	return pages.Round(garbageFactor * max(bytes-allowance, 0))
}

// plannerCharge returns what the budget is charged for a planner of that many bytes. What exceeds the
// allowance costs no more than its size, since such a planner has its garbage collected as it goes.
func (e *Executor) plannerCharge(bytes int64) int64 {
	if !e.Device.SharesHostMemory() {
		return 0
	}
	return pages.Round(max(bytes-planningAllowance, 0))
}

// heapUse is the state of the graphs and the planners on Go's heap.
type heapUse struct {
	// graphs sums the open graphs, and charged is what has been charged for them on account.
	graphs  atomic.Int64
	mu      sync.Mutex
	charged int64
	account admit.Account

	small, large *semaphore.Weighted
	// Each of these admits one search for a smaller plan.
	smallSearch, largeSearch *semaphore.Weighted
}

// AddGraph charges the budget for a graph of that many bytes, and waits for that if it must.
// The caller must RemoveGraph, also after an error.
func (e *Executor) AddGraph(ctx context.Context, bytes int64) error {
	h := &e.heap
	after := h.graphs.Add(bytes)
	total := e.heapCharge(after, graphAllowance)
	more := total - e.heapCharge(after-bytes, graphAllowance)
	if more == 0 || total > e.Capacity() { // no run will fit, but a plan can still say what budget it takes
		return nil
	}
	j := &Job{Context: ctx}
	j.Account = &h.account
	if err := e.Charge(j, more); err != nil {
		j.Finish(0)
		return err
	}
	j.Finish(more)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.charged += more
	return nil
}

// RemoveGraph undoes AddGraph.
func (e *Executor) RemoveGraph(bytes int64) {
	h := &e.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	if excess := h.charged - e.heapCharge(h.graphs.Add(-bytes), graphAllowance); excess > 0 {
		h.charged -= excess
		e.Pool.Refund(excess)
		e.Admission.Release(&h.account, excess)
	}
}

// planningCharge returns what a run pays for having its program planned.
func (e *Executor) planningCharge(program *plan.Program, terms *Terms) int64 {
	r := plan.Request{Program: program, Gradients: terms.Gradients, Step: terms.Step}
	return e.plannerCharge(r.PlanningBytes())
}

// PlanningCharge returns the part of HeapCharge that is for making and keeping the plan.
func (e *Executor) PlanningCharge(program *plan.Program, terms Terms) int64 {
	return e.planningCharge(program, &terms)
}

// HeapCharge returns the part of the budget that a run of a program must leave to Go's heap:
// for the open graphs, and for making and keeping its plan.
func (e *Executor) HeapCharge(program *plan.Program, terms Terms) int64 {
	return e.heapCharge(e.heap.graphs.Load(), graphAllowance) + e.planningCharge(program, &terms)
}

// payForPlanning waits until the job's scope can be charged for planning its program. The charge
// lasts until the job ends, so the plans of a crowd of waiting runs are inside the budget too.
// It also waits until spare bytes are free beside the charge.
func (j *Job) payForPlanning(spare int64) error {
	r := j.run
	bytes := j.planningCharge(r.program, &r.terms)
	if bytes == 0 || r.paid > 0 || j.State != admit.Idle || j.limit() < 0 {
		return nil
	}
	err := j.charge(bytes + spare)
	if err == nil {
		j.Pool.Refund(spare)
		r.paid = bytes
	}
	j.Finish(r.paid)
	return err
}

// planAgain gives back the job's plans and what it paid for them, and makes them again once there is memory
// for a run of need bytes as well. If jobs kept their payments while they waited, they could block each other for ever.
func (j *Job) planAgain(need int64) error {
	r := j.run
	r.preferred, r.plan = nil, nil
	j.Finish(0)
	j.Refund()
	if err := j.payForPlanning(need); err != nil {
		return err
	}
	return j.planForWholeBudget()
}

// Paid returns what the job's scope has been charged for planning.
func (j *Job) Paid() int64 { return j.run.paid }

// Refund gives that back, and lets others plan in its place, once the job is over.
func (j *Job) Refund() {
	j.leaveBacklog()
	if r := j.run; r != nil && r.paid > 0 {
		j.Pool.Refund(r.paid)
		j.Admission.Release(j.Account, r.paid)
		r.paid = 0
	}
}

// startPlanning waits until a planner that takes that many bytes of Go's heap may work, of which
// paid have been charged already. Planners share their allowance, and go beyond it side by side
// only as far as the budget has memory to spare.
func (e *Executor) startPlanning(ctx context.Context, bytes, paid int64) (done func(), err error) {
	lane, share := e.heap.small, bytes
	if bytes > maxSmallPlanning {
		lane, share = e.heap.large, min(bytes, planningAllowance)
	}
	if !lane.TryAcquire(share) {
		if refund, charged := e.tryCharge(e.heapCharge(bytes, 0) - paid); charged {
			return refund, nil
		}
		if lane.Acquire(ctx, share) != nil {
			return nil, context.Cause(ctx)
		}
	}
	refund, _ := e.tryCharge(e.plannerCharge(bytes) - paid) // or else it has the allowance to itself
	return func() {
		refund()
		lane.Release(share)
	}, nil
}

// tryCharge charges the budget for running work if it has that many bytes to spare.
func (e *Executor) tryCharge(bytes int64) (refund func(), charged bool) {
	if bytes <= 0 {
		return func() {}, false
	}
	e.Admission.Working(+1)
	if e.Admission.Waits().Now > 0 || e.Pool.TryCharge(bytes) != nil {
		e.Admission.Working(-1)
		return func() {}, false
	}
	return func() {
		e.Pool.Refund(bytes)
		e.Admission.Working(-1)
	}, true
}
