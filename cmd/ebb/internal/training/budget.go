package training

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/heapcharge"
	"github.com/ebb/ebb/internal/sys/pages"
)

// rehearse sets the job up in a runtime whose tensors take no memory, and plans each kind of call that
// the job will make. It gives the summary, and fails if the budget is less than the least.
func (j *Job) rehearse(ctx context.Context, from *origin) (result *Result, err error) {
	rehearsal := new(run.Rehearsal)
	options := []ebb.Option{func(s *settings.Settings) { s.Rehearsal = rehearsal }}
	err = j.withTraining(ctx, from, options, func(t *training) error {
		if err := j.checkFiles(t.model); err != nil {
			return err
		}
		if _, err := t.planAll(); err != nil {
			return err
		}
		result = t.summarize(rehearsal.LeastBudget())
		if j.DryRun {
			if err := t.planForBudget(rehearsal, result.LeastBudget); err != nil {
				return err
			}
		}
		if budget := rehearsal.Budget(); budget < result.LeastBudget {
			return fmt.Errorf("%w: training needs at least %s (%d bytes), and the budget is %s. Raise --budget, lower --batch (--accumulate makes up for that), or train fewer weights",
				ebb.ErrTooLarge, report.Size(result.LeastBudget), result.LeastBudget, report.Size(budget))
		}
		return nil
	})
	j.freeGarbage()
	return result, err
}

func (j *Job) freeGarbage() {
	if j.FreeGarbage != nil {
		j.FreeGarbage()
	}
}

// freeGarbageIfFull is for the turns between training, validating and saving, which each touch heap and code of their own.
// It takes milliseconds, so a job that leaves some of its budget unused skips it.
func (t *training) freeGarbageIfFull() {
	const spare = 8 * ebb.MiB
	if stats := t.rt.Stats(); stats.Peak+spare >= stats.Budget {
		t.freeGarbage()
	}
}

// planAll plans each kind of call that the run will make, and returns the plan for the largest batch.
func (t *training) planAll() (largest *ebb.Plan, err error) {
	batches, err := t.kindsOf(t.batches, t.steps >= t.stepsInEpoch)
	if err != nil {
		return nil, err
	}
	for _, batch := range batches {
		t.freeGarbage()
		plan, err := t.planStep(batch)
		if err != nil {
			return nil, err
		}
		largest = cmp.Or(largest, plan)
	}
	if t.validation == nil {
		return largest, nil
	}
	return largest, t.planValidation()
}

func (t *training) planValidation() error {
	batches, err := t.kindsOf(t.validation, true)
	if err != nil {
		return err
	}
	for _, batch := range batches {
		t.freeGarbage()
		inputs := make([]*run.Tensor, len(batch))
		for i, x := range batch {
			inputs[i] = (*run.Tensor)(x)
		}
		if _, err := (*program.Program)(t.model.Evaluate).Plan((*run.Scope)(t.scope), inputs); err != nil {
			return fmt.Errorf("validation: %w", err)
		}
	}
	return nil
}

// kindsOf returns the batches to plan for: the largest, and from a loader also this process's part of a full
// batch and of the short one that ends an epoch. Each size is traced again, which is charged if the graph is large, and a
// model with a fixed batch size refuses it.
func (t *training) kindsOf(b Batches, readToEnd bool) ([][]*ebb.Tensor, error) {
	largest, err := b.Largest()
	loader, isLoader := b.(loaderBatches)
	kinds := [][]*ebb.Tensor{largest}
	if err != nil || !isLoader {
		return kinds, err
	}
	examples := loader.set.Info().Examples
	sizes := []int{min(t.Batch, examples)}
	if readToEnd && examples%t.Batch > 0 {
		sizes = append(sizes, examples%t.Batch)
	}
	for _, size := range sizes {
		rank, ranks := t.Group.Rank(), t.Group.Size()
		rows := max(size*(rank+1)/ranks-size*rank/ranks, 1) // a rank with no example runs a blank one
		if rows == largest[0].Shape()[0] {
			continue
		}
		short := make([]*ebb.Tensor, len(largest))
		for i, x := range largest {
			short[i] = t.scope.Slice(x, 0, 0, rows)
		}
		kinds = append(kinds, short)
	}
	return kinds, nil
}

// planStep returns the plan of the forward and backward passes on a batch.
func (t *training) planStep(batch []*ebb.Tensor) (*ebb.Plan, error) {
	if t.accumulator == nil {
		return t.optimizer.Plan(t.scope, t.loss, batch...)
	}
	plan, err := t.accumulator.Plan(t.scope, t.loss, batch...)
	if err == nil {
		_, err = t.optimizer.PlanApply(t.scope, t.accumulator.Take()...)
	}
	return plan, err
}

// planForBudget gives a dry run the plan that the first step would have.
func (t *training) planForBudget(rehearsal *run.Rehearsal, leastBudget int64) error {
	rehearsal.Limit = rehearsal.Budget() - rehearsal.Held()
	batch, err := t.batches.Largest()
	if err != nil {
		return err
	}
	plan, err := t.planStep(batch)
	if err != nil {
		return err
	}
	plan.MinBudget = leastBudget
	return t.Planned(plan, rehearsal.Budget())
}

// heapBytes returns the most that reading the examples takes on the Go heap.
func (t *training) heapBytes() int64 {
	if t.validation == nil {
		return t.batches.HeapBytes()
	}
	return t.batches.HeapBytes() + t.validation.HeapBytes()
}

// chargeHeap charges the budget for reading the examples. If no step would fit beside that, it warns instead.
func (t *training) chargeHeap(leastBudget int64) error {
	bytes := heapcharge.Bytes(t.heapBytes())
	switch {
	case bytes == 0:
		return nil
	case leastBudget+pages.Round(bytes) > t.rt.Stats().Budget:
		t.Warn(heapcharge.Warning(t.heapBytes()))
		return nil
	}
	return (*run.Scope)(t.scope).ChargeHeap(bytes)
}
