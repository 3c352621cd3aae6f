// Package training is the loop of the train command. It trains any [Task], and has the one for ONNX models.
package training

import (
	"context"
	"errors"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/optim"
)

// Job describes a training run.
type Job struct {
	Task Task
	// Group is nil if the job has one process.
	Group     Group
	Optimizer optim.Config
	// Schedule, if set, returns the optimizer's schedule, given the total number of steps.
	Schedule func(steps int) optim.Schedule
	// Training stops after Steps steps or Epochs epochs, whichever comes first. A limit of 0 is ignored.
	Batch, Steps, Epochs int
	Shuffle              bool
	Seed                 uint64
	// Output, if set, is where the trained model is saved.
	Output string
	// Checkpoint, if set, is a file to resume from if it exists. It is saved after each Interval,
	// when the job's context is cancelled, and after the last step.
	Checkpoint string
	Interval   time.Duration

	// Summarized is called before the first step, Planned with the plan of that step, and Stepped after each step.
	Summarized func(Summary)
	Planned    func(*ebb.Plan) error
	Stepped    func(step, steps int, loss float32, took time.Duration)
	Warn       func(message string)
}

// Run trains the model and saves it. It first checks that the files can be written, so that
// a long run does not fail at its end.
func (j *Job) Run(ctx context.Context, rt *ebb.Runtime) (err error) {
	if j.Group == nil {
		j.Group = alone{}
	}
	model, err := j.Task.Load(ctx, rt, Start{Seed: j.Seed, Warn: j.Warn})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	if err := j.checkFiles(model); err != nil {
		return err
	}
	j.Summarized(model.Summary)
	if err := j.train(ctx, rt, model); err != nil || j.Output == "" || j.Group.Rank() != 0 {
		return err
	}
	return model.Save(j.Output)
}

func (j *Job) checkFiles(model *Model) error {
	if j.Checkpoint != "" {
		if err := atomicfile.Check(j.Checkpoint); err != nil {
			return err
		}
	}
	switch {
	case j.Output == "":
		return nil
	case model.CheckOutput != nil:
		return model.CheckOutput(j.Output)
	}
	return atomicfile.Check(j.Output)
}
