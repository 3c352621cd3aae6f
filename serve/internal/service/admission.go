package service

import (
	"errors"
	"slices"
	"sync"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run"
)

// An admission declares one request's needs to the runtime, whose controller is the only place
// where requests wait for memory.
type admission struct {
	*Service
	model             *ebb.Model
	scope             *ebb.Scope
	bodyBytes         int64
	planned, admitted bool
	// outputs are those that the request names, if outputsKnown is set.
	outputs      []string
	outputsKnown bool
	// tooLargeForAll means that the request does not fit unless it turns out to name only some outputs.
	tooLargeForAll bool
}

func (a *admission) setOutputs(names []string) { a.outputs, a.outputsKnown = names, true }

// admit waits until the request's inputs can be read. Once all shapes are known, it plans the run,
// refuses it if it can never fit, and declares what the plan needs. Until then it estimates the
// inputs from the size of the body.
func (a *admission) admit(shapes map[string][]int, inputBytes int64, complete bool) error {
	var runBytes int64
	switch {
	case complete && !a.planned && (a.outputsKnown || !a.tooLargeForAll):
		p, err := a.plan(shapes)
		if errors.Is(err, ebb.ErrTooLarge) && p != nil && p.Inputs < a.Budget && !a.outputsKnown && len(a.model.Outputs()) > 1 {
			a.tooLargeForAll, a.admitted = true, true
			return a.scope.Admit(p.Inputs, a.Budget-p.Inputs)
		}
		if err != nil {
			return err
		}
		held, _ := (*run.Scope)(a.scope).Usage()
		a.planned, inputBytes, runBytes = true, max(p.Inputs-held, 0), p.Peak-p.Inputs
		if !p.Exact {
			runBytes = max(runBytes, a.peaks.guess(a.Budget)-p.Inputs)
		}
	case a.admitted:
		return nil
	default:
		inputBytes = max(inputBytes, min(a.bodyBytes/2, a.Budget)) // the text of a float is at least twice its binary size
		runBytes = max(a.peaks.guess(a.Budget)-inputBytes, 0)
	}
	a.admitted = true
	return a.scope.Admit(inputBytes, runBytes)
}

func (a *admission) plan(shapes map[string][]int) (*ebb.Plan, error) {
	specs := map[string]ebb.Spec{}
	for name, shape := range shapes {
		specs[name] = ebb.Spec{Shape: shape}
	}
	p, err := only(a.model, a.outputs).PlanContext((*run.Scope)(a.scope).Context(), specs)
	if err == nil && a.Planned != nil {
		a.Planned(p)
	}
	return p, err
}

// recentPeaks remembers what a model's latest requests have needed.
type recentPeaks struct {
	mu    sync.Mutex
	peaks [32]int64
	added int
}

func (r *recentPeaks) add(s *ebb.Scope) {
	_, peak := (*run.Scope)(s).Usage()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.peaks[r.added%len(r.peaks)] = peak
	r.added++
}

// guess returns the peak to declare for a request whose plan does not tell. A guess that is too
// high only lets fewer inputs in at once, while one that is too low can fail a request. So it is
// half of the budget at least, and all of it until one request has run.
func (r *recentPeaks) guess(budget int64) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == 0 {
		return budget
	}
	return max(slices.Max(r.peaks[:]), budget/2)
}
