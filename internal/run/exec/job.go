package exec

import (
	"context"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Job is one call of the executor, and the memory that the call holds. The caller fills in
// the context, the Account and the Worker, and uses the job once.
type Job struct {
	admit.Call
	Context context.Context //nolint:containedctx // a job is one call's arguments
	// Verify, if set, fails if the files of the weights have changed.
	Verify func() error
	// Started is set once the call can no longer be undone, since it may have overwritten or
	// freed the inputs that were donated to it.
	Started bool

	*Executor
	inputs     []Value
	inputBytes int64 // an upper bound, which counts shared memory twice

	// A request for one block says here what it wants, and finds the block.
	size    int64
	purpose mem.Purpose
	block   *mem.Block
	prepaid int64 // what a brief request has left on the account

	run *run // nil for a job that is just one block
}

// A run is the part of a job that executes a plan.
type run struct {
	// program and terms are set if the plan may be exchanged for a smaller one.
	program *plan.Program
	terms   Terms
	// preferred is the plan for the whole budget, and plan the one in use.
	preferred, plan *Prepared

	// heap is the part of the budget that it leaves to Go's heap, and paid what it has been charged for planning.
	heap, paid int64
	// backlog is the bytes of its plans that count in the executor's backlog. While defers is set, it makes
	// no plan if that backlog is full.
	backlog int64
	defers  bool

	reservation *mem.Reservation // nil if the plan allocates one block at most
	// newWeights is the part of the reservation that went to weights which were not in memory.
	newWeights int64
	reserved   int64 // the size that the reservation began with
	// live is the bytes of the run's other blocks. Of those, loaded is the weights that the calls under way have
	// brought in, which a later run may find in memory. peak is the highest sum of the rest.
	live, loaded, peak int64
	// callWeights is the bytes of the weights that the unbounded calls under way have pinned.
	callWeights int64
	// peakWithCallWeights is like peak, but counts those weights, whether or not they were in memory already.
	peakWithCallWeights int64
	// required is how much more than its plan this run has turned out to need, because of sizes that depend on data.
	required    int64
	restartedAt *plan.Step // the step that last made it start again, or nil
	committed   bool       // it has changed its inputs, so nothing may interrupt it
}

func (j *Job) begin(e *Executor, inputs []Value) {
	j.Executor, j.inputs = e, inputs
	for i := range inputs {
		if !inputs[i].Foreign {
			j.inputBytes += int64(len(inputs[i].Data))
		}
	}
	j.HasInputs = j.inputBytes > 0
}

// Finish tells the admission controller that the job is over, and charges its account for
// the bytes of the tensors that it leaves behind.
func (j *Job) Finish(kept int64) {
	switch {
	case j.State != admit.Idle:
		j.Admission.Finish(&j.Request, kept)
	case kept > j.prepaid:
		j.Admission.Charge(j.Account, kept-j.prepaid)
	case kept < j.prepaid:
		j.Admission.Release(j.Account, j.prepaid-kept)
	}
}

// Cost returns the bytes for which a tensor's block is charged to its account.
func Cost(b *mem.Block) int64 {
	if b == nil {
		return 0
	}
	return pages.Span(int64(len(b.Bytes())))
}

// Footprint returns the least that some values cost the budget.
func Footprint(values []Value) int64 {
	sizes := make([]int64, 0, 8)
	for i, v := range values {
		same := func(other Value) bool { return len(v.Data) > 0 && len(other.Data) > 0 && &other.Data[0] == &v.Data[0] }
		if !v.Foreign && !slices.ContainsFunc(values[max(i-cap(sizes), 0):i], same) {
			sizes = append(sizes, int64(tensor.Bytes(v.Type, v.Layout.Span())))
		}
	}
	return pages.Footprint(sizes...)
}

func (e *Executor) tooLarge(need int64) error {
	return &mem.Error{Kind: mem.ErrTooLarge, Need: need, Stats: e.Pool.Stats()}
}

// injectedFault lets a test fail an allocation, unless the run has committed, for all that is left is reserved.
func (j *Job) injectedFault() error {
	if j.config.Fault == nil || j.run != nil && j.run.committed {
		return nil
	}
	return j.config.Fault()
}

// interrupted returns why the job should stop, or nil.
func (j *Job) interrupted() error {
	if j.stopped.Load() {
		return mem.ErrClosed
	}
	if j.Context.Err() != nil {
		return context.Cause(j.Context)
	}
	return nil
}
