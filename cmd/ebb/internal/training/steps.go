package training

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb"
)

// run takes the steps that are left, and saves the results.
func (t *training) run(ctx context.Context, leastBudget int64) error {
	if err := t.begin(leastBudget); err != nil {
		return err
	}
	defer t.log.close()
	if t.done < t.steps {
		if err := t.announcePlan(leastBudget); err != nil {
			return err
		}
	}
	for {
		if err := t.validateIfDue(ctx); err != nil {
			return t.stop(err)
		}
		if t.done >= t.steps {
			if err := t.finish(); err != nil {
				return err
			}
			return t.matchTrainedWeights()
		}
		if err := t.step(ctx); err != nil {
			return err
		}
	}
}

func (t *training) begin(leastBudget int64) (err error) {
	if err := t.matchProcesses(); err != nil {
		return err
	}
	if err := t.agree(errors.Join(t.chargeHeap(leastBudget), t.resume())); err != nil {
		return err
	}
	if t.keepsAnything() {
		t.neverFinite, err = t.notFinite()
	}
	if err == nil && t.Log != "" && t.writes() {
		t.log, err = openLog(t.Log, t.progress, t.steps, t.Warn)
	}
	return t.agree(err)
}

// errInterrupted is why a run stops when its context is cancelled.
var errInterrupted = errors.New("interrupted")

// step reads a batch and, unless the run has to stop, takes a step that starts with it. The processes
// vote once in between, on whatever depends on a clock, a signal or a file.
func (t *training) step(ctx context.Context) error {
	began := time.Now()
	batch, readErr := t.batches.Next()
	took := time.Since(began)
	if readErr != nil {
		return t.stop(t.agree(readErr))
	}
	votes, err := t.vote(ctx.Err() != nil, t.Checkpoint != "" && time.Since(t.savedAt) >= t.Interval)
	switch {
	case err != nil:
		return t.stop(err)
	case votes[0]:
		return t.stop(errInterrupted)
	case votes[1]:
		t.saveRegularly()
	}

	began = time.Now()
	count := min(t.Accumulate, t.batches.Batches()-t.position%t.batches.Batches())
	rate, random := t.Optimizer.Rate*t.schedule(t.optimizer.Steps()), t.rt.RandomState()
	loss, stepped, err := t.learn(batch, count)
	if err != nil {
		t.rt.SetRandomState(random)
		return t.failStep(err)
	}
	t.done, t.position = t.done+1, t.position+count
	if !stepped {
		t.Warn("a step changes nothing, and has no loss, when all of its labels are ignored")
		return nil
	}
	t.Stepped(t.done, t.steps, float32(loss), took+time.Since(began))
	t.log.addStep(t.done, t.epoch(), loss, rate)
	return nil
}

// announcePlan makes all the plans before the first step, while the memory that steps take is not yet resident.
func (t *training) announcePlan(leastBudget int64) error {
	plan, err := t.planAll()
	if err != nil {
		return err
	}
	plan.MinBudget = leastBudget
	return t.Planned(plan, t.rt.Stats().Budget)
}

// failStep ends the run after a step that has changed no parameter.
func (t *training) failStep(err error) error {
	err = fmt.Errorf("step %d: %w", t.done+1, t.agree(err))
	if errors.Is(err, ebb.ErrNotFinite) { // these weights are worth less than those of the last checkpoint
		return fmt.Errorf("%w: lower --lr, set --clip-norm, or scale the inputs", err)
	}
	return t.stop(err)
}

// learn takes a step on that many batches, of which the first has been read. It returns their mean loss.
func (t *training) learn(batch Batch, count int) (loss float64, stepped bool, err error) {
	if t.accumulator == nil {
		return t.descend(batch)
	}
	var lossSum, weight float64
	var readErr error
	for i := 0; i < count && readErr == nil; i++ {
		if batch.Weight > 0 {
			results, err := t.accumulator.Add(t.scope, t.loss, batch.Weight, batch.Tensors...)
			if err != nil {
				return 0, false, err
			}
			if loss, err = number(results...); err != nil {
				return 0, false, err
			}
			lossSum, weight = lossSum+loss*batch.Weight, weight+batch.Weight
		}
		if i+1 < count {
			batch, readErr = t.batches.Next()
		}
	}
	if readErr != nil {
		return 0, false, readErr
	}
	totals := []float64{lossSum, weight}
	if err := t.Group.Sum(totals); err != nil || totals[1] == 0 {
		return 0, false, err
	}
	return totals[0] / totals[1], true, t.optimizer.ApplyWeighted(t.scope, weight, t.accumulator.Take()...)
}
