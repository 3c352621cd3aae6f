package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/internal/sys/host"
)

const minRuns = 5

type benchResult struct {
	Cold     float64        `json:"cold_ms"`
	Median   float64        `json:"median_ms"`
	Runs     int            `json:"runs"`
	Peak     int64          `json:"peak_bytes"`
	Resident int64          `json:"peak_resident_bytes,omitempty"` // of the whole process
	Profile  *timing.Report `json:"profile,omitempty"`
}

func (r *benchResult) print(w io.Writer) {
	if r.Profile != nil {
		printProfile(w, r.Profile)
	}
	fmt.Fprintf(w, "median %.3f ms over %d runs, cold start %.1f ms, peak %s\n", r.Median, r.Runs, r.Cold, size(r.Peak))
}

func benchCommand(common *commonFlags) *cobra.Command {
	var (
		files    fileFlags
		duration time.Duration
		profiled bool
	)
	command := &cobra.Command{
		Use:     "bench MODEL",
		Short:   "Time a model's cold start and its repeated runs",
		Example: "  ebb bench resnet50.onnx -i inputs.npz --time 5s --profile\n  ebb bench ocr_det.onnx --shape x=1x3x960x960",
		Args:    cobra.ExactArgs(1),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			profile := new(timing.Profile)
			observe := func(s *settings.Settings) {
				if profiled {
					s.Observe = profile.Observe
				}
			}
			return withModel(c, common, args[0], files, func(l *loaded) error {
				if err := l.inputs.Assume(files.shapes); err != nil {
					return err
				}
				return l.withInputs(c.Context(), files, func(s *ebb.Scope, inputs ebb.Inputs) error {
					result, err := l.repeat(s, inputs, duration, files.output, profile.Reset)
					if err == nil && profiled {
						result.Profile, err = profile.Report(result.Runs, common.threads)
					}
					if err != nil {
						return err
					}
					return common.report(c, result, result.print)
				})
			}, observe)
		}),
	}
	files.register(command.Flags())
	files.registerShapes(command.Flags())
	command.Flags().DurationVar(&duration, "time", time.Second, "how long to repeat the run (it runs at least five times)")
	command.Flags().BoolVar(&profiled, "profile", false, "also print time, arithmetic and bytes by operator")
	return command
}

// repeat runs the model again and again. Each time includes releasing the previous outputs.
// It calls afterFirst once the first, cold run is done.
func (l *loaded) repeat(s *ebb.Scope, inputs ebb.Inputs, duration time.Duration, output string, afterFirst func()) (*benchResult, error) {
	var outputs ebb.Outputs
	run := func() (_ time.Duration, err error) {
		began := time.Now()
		for _, t := range outputs {
			t.Release()
		}
		outputs, err = l.model.Run(s, inputs)
		return time.Since(began), err
	}
	first, err := run()
	afterFirst()
	var times timing.Sample
	for began := time.Now(); err == nil && (times.Count() < minRuns || time.Since(began) < duration); {
		var took time.Duration
		took, err = run()
		times.Add(took)
	}
	if err != nil {
		return nil, err
	}
	result := &benchResult{Cold: milliseconds(l.took + first), Median: milliseconds(times.Median()), Runs: times.Count(), Peak: l.rt.Stats().Peak}
	result.Resident = host.PeakResident()
	return result, l.save(output, outputs)
}
