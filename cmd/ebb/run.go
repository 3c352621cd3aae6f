package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/labels"
	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
)

type runResult struct {
	Outputs []outputSummary `json:"outputs"`
	Classes []labels.Class  `json:"classes,omitempty"`
	// Predictions has the best class for each example of a batch.
	Predictions []labels.Class `json:"predictions,omitempty"`
	Millis      float64        `json:"time_ms"`
	Peak        int64          `json:"peak_bytes"`
	Budget      int64          `json:"budget_bytes"`
}

func (r *runResult) print(w io.Writer) {
	for _, b := range r.Outputs {
		fmt.Fprintln(w, b)
	}
	for _, c := range r.Classes {
		fmt.Fprintf(w, "%6.2f%%  %s\n", 100*c.Probability, c.Label)
	}
	for i, c := range r.Predictions {
		fmt.Fprintf(w, "%d: %6.2f%%  %s\n", i+1, 100*c.Probability, c.Label)
	}
	fmt.Fprintf(w, "%.1f ms with loading, peak %s of a budget of %s\n", r.Millis, size(r.Peak), size(r.Budget))
}

func runCommand(common *commonFlags) *cobra.Command {
	var files fileFlags
	command := &cobra.Command{
		Use:   "run [MODEL]",
		Short: "Run a model once, or a built-in one if none is given",
		Example: "  ebb run\n  ebb run ocr_det.onnx -i inputs.npz --budget 128MiB -o out.npz\n" +
			"  ebb run resnet50.onnx -i photo.jpg --crop --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels imagenet.txt",
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) error {
			if len(args) == 0 && len(files.inputs) > 0 {
				return errors.New("name the model that the inputs are for")
			}
			if len(args) == 0 && len(files.only) > 0 {
				return errors.New("name the model that --only is for")
			}
			if files.top < 1 {
				return errors.New("--top should be 1 or more")
			}
			return nil
		}),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return runBuiltIn(c, common, files)
			}
			return withModel(c, common, args[0], files, func(l *loaded) error {
				return l.withInputs(c.Context(), files, func(s *ebb.Scope, inputs ebb.Inputs) error {
					result, err := l.runOnce(s, inputs, files)
					if err != nil {
						return err
					}
					return common.report(c, result, result.print)
				})
			})
		}),
	}
	files.register(command.Flags())
	files.registerReport(command.Flags())
	command.Flags().StringVar(&files.labels, "labels", "", "print the top classes, with names from a `FILE`: one per line, or JSON (default: those that ebb train saved in the model)")
	traindata.RegisterTable(command.Flags(), &files.table)
	command.Flags().IntVar(&files.top, "top", 5, "how many classes to print")
	return command
}

func (l *loaded) runOnce(s *ebb.Scope, inputs ebb.Inputs, files fileFlags) (_ *runResult, err error) {
	var names []string
	if files.labels != "" {
		names, err = labels.Read(files.labels)
		if err != nil {
			return nil, err
		}
	}
	began := time.Now()
	outputs, err := l.model.Run(s, inputs)
	if err != nil {
		return nil, err
	}
	stats := l.rt.Stats()
	result := &runResult{Millis: milliseconds(l.took + time.Since(began)), Peak: stats.Peak, Budget: stats.Budget}
	result.Outputs, err = describe(l.model, outputs)
	if err != nil {
		return nil, err
	}
	if files.labels != "" {
		result.Classes, err = topClasses(l.model, outputs, names, files.top)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", files.labels, err)
		}
	} else if l.saved.Classes != nil && files.only == nil {
		if err := l.nameClasses(result, outputs, files.top); err != nil {
			return nil, err
		}
	}
	return result, errors.Join(l.save(files.output, outputs), saveReport(files.report, l.plan))
}
