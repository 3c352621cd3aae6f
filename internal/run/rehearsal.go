package run

import (
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/pages"
)

// The pool of a rehearsal has this budget, which no job reaches.
const rehearsalBudget = 1 << 50

// Rehearsal finds the least budget of a job without using that memory. The job makes its tensors and plans
// its calls as usual, on one goroutine, in a runtime that has the rehearsal in its Config. That runtime
// only fills the smallest tensors. The others have address space, but never become resident.
type Rehearsal struct {
	// Limit, if set, is the memory that plans are made for from then on, besides the tensors.
	Limit int64

	rt *Runtime
	// largestNeed is the most that any planned call needs besides the tensors, with its smallest plan.
	largestNeed int64
}

// Budget returns the budget that the job would have.
func (r *Rehearsal) Budget() int64 { return r.rt.Config.Budget }

// Held returns the memory that the tensors and graphs take now.
func (r *Rehearsal) Held() int64 { return r.rt.Pool.Stats().Used }

// LeastBudget returns the budget in which each call that was planned can run beside the tensors that exist now.
func (r *Rehearsal) LeastBudget() int64 { return pages.Round(r.Held() + r.largestNeed) }

// skipsFilling reports whether a new tensor stays untouched. A small one may become a constant of a traced function.
func (r *Rehearsal) skipsFilling(bytes int) bool { return r != nil && bytes > graph.SmallBytes }

// plan gives an invocation a plan that needs no more than an earlier one, or else its smallest. The search
// for a plan ends at the first that fits, so only the largest call pays for the whole search.
func (r *Rehearsal) plan(v *Invocation, program *plan.Program, inputs []exec.Value) (err error) {
	terms, planning := v.Terms, r.rt.PlanningCharge(program, v.Terms)
	terms.Limit = max(max(r.largestNeed, r.Limit)-planning, 1)
	v.InputBytes, v.HeapBytes = exec.Footprint(inputs), r.rt.HeapCharge(program, v.Terms)
	if v.Plan, err = r.rt.Prepare(v.scope.ctx, program, inputs, terms); err != nil {
		return err
	}
	r.largestNeed = max(r.largestNeed, v.Plan.Total()+planning)
	return nil
}
