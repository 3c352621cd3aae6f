package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/internal/sys/host"
)

type trainResult struct {
	training.Summary
	Trained    int64            `json:"trained_parameters"`
	Frozen     int64            `json:"frozen_parameters"`
	MinBudget  int64            `json:"min_budget_bytes"`
	Ranks      int              `json:"ranks"`
	Losses     []float32        `json:"losses"`
	Validation []training.Score `json:"validation,omitempty"`
	Best       *training.Score  `json:"best,omitempty"`
	Median     float64          `json:"median_step_ms"`
	Peak       int64            `json:"peak_bytes"`
	Resident   int64            `json:"peak_resident_bytes,omitempty"`
	Recomputed int              `json:"recomputed_operators"`
	StateBytes int64            `json:"optimizer_state_bytes"`
	ranksResult
}

func (t *trainFlags) print(w io.Writer, r *trainResult) {
	switch {
	case t.DryRun:
		return
	case len(r.Losses) == 0:
		fmt.Fprintln(w, "no step was left to take")
	default:
		fmt.Fprintf(w, "loss from %.5g to %.5g in %d steps, median step %.1f ms, peak %s\n", r.Losses[0], r.Losses[len(r.Losses)-1], len(r.Losses), r.Median, size(r.Peak))
	}
	if r.Best == nil {
		return
	}
	fmt.Fprintf(w, "the best is epoch %d, with %v", r.Best.Epoch, r.Best)
	if t.Output != "" {
		fmt.Fprintf(w, ", and %s has that model", t.Output)
	}
	fmt.Fprintln(w)
}

// task chooses what kind of thing to train.
func (t *trainFlags) task(c *cobra.Command, common *commonFlags, model string) (training.Task, error) {
	task, err := t.textTask(c, common, model)
	if task != nil || err != nil {
		return task, err
	}
	t.onnx.File = modelFile(model)
	t.onnx.Open = func(need training.Need) (*training.Data, error) { return t.data.Open(c.Context(), need) }
	return &t.onnx, nil
}

func (t *trainFlags) run(c *cobra.Command, common *commonFlags, model string) (err error) {
	if t.Task, err = t.task(c, common, model); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.Task.Close()) }()
	t.Shuffle, t.Optimizer.Method = !t.noShuffle, t.method(t.momentum) // after task, which may set other defaults
	common.precision = ebb.PrecisionFloat32                            // for validation too
	t.NewRuntime, t.FreeGarbage = common.runtime, freeGarbage
	setGCPercent(25) // each new shape of a batch is planned while the budget is full

	r, times, bar := &trainResult{Losses: []float32{}}, new(timing.Sample), newProgress(c.ErrOrStderr(), common.json)
	t.follow(bar, c.ErrOrStderr(), r, times)
	result, err := t.Run(c.Context())
	bar.finish()
	if result == nil || err != nil && !t.DryRun {
		return err
	}
	r.Summary, r.Trained, r.Frozen, r.MinBudget, r.Best = result.Summary, result.Trained, result.Frozen, result.LeastBudget, result.Best
	r.Ranks, r.Median, r.Peak, r.Resident = t.Group.Size(), milliseconds(times.Median()), result.Peak, host.PeakResident()
	r.StateBytes, r.ranksResult = result.StateBytes, t.ranksResult()
	return errors.Join(err, common.report(c, r, func(w io.Writer) { t.print(w, r) }))
}

// follow has the job show how it is going, and gather its figures.
func (t *trainFlags) follow(bar *progress, stderr io.Writer, r *trainResult, times *timing.Sample) {
	say := func(format string, args ...any) {
		bar.clear()
		fmt.Fprintln(stderr, printable(fmt.Sprintf(format, args...)))
	}
	t.Warn = func(message string) { say("ebb: warning: %s", message) }
	t.Summarized = func(lines []training.Line) {
		for _, line := range lines {
			say("%-13s %s", line.Heading+":", line.Text)
		}
	}
	t.Planned = func(p *ebb.Plan, budget int64) error {
		r.Recomputed = p.Recomputed
		defer freePlanningMemory(p, budget)
		if t.Group.Rank() != 0 {
			return nil
		}
		return saveReport(t.report, p)
	}
	t.Stepped = func(step, steps int, loss float32, took time.Duration) {
		r.Losses = append(r.Losses, loss)
		times.Add(took)
		bar.show(step, steps, fmt.Sprintf("step %d of %d, loss %.5g", step, steps, loss))
	}
	t.Validated = func(score training.Score) {
		r.Validation = append(r.Validation, score)
		say("epoch %d, step %d: %v", score.Epoch, score.Step, score)
	}
}
