package exec

import (
	"math/bits"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/mem"
)

const (
	// The limit of a call keeps only this many leading bits, so that a call has few plans however its memory varies.
	callLimitBits = 4
	// A call that needs less than this is not worth shrinking because of other callers.
	minContendedBytes = 256 << 10
)

// invoke runs one of a call's programs.
func (j *Job) invoke(c *plan.Call, program *plan.Program, args []Value) ([]Value, error) {
	p, err := j.prepareCall(c, program, args)
	if err != nil {
		return nil, err
	}
	r := j.run
	missing := j.weights.pin(p.weights)
	defer j.weights.unpin(p.weights)
	if c.Unbounded { // otherwise its weights are among those of the run's plan
		r.callWeights += p.WeightBytes
		defer func() { r.callWeights -= p.WeightBytes }()
	}
	if missing > 0 {
		before, peak := r.live, r.peak
		err := j.weights.allocate(p.weights, r.reservation, func(size int64) (*mem.Block, error) { return j.alloc(size, mem.Weights) })
		added := r.live - before
		r.loaded, r.peak = r.loaded+added, peak
		defer func() { r.live, r.loaded = r.live-added, r.loaded-added }() // once they are unpinned, they can be evicted
		if err != nil {
			return nil, err
		}
	}
	results := make([]Value, len(p.Outputs))
	return results, j.execute(p, args, results, false)
}

// prepareCall returns the plan of one of a call's programs. The run's own plan has allowed for a call with a
// known bound. Any other call has to fit in what the run has left of the budget.
func (j *Job) prepareCall(c *plan.Call, program *plan.Program, args []Value) (*Prepared, error) {
	r, terms := j.run, Terms{Stream: c.Stream, unboundedCall: c.Unbounded}
	p, err := j.prepare(j.Context, program, args, terms, nil)
	if err != nil || !c.Unbounded {
		return p, err
	}
	within := func(bytes int64) (*Prepared, error) {
		bytes = max(bytes, 1)
		dropped := max(bits.Len64(uint64(bytes))-callLimitBits, 0)
		terms.Limit = bytes >> dropped << dropped
		return j.prepare(j.Context, program, args, terms, nil)
	}
	if left := j.limit() - r.plan.WeightBytes - r.callWeights - (r.live - r.loaded); !p.Fits(left) {
		p, err = within(left)
	}
	if err != nil || p.Total() < minContendedBytes || r.reservation == nil {
		return p, err
	}
	// Other tensors may hold a part of the budget, and may never give it back.
	free := j.free() + j.heldBack() + r.undrawn()
	if p.Total()-j.weights.pinnedBytes(p.weights) <= free { // runs share their weights
		return p, nil
	}
	smaller, err := within(free)
	if err == nil && smaller.Total() <= free {
		p = smaller
	}
	return p, err
}
