package training

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/sys/heapcharge"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/optim"
)

// A training is the state of a job while it runs.
type training struct {
	*Job
	state checkpoint.Training
	scope *ebb.Scope
	loss  *ebb.Program
	steps int

	heapBytes   int64 // what reading the examples takes on the Go heap
	loaderBytes int64 // what the loader holds in the budget
}

func (j *Job) train(ctx context.Context, rt *ebb.Runtime, model *ebb.Trainable, set data.Dataset) (err error) {
	stepContext := ctx
	if j.Checkpoint != "" { // let a cancelled step finish, since a checkpoint can only be saved between steps
		stepContext = context.WithoutCancel(ctx)
	}
	t := &training{Job: j, heapBytes: set.Info().HeapBytes, scope: rt.Scope(stepContext), state: checkpoint.Training{Weights: model.Tensors(), Runtime: rt}}
	defer func() { err = errors.Join(err, t.scope.Close()) }()
	before := rt.Stats().Used
	if t.state.Data, err = data.NewLoader(t.scope, set, data.Config{Batch: j.Batch, Shuffle: j.Shuffle, Seed: j.Seed, Uncharged: true}); err != nil {
		return err
	}
	defer t.state.Data.Close()
	t.loaderBytes = max(rt.Stats().Used-before, 0)
	t.steps = j.Epochs * t.state.Data.Batches()
	if j.Steps > 0 && (t.steps == 0 || j.Steps < t.steps) {
		t.steps = j.Steps
	}
	config := j.Optimizer
	if j.Schedule != nil {
		config.Schedule = j.Schedule(t.steps)
	}
	parameters, _ := model.Parameters()
	if t.state.Optimizer, err = optim.New(rt, parameters, config); err != nil {
		return err
	}
	t.loss = rt.Trace(func(s *ebb.Scope, inputs ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		loss, err := j.loss(s, model, inputs)
		return []*ebb.Tensor{loss}, err
	})
	return errors.Join(t.run(ctx), t.loss.Close(), t.state.Optimizer.Close())
}

func (t *training) run(ctx context.Context) error {
	if t.Checkpoint != "" {
		if err := t.state.Load(t.Checkpoint); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	first, saved := t.state.Optimizer.Steps(), time.Now()
	for step := first; step < t.steps; step++ {
		if err := t.step(step, step == first); err != nil {
			return err
		}
		stopped := ctx.Err() != nil && step+1 < t.steps
		if t.Checkpoint == "" || !stopped && step+1 < t.steps && time.Since(saved) < t.Interval {
			continue
		}
		if err := t.state.Save(t.Checkpoint); err != nil {
			return err
		}
		saved = time.Now()
		if stopped {
			return fmt.Errorf("stopped after step %d, and saved %s: the same command goes on from there", step+1, t.Checkpoint)
		}
	}
	return nil
}

// plan charges the budget for the data set's heap memory, and plans a step beside it. If no step
// fits that way, it warns and plans without the charge. The loader cannot decide this, as it does not know the step.
func (t *training) plan(batch []*ebb.Tensor) (*ebb.Plan, error) {
	rt, bytes := t.state.Runtime, heapcharge.Bytes(t.heapBytes)
	if bytes == 0 {
		return t.state.Optimizer.Plan(t.scope, t.loss, batch...)
	}
	rt.Trim() // or the charge could be given idle pages, which are resident
	if stats := rt.Stats(); bytes < stats.Budget-stats.Used {
		charge := t.scope.Make(ebb.Uint8, []int{int(bytes)}, heapcharge.Untouched)
		if charge.Err() == nil {
			plan, err := t.state.Optimizer.Plan(t.scope, t.loss, batch...)
			if err == nil && plan.Peak+t.loaderBytes+pages.Round(bytes) <= stats.Budget { // a plan's peak leaves out the scope's other tensors
				return plan, nil
			}
		}
		charge.Release()
	}
	plan, err := t.state.Optimizer.Plan(t.scope, t.loss, batch...)
	if err == nil {
		t.Warn(heapcharge.Warning(t.heapBytes))
	}
	return plan, err
}

func (t *training) step(step int, first bool) error {
	began, optimizer := time.Now(), t.state.Optimizer
	batch, err := t.state.Data.Next()
	if err == nil && first {
		var plan *ebb.Plan
		plan, err = t.plan(batch)
		if plan != nil {
			err = errors.Join(err, t.Planned(plan))
		}
	}
	if err != nil {
		return err
	}
	results, err := optimizer.Step(t.scope, t.loss, batch...)
	if err != nil {
		return fmt.Errorf("step %d: %w", step+1, err)
	}
	loss, err := ebb.ToSlice[float32](results[0].Move())
	if err == nil {
		t.Stepped(step+1, t.steps, loss[0], time.Since(began))
	}
	return err
}
