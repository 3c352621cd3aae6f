package exec

import (
	"errors"

	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// errRestart unwinds a run that must give back its memory and start again.
var errRestart = errors.New("the run must start again")

// Filling a block of up to briefBytes takes about as long as telling admission that it is done.
const briefBytes = 1 << 10

// Alloc waits for a block that will be a tensor, and that has to fit beside some inputs.
// The caller must Finish the job, also after an error.
func (e *Executor) Alloc(j *Job, size int64, inputs ...Value) (*mem.Block, error) {
	j.begin(e, inputs)
	return j.alloc(size, mem.Activations)
}

// Charge waits until the budget can be charged for a tensor whose memory is not the pool's. The
// caller must Finish the job, also after an error, and give the bytes back with Pool.Refund.
func (e *Executor) Charge(j *Job, size int64) error {
	j.begin(e, nil)
	return j.charge(size)
}

func (j *Job) charge(size int64) error {
	j.Allocator, j.Need, j.MinNeed, j.Keeps = (*chargeAllocator)(j), size, size, size
	if err := j.injectedFault(); err != nil {
		return err
	}
	return j.Admission.Acquire(j.Context, &j.Call)
}

// A chargeAllocator is a job that waits for a charge.
type chargeAllocator Job

// TryAlloc implements admit.Allocator.
func (j *chargeAllocator) TryAlloc() (bool, error) {
	return j.forNewWork(j.Need, func() error { return j.Pool.TryCharge(j.Need) })
}

// alloc gets a block from the run's reservation, or else waits for it.
func (j *Job) alloc(size int64, purpose mem.Purpose) (*mem.Block, error) {
	if err := j.injectedFault(); err != nil {
		return nil, err
	}
	if size == 0 {
		return j.Pool.TryAlloc(0, purpose)
	}
	if j.run != nil && j.run.reservation != nil {
		return j.allocReserved(size, purpose)
	}
	j.Need, j.Keeps = pages.Span(size), pages.Span(size)
	if size+j.inputBytes > j.Capacity()/2 { // which spares most blocks the exact sum
		if total := pages.Round(size) + Footprint(j.inputs); total > j.Capacity() {
			return nil, j.tooLarge(total)
		}
	}
	j.Brief = j.run == nil && size <= briefBytes
	b, err := j.awaitBlock(size, purpose)
	if err == nil && j.Brief {
		j.prepaid = j.Keeps
	}
	return b, err
}

// allocReserved draws a block from the reservation. If sizes depend on data the reservation may
// fall short, and then the run waits for more, or is told to start again.
func (j *Job) allocReserved(size int64, purpose mem.Purpose) (*mem.Block, error) {
	r := j.run
	wanted := r.live + pages.Round(size)
	b, err := r.reservation.TryAlloc(size, purpose)
	if errors.Is(err, mem.ErrOutOfMemory) {
		r.required = max(r.required, wanted-r.plan.Need)
		j.Need = r.plan.WeightBytes + wanted
		if j.Need > j.limit() {
			return nil, j.restartOr(j.tooLarge(j.Need + j.fixed()))
		}
		b, err = j.awaitBlock(size, purpose)
	}
	if err == nil {
		r.live, r.peak = wanted, max(r.peak, wanted-r.loaded)
		if purpose != mem.Weights { // which callWeights has counted already
			r.peakWithCallWeights = max(r.peakWithCallWeights, wanted-r.loaded+r.callWeights)
		}
	}
	return b, err
}

func (j *Job) awaitBlock(size int64, purpose mem.Purpose) (*mem.Block, error) {
	j.Allocator, j.MinNeed, j.size, j.purpose = (*blockAllocator)(j), j.Need, size, purpose
	if err := j.Admission.Acquire(j.Context, &j.Call); err != nil {
		return nil, err
	}
	if j.State == admit.Restart {
		return nil, j.restartOr(&mem.Error{Kind: mem.ErrBusy, Need: j.Need, Stats: j.Pool.Stats()})
	}
	return j.block, nil
}

// restartOr returns errRestart if the run can still start again, and otherwise err.
func (j *Job) restartOr(err error) error {
	if j.Started || j.run.committed {
		return err
	}
	return errRestart
}

// A blockAllocator is a job that waits for one block.
type blockAllocator Job

// TryAlloc implements admit.Allocator.
func (j *blockAllocator) TryAlloc() (bool, error) {
	if j.run != nil && j.run.reservation != nil {
		return j.withEviction(j.size-min(j.run.undrawn(), j.size), 0, func() (err error) {
			j.block, err = j.run.reservation.TryAlloc(j.size, j.purpose)
			return err
		})
	}
	return j.forNewWork(j.size, func() (err error) {
		j.block, err = j.Pool.TryAlloc(j.size, j.purpose)
		return err
	})
}

// undrawn returns the bytes that the run's reservation still promises it, or more once that has been shrunk.
func (r *run) undrawn() int64 { return max(r.reserved-r.reservation.Drawn(), 0) }

// A planAllocator is a job that waits for all the memory of its plan.
type planAllocator Job

// TryAlloc implements admit.Allocator. It pins the plan's weights, gives blocks to those that are
// not in memory, and reserves the rest of the need.
func (j *planAllocator) TryAlloc() (bool, error) {
	r := j.run
	r.newWeights = j.weights.pin(r.plan.weights)
	size := r.newWeights + j.Need - r.plan.WeightBytes
	reserved, err := j.forNewWork(size, func() (err error) {
		r.reservation, err = j.Pool.TryReserve(size)
		return err
	})
	if !reserved {
		j.weights.unpin(r.plan.weights)
		return false, err
	}
	j.reservations.Add(1)
	r.reserved = size
	if r.newWeights == 0 {
		return true, nil
	}
	return true, j.weights.allocate(r.plan.weights, r.reservation, func(size int64) (*mem.Block, error) {
		if err := (*Job)(j).injectedFault(); err != nil {
			return nil, err
		}
		return r.reservation.TryAlloc(size, mem.Weights)
	})
}

// unreserve gives back what planAllocator got.
func (j *Job) unreserve() {
	if r := j.run; r.reservation != nil {
		r.reservation.Release()
		r.reservation, r.live = nil, 0
		j.reservations.Add(-1)
		j.weights.unpin(r.plan.weights)
	}
}

// heldBack returns the part of the budget that the pool now refuses to new work.
func (e *Executor) heldBack() int64 {
	if e.reservations.Load() > 0 {
		return e.config.Slack
	}
	return 0
}

// forNewWork is withEviction for memory that comes from no reservation. While no run is open, the pool lets such
// work take the slack, so that whatever fits the budget can run. Caches and idle weights go first, so that it takes little.
func (e *Executor) forNewWork(size int64, try func() error) (bool, error) {
	heldBack := e.heldBack()
	for heldBack < e.config.Slack {
		missing := pages.Round(size) + e.config.Slack - e.unused()
		if missing <= 0 || size > e.free() {
			break
		}
		if !e.caches.evict(missing) && !e.weights.evict(missing) {
			break
		}
	}
	return e.withEviction(size, heldBack, try)
}

// withEviction calls try, which asks the pool for size bytes, and reports whether it succeeded.
// In between tries it frees what is only cached, the cheapest to lose first, provided that this can be enough.
func (e *Executor) withEviction(size, heldBack int64, try func() error) (bool, error) {
	err := try()
	if err == nil {
		return true, nil
	}
	if errors.Is(err, mem.ErrBusy) && e.Collector.Flush() {
		err = try()
	}
	for errors.Is(err, mem.ErrBusy) {
		missing := pages.Round(size) + heldBack - e.unused()
		if missing > e.evictable() || !e.evict(max(missing, 1)) {
			return false, nil
		}
		err = try()
	}
	return err == nil, err
}

func (e *Executor) evict(bytes int64) bool {
	return e.caches.evict(bytes) || e.callPlans.evict() || e.Plans.evict() || e.weights.evict(bytes)
}

func (e *Executor) unused() int64 { return e.Capacity() - e.Pool.Stats().Used }

func (e *Executor) evictable() int64 {
	return e.caches.idleBytes() + e.callPlans.chargedBytes() + e.Plans.chargedBytes() + e.weights.idleBytes()
}

// free returns the most that one request could get now.
func (e *Executor) free() int64 {
	e.Collector.Flush()
	return e.unused() + e.evictable() - e.heldBack()
}
