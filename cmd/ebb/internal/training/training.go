package training

import (
	"context"
	"errors"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/optim"
)

// A training is the state of a job in one runtime.
type training struct {
	*Job
	from  *origin
	rt    *ebb.Runtime
	model *Model
	scope *ebb.Scope

	batches, validation Batches // validation may be nil
	loss                *ebb.Program
	optimizer           *optim.Optimizer
	accumulator         *optim.Accumulator // nil if a step has one batch
	schedule            optim.Schedule
	steps, stepsInEpoch int

	progress
	identity map[string]string // nil until it is needed
	log      *stepLog
	// neverFinite names the weights that were not finite before the first step, such as a mask of -Inf.
	neverFinite []string
	// saved is the progress that the checkpoint has, and savedAt is when that was last tried.
	saved   progress
	savedAt time.Time
}

// progress is how far a run has come. It changes only when a step or a validation has ended.
type progress struct {
	// done counts the steps, and position the batches that they took.
	done, position int
	// validated is the step after which the last validation ran.
	validated int
	// best is the lowest score so far, which is that of the model in the output file. It is nil if there is none.
	best *Score
}

// withTraining allocates all that a run holds between its steps, calls use, and frees it all.
func (j *Job) withTraining(ctx context.Context, from *origin, options []ebb.Option, use func(*training) error) (err error) {
	t := &training{Job: j, from: from}
	closing := func(closer func() error) { err = errors.Join(err, closer()) }
	if t.rt, err = j.NewRuntime(append(options, ebb.WithSeed(j.Seed))...); err != nil {
		return err
	}
	defer closing(t.rt.Close)
	if t.model, err = j.Task.Load(ctx, t.rt, Start{Seed: j.Seed, Warn: j.Warn, Earlier: from.earlier()}); err != nil {
		return err
	}
	defer closing(t.model.Close)
	t.loss = t.model.Loss

	if t.keepsAnything() || j.Group.Size() > 1 { // let a cancelled step finish, since a run can only be saved between steps
		ctx = context.WithoutCancel(ctx)
	}
	t.scope = t.rt.Scope(ctx)
	defer closing(t.scope.Close)
	t.scope.RecordGradients(false) // a step has its gradients in its plan, and validation needs none
	if t.batches, err = t.model.Training.Batches(t.scope, t.order(j.Shuffle)); err != nil {
		return err
	}
	defer t.batches.Close()
	if t.model.Validation != nil {
		if t.validation, err = t.model.Validation.Batches(t.scope, t.order(false)); err != nil {
			return err
		}
		defer t.validation.Close()
	}

	t.countSteps()
	config := j.Optimizer
	config.Schedule = t.schedule
	if t.optimizer, err = optim.New(t.rt, t.model.Parameters, config); err != nil {
		return err
	}
	defer closing(t.optimizer.Close)
	if j.Accumulate > 1 {
		if t.accumulator, err = optim.NewAccumulator(t.rt, t.model.Parameters); err != nil {
			return err
		}
		defer closing(t.accumulator.Close)
	}
	return use(t)
}

func (j *Job) keepsAnything() bool { return j.Output != "" || j.Checkpoint != "" }

func (j *Job) order(shuffle bool) Order {
	return Order{Batch: j.Batch, Shuffle: shuffle, Seed: j.Seed, Rank: j.Group.Rank(), Ranks: j.Group.Size()}
}

// countSteps works out the length of the run, and the schedule for it.
func (t *training) countSteps() {
	t.stepsInEpoch = divideUp(t.batches.Batches(), t.Accumulate)
	t.steps = t.Epochs * t.stepsInEpoch
	if t.Steps > 0 && (t.steps == 0 || t.Steps < t.steps) {
		t.steps = t.Steps
	}
	var afterWarmup optim.Schedule
	if t.Schedule != nil {
		afterWarmup = t.Schedule(t.steps - t.Warmup)
	}
	t.schedule = optim.Warmup(t.Warmup, afterWarmup)
}

func (t *training) stateBytes() (bytes int64) {
	_, momenta, squares := t.optimizer.State()
	for _, x := range append(momenta, squares...) {
		bytes += int64(tensor.Bytes(x.DType(), tensor.Shape(x.Shape()).Len()))
	}
	return bytes
}

// epoch returns the epoch that the last step belonged to, counting from 1.
func (t *training) epoch() int { return divideUp(t.done, t.stepsInEpoch) }

func divideUp(a, b int) int { return (a + b - 1) / b }

// number reads the first of a program's results, which has one element, and releases them all.
func number(results ...*ebb.Tensor) (float64, error) {
	for _, other := range results[1:] {
		other.Release()
	}
	values, err := ebb.ToSlice[float32](results[0].Move())
	if err != nil {
		return 0, err
	}
	return float64(values[0]), nil
}
