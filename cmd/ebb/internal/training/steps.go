package training

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/internal/sys/heapcharge"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/optim"
)

// A training is the state of a job while it runs.
type training struct {
	*Job
	rt        *ebb.Runtime
	model     *Model
	scope     *ebb.Scope
	batches   Batches
	optimizer *optim.Optimizer
	loss      *ebb.Program
	steps     int

	loaderBytes int64 // what the loader holds in the budget
}

func (t *training) state() checkpoint.Training {
	return checkpoint.Training{Weights: t.model.Weights, Optimizer: t.optimizer, Runtime: t.rt, Batches: t.batches}
}

func (j *Job) train(ctx context.Context, rt *ebb.Runtime, model *Model) (err error) {
	stepContext := ctx
	if j.Checkpoint != "" { // let a cancelled step finish, since a checkpoint can only be saved between steps
		stepContext = context.WithoutCancel(ctx)
	}
	t := &training{Job: j, rt: rt, model: model, scope: rt.Scope(stepContext)}
	defer func() { err = errors.Join(err, t.scope.Close()) }()
	before := rt.Stats().Used
	t.batches, err = model.Training.Batches(t.scope, Order{Batch: j.Batch, Shuffle: j.Shuffle, Seed: j.Seed, Rank: j.Group.Rank(), Ranks: j.Group.Size()})
	if err != nil {
		return err
	}
	defer t.batches.Close()
	t.loaderBytes = max(rt.Stats().Used-before, 0)
	t.steps = j.Epochs * t.batches.Batches()
	if j.Steps > 0 && (t.steps == 0 || j.Steps < t.steps) {
		t.steps = j.Steps
	}
	config := j.Optimizer
	if j.Schedule != nil {
		config.Schedule = j.Schedule(t.steps)
	}
	if t.optimizer, err = j.newOptimizer(rt, model.Parameters, config); err != nil {
		return err
	}
	t.loss = model.Loss
	return errors.Join(t.run(ctx), t.optimizer.Close())
}

func (t *training) run(ctx context.Context) error {
	if t.Checkpoint != "" {
		if err := t.state().Load(t.Checkpoint); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	first, saved := t.optimizer.Steps(), time.Now()
	for step := first; step < t.steps; step++ {
		if err := t.step(step, step == first); err != nil {
			return err
		}
		stopped, due, err := t.vote(ctx.Err() != nil && step+1 < t.steps, step+1 == t.steps || time.Since(saved) >= t.Interval)
		if err != nil {
			return err
		}
		if t.Checkpoint == "" || !stopped && !due {
			continue
		}
		if err := t.saveCheckpoint(); err != nil {
			return err
		}
		saved = time.Now()
		if stopped {
			return fmt.Errorf("stopped after step %d, and saved %s: the same command goes on from there", step+1, t.Checkpoint)
		}
	}
	return nil
}

// vote reports whether any process wants to stop, and whether any wants to save a checkpoint.
func (t *training) vote(stop, save bool) (stopped, due bool, err error) {
	votes := make([]float64, 2)
	for i, yes := range []bool{stop, save} {
		if yes {
			votes[i] = 1
		}
	}
	err = t.Group.Sum(votes)
	return votes[0] > 0, votes[1] > 0, err
}

// plan charges the budget for the data set's heap memory, and plans a step beside it. If no step
// fits that way, it warns and plans without the charge. The loader cannot decide this, as it does not know the step.
func (t *training) plan(batch []*ebb.Tensor) (*ebb.Plan, error) {
	rt, bytes := t.rt, heapcharge.Bytes(t.batches.HeapBytes())
	if bytes == 0 {
		return t.optimizer.Plan(t.scope, t.loss, batch...)
	}
	rt.Trim() // or the charge could be given idle pages, which are resident
	if stats := rt.Stats(); bytes < stats.Budget-stats.Used {
		charge := t.scope.Make(ebb.Uint8, []int{int(bytes)}, heapcharge.Untouched)
		if charge.Err() == nil {
			plan, err := t.optimizer.Plan(t.scope, t.loss, batch...)
			if err == nil && plan.Peak+t.loaderBytes+pages.Round(bytes) <= stats.Budget { // a plan's peak leaves out the scope's other tensors
				return plan, nil
			}
		}
		charge.Release()
	}
	plan, err := t.optimizer.Plan(t.scope, t.loss, batch...)
	if err == nil {
		t.Warn(heapcharge.Warning(t.batches.HeapBytes()))
	}
	return plan, err
}

func (t *training) step(step int, first bool) error {
	began := time.Now()
	batch, err := t.batches.Next()
	if err == nil && first {
		var plan *ebb.Plan
		plan, err = t.plan(batch.Tensors)
		if plan != nil {
			err = errors.Join(err, t.Planned(plan))
		}
	}
	if err != nil {
		return err
	}
	loss, stepped, err := t.descend(batch)
	if err != nil {
		return fmt.Errorf("step %d: %w", step+1, err)
	}
	if stepped {
		t.Stepped(step+1, t.steps, float32(loss), time.Since(began))
	}
	return nil
}

// number reads a tensor of one element, and releases it.
func number(t *ebb.Tensor) (float64, error) {
	values, err := ebb.ToSlice[float32](t.Move())
	if err != nil {
		return 0, err
	}
	return float64(values[0]), nil
}
