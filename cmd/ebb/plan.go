package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/compile/report"
)

type planResult struct {
	Peak      int64    `json:"peak_bytes"`
	MinBudget int64    `json:"min_budget_bytes"`
	Inputs    int64    `json:"input_bytes"`
	Weights   int64    `json:"weight_bytes"`
	Streamed  int64    `json:"streamed_bytes"`
	Scratch   int64    `json:"scratch_bytes"`
	Outputs   int64    `json:"output_bytes"`
	Arena     int64    `json:"arena_bytes"`
	Live      int64    `json:"live_bytes"`
	Slowdown  float64  `json:"estimated_slowdown"`
	Exact     bool     `json:"exact"`
	OnCPU     []string `json:"on_cpu,omitempty"`
}

func planCommand(common *commonFlags) *cobra.Command {
	var (
		files    fileFlags
		buffers  string
		capacity int64
		quantize string
	)
	command := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Say how much memory a run would take, or how many tokens a budget holds",
		Example: "  ebb plan ocr_det.onnx --shape x=1x3x960x960 --budget 56MiB --report memory.html\n" +
			"  ebb plan HuggingFaceTB/SmolLM2-135M-Instruct --quantize q8 --budget 192MiB\n" +
			"  ebb plan --buffers buffers.csv --capacity 1MiB -o placed.csv",
		Args: func(c *cobra.Command, args []string) error {
			switch {
			case buffers != "" && (len(args) > 0 || files.describeRun()):
				return errors.New("--buffers takes no model, inputs or report")
			case quantize != "" && (buffers != "" || files.describeRun()):
				return errors.New("--quantize is for a language model, which takes no inputs, buffers or report")
			case buffers != "":
				return nil
			case capacity != 0 || files.output != "":
				return errors.New("--capacity and -o go with --buffers")
			}
			return cobra.ExactArgs(1)(c, args)
		},
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			if buffers != "" {
				return planBuffers(c, common, buffers, capacity, files.output)
			}
			if quantize != "" || plansContext(c, common, args[0], files) {
				if files.describeRun() {
					return fmt.Errorf("%s is a language model, whose plan takes no inputs, shapes, outputs or report", args[0])
				}
				return planContext(c, common, args[0], quantize)
			}
			return withModel(c, common, args[0], files, func(l *loaded) error {
				if err := l.inputs.Assume(files.shapes); err != nil {
					return err
				}
				return planModel(c, common, l, files.report)
			})
		}),
	}
	flags := command.Flags()
	files.registerInputs(flags)
	files.registerReport(flags)
	files.registerShapes(flags)
	flags.StringVar(&quantize, "quantize", "", "plan for a language model whose safetensors are quantized to `TYPE` q8 or q4")
	flags.Lookup("quantize").Annotations = map[string][]string{choicesKey: {"q8", "q4"}}
	flags.StringVar(&buffers, "buffers", "", "in place of a model, place the id,lower,upper,size rows of a CSV `FILE`")
	flags.Func("capacity", "the `SIZE` that the buffers must fit (default: the smallest that the search finds)", func(text string) (err error) {
		capacity, err = parseSize(text)
		return err
	})
	flags.StringVarP(&files.output, "output", "o", "", "save the buffers with their offsets to a CSV `FILE`")
	return command
}

// describeRun reports whether any flag is set that only the run of an ONNX model has.
func (f *fileFlags) describeRun() bool {
	return f.inputs != nil || f.shapes != nil || f.only != nil || f.report != ""
}

// planModel prints the plan. If none fits the budget, it prints the smallest one and then fails.
func planModel(c *cobra.Command, common *commonFlags, l *loaded, reportFile string) error {
	p, planErr := l.model.Plan(l.specs())
	if p == nil {
		return planErr
	}
	minBudget, err := l.model.MinBudget(l.specs())
	if err == nil {
		err = saveReport(reportFile, p)
	}
	if err != nil {
		return err
	}
	result := planResult{p.Peak, minBudget, p.Inputs, p.Weights, p.Streamed, p.Scratch, p.Outputs, p.Arena, p.Live, p.Slowdown, p.Exact, p.OnCPU}
	return errors.Join(planErr, common.report(c, result, func(w io.Writer) {
		fmt.Fprint(w, p.String(), report.MinBudgetText(minBudget, p.Exact))
	}))
}
