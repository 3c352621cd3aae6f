// Package training is the loop of the train command. It trains any [Task], and has the one for ONNX models.
package training

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/optim"
)

// Job describes a training run.
type Job struct {
	Task Task
	// NewRuntime makes a runtime with the user's budget, threads and device.
	NewRuntime func(more ...ebb.Option) (*ebb.Runtime, error)
	// Group is nil if the job has one process.
	Group     *ebb.Group
	Optimizer optim.Config
	// Schedule, if set, returns the optimizer's schedule, given the number of steps that follow the Warmup steps.
	Schedule func(steps int) optim.Schedule
	Warmup   int
	// A step averages the gradients of Accumulate batches. The last step of an epoch may have fewer.
	Batch, Accumulate int
	// Training stops after Steps steps or Epochs epochs, whichever comes first. A limit of 0 is ignored.
	Steps, Epochs int
	Shuffle       bool
	Seed          uint64
	// DryRun stops after the summary, and writes none of the files below.
	DryRun bool

	// Output, if set, is where the trained model is saved. With validation, that is the model with the lowest loss.
	Output string
	// Checkpoint, if set, is a file to resume from if it exists. It is saved after each Interval,
	// when the job has to stop early, and after the last step.
	Checkpoint string
	Interval   time.Duration
	// Log, if set, is a CSV file that gets a row for each step. Its plot is saved as [PlotFile] says.
	Log string

	// FreeGarbage, if set, is called around the searches for plans. They and opening the examples touch more heap
	// and code than steps do, which must not add up to more than the process is allowed beyond its budget.
	FreeGarbage func()
	// Summarized is called before the first step, and Planned with the plan of that step and the budget.
	Summarized func([]Line)
	Planned    func(plan *ebb.Plan, budget int64) error
	Stepped    func(step, steps int, loss float32, took time.Duration)
	Validated  func(Score)
	Warn       func(message string)
}

// Result is what a job has found out.
type Result struct {
	Summary Summary
	// Trained and Frozen count the numbers in the weights.
	Trained, Frozen int64
	LeastBudget     int64
	// Best is the score of the saved model, or nil if there was no validation.
	Best *Score
	// Peak is the most of the budget that was in use.
	Peak int64
	// StateBytes is the size of the optimizer's state in this process.
	StateBytes int64
}

// Run trains the model and saves it. Whatever can be known to fail does so before the first step.
// If a dry run fails only because the budget is too small, there is a result beside the error.
func (j *Job) Run(ctx context.Context) (result *Result, err error) {
	j.Warn = once(j.Warn)
	from, err := j.findCheckpoint()
	if from != nil {
		defer func() { err = errors.Join(err, from.unlock()) }()
	}
	if err = j.agree(err); err != nil {
		return nil, err
	}
	result, err = j.rehearse(ctx, from)
	if err = j.agree(err); err != nil || j.DryRun {
		return result, err
	}
	err = j.withTraining(ctx, from, nil, func(t *training) error {
		defer func() { result.Best, result.Peak = t.best, t.rt.Stats().Peak }()
		result.StateBytes = t.stateBytes()
		return t.run(ctx, result.LeastBudget)
	})
	return result, err
}

// writes reports whether this process writes the job's files.
func (j *Job) writes() bool { return j.Group.Rank() == 0 && !j.DryRun }

// checkFiles checks that the results can be written, so that a long run does not fail at its end.
func (j *Job) checkFiles(model *Model) error {
	if j.Group.Rank() != 0 {
		return nil
	}
	if j.Log != "" {
		if err := atomicfile.Check(j.Log); err != nil {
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

// once returns a function that passes on each message only the first time.
func once(warn func(string)) func(string) {
	given := map[string]bool{}
	return func(message string) {
		if !given[message] {
			given[message] = true
			warn(message)
		}
	}
}

func (j *Job) warnf(format string, args ...any) { j.Warn(fmt.Sprintf(format, args...)) }
