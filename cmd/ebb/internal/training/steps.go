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
	"github.com/ebb/ebb/optim"
)

// A training is the state of a job while it runs.
type training struct {
	*Job
	state checkpoint.Training
	scope *ebb.Scope
	loss  *ebb.Program
	steps int
}

func (j *Job) train(ctx context.Context, rt *ebb.Runtime, model *ebb.Trainable, set data.Dataset) (err error) {
	stepContext := ctx
	if j.Checkpoint != "" { // let a cancelled step finish, since a checkpoint can only be saved between steps
		stepContext = context.WithoutCancel(ctx)
	}
	t := &training{Job: j, scope: rt.Scope(stepContext), state: checkpoint.Training{Weights: model.Tensors(), Runtime: rt}}
	defer func() { err = errors.Join(err, t.scope.Close()) }()
	if t.state.Data, err = data.NewLoader(t.scope, set, data.Config{Batch: j.Batch, Shuffle: j.Shuffle, Seed: j.Seed}); err != nil {
		return err
	}
	defer t.state.Data.Close()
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

func (t *training) step(step int, first bool) error {
	began, optimizer := time.Now(), t.state.Optimizer
	batch, err := t.state.Data.Next()
	if err == nil && first {
		var plan *ebb.Plan
		if plan, err = optimizer.Plan(t.scope, t.loss, batch...); plan != nil {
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
