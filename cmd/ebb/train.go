package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/optim"
)

type trainResult struct {
	Examples   int       `json:"examples"`
	Features   []string  `json:"features"`
	Classes    []string  `json:"classes"`
	Ranks      int       `json:"ranks"`
	Losses     []float32 `json:"losses"`
	Median     float64   `json:"median_step_ms"`
	Peak       int64     `json:"peak_bytes"`
	Resident   int64     `json:"peak_resident_bytes,omitempty"`
	Recomputed int       `json:"recomputed_operators"`
}

func (r *trainResult) print(w io.Writer) {
	if len(r.Losses) == 0 {
		fmt.Fprintln(w, "the checkpoint has taken all the steps already")
		return
	}
	fmt.Fprintf(w, "loss from %.5g to %.5g in %d steps, median step %.1f ms, peak %s\n", r.Losses[0], r.Losses[len(r.Losses)-1], len(r.Losses), r.Median, size(r.Peak))
}

type trainFlags struct {
	fileFlags
	training.Job
	onnx      training.ONNX
	data      trainDataFlags
	text      trainTextFlags
	noShuffle bool
	momentum  float64
	method    func(momentum float64) optim.Method
}

// choose registers a flag whose value is one of some names.
func choose[T any](flags *pflag.FlagSet, to *T, name, defaultName string, options map[string]T) {
	names := slices.Sorted(maps.Keys(options))
	*to = options[defaultName]
	flags.Func(name, fmt.Sprintf("one `NAME` of %v (default %s)", names, defaultName), func(text string) error {
		option, known := options[text]
		if !known {
			return fmt.Errorf("it should be one of %v", names)
		}
		*to = option
		return nil
	})
	flags.Lookup(name).Annotations = map[string][]string{choicesKey: names}
}

func (t *trainFlags) register(flags *pflag.FlagSet) {
	t.data.register(flags)
	t.text.register(flags)
	choose(flags, &t.onnx.Loss, "loss", "cross-entropy", map[string]training.Loss{
		"cross-entropy": training.CrossEntropy, "mse": training.MeanSquaredError, "mean-squared-error": training.MeanSquaredError,
	})
	choose(flags, &t.method, "optimizer", "sgd", map[string]func(float64) optim.Method{
		"sgd":     func(m float64) optim.Method { return optim.SGD{Momentum: m} },
		"adam":    func(m float64) optim.Method { return optim.Adam{Beta1: m} },
		"adamw":   func(m float64) optim.Method { return optim.AdamW{Beta1: m} },
		"rmsprop": func(m float64) optim.Method { return optim.RMSProp{Momentum: m} },
	})
	choose(flags, &t.Schedule, "schedule", "constant", map[string]func(int) optim.Schedule{"constant": nil, "cosine": optim.Cosine, "linear": optim.Linear})
	flags.Float64Var(&t.Optimizer.Rate, "lr", 0.001, "the learning rate")
	flags.Float64Var(&t.momentum, "momentum", 0, "the momentum, or Adam's first beta, which is 0.9 unless given")
	flags.Float64Var(&t.Optimizer.WeightDecay, "weight-decay", 0, "the weight decay")
	flags.Float64Var(&t.Optimizer.ClipNorm, "clip-norm", 0, "limit the norm of all gradients together")
	flags.IntVar(&t.Batch, "batch", 32, "examples in a step")
	flags.IntVar(&t.Steps, "steps", 0, "stop after that many steps")
	flags.IntVar(&t.Epochs, "epochs", 0, "stop after that many passes over the data (1, if --steps is not given either)")
	flags.BoolVar(&t.noShuffle, "no-shuffle", false, "take the examples in their order")
	flags.Uint64Var(&t.Seed, "seed", 0, "the seed of shuffling and dropout")
	flags.StringArrayVar(&t.onnx.Freeze, "freeze", nil, "do not train the weights whose names match a `PATTERN`, in which * matches any text (repeatable)")
	flags.StringVarP(&t.Output, "output", "o", "", "save the trained model, in inference mode, to an ONNX `FILE`")
	flags.StringVar(&t.Checkpoint, "checkpoint", "", "resume from a safetensors `FILE` if it exists, and save to it now and then, on Ctrl-C and at the end")
	flags.DurationVar(&t.Interval, "checkpoint-every", 5*time.Minute, "how often to save the checkpoint")
	t.registerReport(flags)
}

func (t *trainFlags) validate(*cobra.Command, []string) error {
	const maxCount = 1 << 30
	switch {
	case t.data.path == "":
		return errors.New("name the examples with --data")
	case t.Batch < 1 || min(t.Steps, t.Epochs) < 0 || max(t.Batch, t.Steps, t.Epochs) > maxCount:
		return fmt.Errorf("--batch, --steps and --epochs should be from 1 to %d", maxCount)
	case t.Steps == 0 && t.Epochs == 0:
		t.Epochs = 1
	}
	t.Shuffle, t.Optimizer.Method = !t.noShuffle, t.method(t.momentum)
	return t.data.validate()
}

func trainCommand(common *commonFlags) *cobra.Command {
	t := new(trainFlags)
	command := &cobra.Command{
		Use:     "train MODEL",
		Short:   "Train or fine-tune a model inside the budget",
		Example: "  ebb train resnet18.onnx --data photos.npz --optimizer adamw --epochs 3 --budget 512MiB -o tuned.onnx",
		Args:    cobra.MatchAll(cobra.ExactArgs(1), t.validate),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			return withRanks(c, common, func(group training.Group) error {
				t.Group = group
				return t.run(c, common, args[0])
			})
		}),
	}
	t.register(command.Flags())
	return command
}

// task chooses what kind of thing to train.
func (t *trainFlags) task(c *cobra.Command, common *commonFlags, model string) (training.Task, error) {
	task, err := t.text.task(c, common, model, &t.data)
	if task != nil || err != nil {
		return task, err
	}
	t.onnx.File, t.onnx.Open = modelFile(model), t.data.open
	return &t.onnx, nil
}

func (t *trainFlags) run(c *cobra.Command, common *commonFlags, model string) (err error) {
	if t.Task, err = t.task(c, common, model); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.Task.Close()) }()
	common.precision = ebb.PrecisionFloat32 // for validation too
	rt, err := common.runtime(ebb.WithSeed(t.Seed))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	result, times, bar := &trainResult{Losses: []float32{}}, new(timing.Sample), newProgress(c.ErrOrStderr(), common.json)
	t.Summarized = func(s training.Summary) {
		result.Examples, result.Features, result.Classes = s.Examples, s.Features, s.Classes
		for _, line := range s.Lines {
			fmt.Fprintf(c.ErrOrStderr(), "%-14s%s\n", line.Heading+":", printable(line.Text))
		}
	}
	t.Planned = func(p *ebb.Plan) error {
		result.Recomputed = p.Recomputed
		defer freePlanningMemory(p, rt)
		return saveReport(t.report, p)
	}
	t.Stepped = func(step, steps int, loss float32, took time.Duration) {
		result.Losses = append(result.Losses, loss)
		times.Add(took)
		bar.show(step, steps, fmt.Sprintf("step %d of %d, loss %.5g", step, steps, loss))
	}
	t.Warn = func(message string) { fmt.Fprintln(c.ErrOrStderr(), "ebb: warning:", printable(message)) }
	err = t.Run(c.Context(), rt)
	bar.finish()
	if err != nil {
		return err
	}
	result.Ranks, result.Median, result.Peak, result.Resident = t.Group.Size(), milliseconds(times.Median()), rt.Stats().Peak, host.PeakResident()
	return common.report(c, result, result.print)
}
