package exec

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Waiter is told when a job has to wait for memory.
type Waiter interface {
	// Wait calls try, perhaps more than once, to get need bytes for a job that holds some.
	Wait(need, holds int64, try func(context.Context) error) error
}

// Job is whoever asks for a run or a block.
type Job struct {
	Context context.Context //nolint:containedctx // a job is one call's arguments
	Waiter  Waiter
	// Admitter, if set, is the waiter until a run has been admitted.
	Admitter Waiter
	// Verify, if set, fails if the files of the weights have changed.
	Verify func() error
}

// A run is the memory of one plan, and of the calls inside it.
type run struct {
	*Executor
	Job
	inputs      []Value
	reservation *mem.Reservation // nil if the plan makes one block at most
	committed   bool             // it has changed its inputs, and nothing interrupts it
	newWeights  int64            // drawn from it at admission
}

// Alloc returns a block for a tensor, which has to fit beside some inputs.
func (e *Executor) Alloc(job Job, size int64, inputs ...Value) (*mem.Block, error) {
	r := run{Executor: e, Job: job, inputs: inputs}
	return r.alloc(size, mem.Activations)
}

// Reserve charges the budget for memory that the pool does not own.
func (e *Executor) Reserve(job Job, size int64) (*mem.Reservation, error) {
	r := run{Executor: e, Job: job}
	err := r.admit(nil, size, size)
	return r.reservation, err
}

// admit pins weights, and reserves those that are missing and need bytes more, all at
// once. Only the run at the gate pins while it waits, so the weights of those behind it can be evicted.
func (r *run) admit(weights []*resident, need, total int64) error {
	if err := r.fault(); err != nil {
		return err
	}
	select {
	case r.gate <- struct{}{}:
		err := r.pass(weights, need, r.Pool.TryReserve)
		if !errors.Is(err, mem.ErrOutOfMemory) {
			return err
		}
	default:
	}
	if err := r.mayEverFit(total); err != nil {
		return err
	}
	waiting := &run{Executor: r.Executor, Job: r.Job} // keeps r off the heap
	err := cmp.Or(r.Admitter, r.Waiter).Wait(total, 0, func(ctx context.Context) error {
		select {
		case waiting.gate <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		return waiting.pass(weights, need, func(size int64) (*mem.Reservation, error) { return waiting.Pool.Reserve(ctx, size) })
	})
	r.reservation, r.newWeights = waiting.reservation, waiting.newWeights
	return err
}

// pass takes a run through the gate, and opens it for the next.
func (r *run) pass(weights []*resident, need int64, reserve func(int64) (*mem.Reservation, error)) (err error) {
	defer func() { <-r.gate }()
	r.newWeights = r.weights.pin(weights)
	if r.reservation, err = reserve(r.newWeights + need); err == nil && r.newWeights > 0 {
		if err = r.house(weights); err != nil {
			r.reservation.Release()
		}
	}
	if err != nil {
		r.unpin(weights)
	}
	return err
}

func (r *run) house(weights []*resident) error {
	return r.weights.house(weights, r.reservation, func(size int64) (*mem.Block, error) { return r.alloc(size, mem.Weights) })
}

func (r *run) unpin(weights []*resident) {
	if len(weights) > 0 {
		r.weights.unpin(weights)
		r.weights.evict(r.Pool.Shortfall())
	}
}

// Capacity returns the whole pages of the budget, in bytes.
func (e *Executor) Capacity() int64 { return e.Pool.Budget() &^ (pages.Size - 1) }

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

// mayEverFit refuses that many bytes if the budget cannot hold them beside the run's inputs.
func (r *run) mayEverFit(size int64) error {
	if size += Footprint(r.inputs); size > r.Capacity() {
		return &mem.Error{Kind: mem.ErrTooLarge, Need: size, Stats: r.Pool.Stats()}
	}
	return nil
}

func (r *run) fault() error {
	if r.config.Fault == nil || r.committed { // what is reserved cannot fail
		return nil
	}
	return r.config.Fault()
}

func (r *run) alloc(size int64, purpose mem.Purpose) (b *mem.Block, err error) {
	if err := r.fault(); err != nil {
		return nil, err
	}
	if r.reservation != nil {
		b, err = r.reservation.TryAlloc(size, purpose)
	} else {
		b, err = r.Pool.TryAlloc(size, purpose)
	}
	if errors.Is(err, mem.ErrOutOfMemory) {
		return r.awaitBlock(size, purpose)
	}
	return b, err
}

func (r *run) awaitBlock(size int64, purpose mem.Purpose) (b *mem.Block, err error) {
	alloc, holds := r.Pool.Alloc, int64(0)
	if r.reservation != nil {
		r.Collector.Flush() // what the run has let go of is no longer its own
		alloc, holds = r.reservation.Alloc, r.reservation.Drawn()
	}
	if err := r.mayEverFit(holds + pages.Round(size)); err != nil {
		return nil, err
	}
	err = r.Waiter.Wait(pages.Round(size), holds, func(ctx context.Context) (err error) {
		b, err = alloc(ctx, size, purpose)
		return err
	})
	return b, err
}
