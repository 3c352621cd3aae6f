package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/internal/sys/ranks"
	"github.com/ebb/ebb/optim"
)

type trainFlags struct {
	fileFlags
	training.Job
	onnx        training.ONNX
	data        traindata.Flags
	text        trainTextFlags
	noShuffle   bool
	momentum    float64
	rankTimeout time.Duration
	method      func(momentum float64) optim.Method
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
	t.data.Register(flags)
	registerPictures(flags, &t.data.Pictures)
	t.text.register(flags)
	choose(flags, &t.onnx.Loss, "loss", "cross-entropy", map[string]training.Loss{
		"cross-entropy": training.CrossEntropy, "mse": training.MeanSquaredError, "mean-squared-error": training.MeanSquaredError,
		"bce": training.BinaryCrossEntropy, "binary-cross-entropy": training.BinaryCrossEntropy,
	})
	choose(flags, &t.method, "optimizer", "sgd", map[string]func(float64) optim.Method{
		"sgd":     func(m float64) optim.Method { return optim.SGD{Momentum: m} },
		"adam":    func(m float64) optim.Method { return optim.Adam{Beta1: m} },
		"adamw":   func(m float64) optim.Method { return optim.AdamW{Beta1: m} },
		"rmsprop": func(m float64) optim.Method { return optim.RMSProp{Momentum: m} },
	})
	choose(flags, &t.Schedule, "schedule", "constant", map[string]func(int) optim.Schedule{"constant": nil, "cosine": optim.Cosine, "linear": optim.Linear})
	flags.IntVar(&t.Warmup, "warmup", 0, "raise the learning rate from 0 over the first `N` steps, before the schedule starts")
	flags.Float64Var(&t.Optimizer.Rate, "lr", 0.001, "the learning rate")
	flags.Float64Var(&t.momentum, "momentum", 0, "the momentum, or Adam's first beta, which is 0.9 unless given")
	flags.Float64Var(&t.Optimizer.WeightDecay, "weight-decay", 0, "the weight decay")
	flags.Float64Var(&t.Optimizer.ClipNorm, "clip-norm", 0, "limit the norm of all gradients together")
	flags.IntVar(&t.Batch, "batch", 32, "examples in a batch")
	flags.IntVar(&t.Accumulate, "accumulate", 1, "average the gradients of `N` batches for each step")
	flags.IntVar(&t.Steps, "steps", 0, "stop after that many steps")
	flags.IntVar(&t.Epochs, "epochs", 0, "stop after that many passes over the data (1, if --steps is not given either)")
	flags.BoolVar(&t.noShuffle, "no-shuffle", false, "take the examples in their order")
	flags.Uint64Var(&t.Seed, "seed", 0, "the seed of shuffling, dropout and new weights")
	flags.StringArrayVar(&t.onnx.Train, "train", nil, "train only the weights that match a `PATTERN`: the name of a weight or a layer, in which * matches any text, or layer:N..M (repeatable)")
	flags.StringArrayVar(&t.onnx.Freeze, "freeze", nil, "do not train the weights that match a `PATTERN`, as for --train (repeatable)")
	flags.BoolVar(&t.onnx.NewHead, "new-head", false, "replace the last layer by a new one, with an output for each class of the examples")
	flags.BoolVar(&t.DryRun, "dry-run", false, "say what was read, what would be trained and the least budget, and stop")
	flags.StringVarP(&t.Output, "output", "o", "", "save the trained model, or with validation the best one, to an ONNX `FILE`, or to a folder for a text model")
	flags.StringVar(&t.Log, "log", "", "write the losses to a CSV `FILE`, and their plot to an SVG file beside it")
	flags.StringVar(&t.Checkpoint, "checkpoint", "", "resume from a safetensors `FILE` if it exists, and save to it now and then, on Ctrl-C and at the end")
	flags.DurationVar(&t.Interval, "checkpoint-every", 5*time.Minute, "how often to save the checkpoint")
	flags.DurationVar(&t.rankTimeout, "rank-timeout", ranks.DefaultTimeout, "under mpirun, end the job if a process is silent for this long, or keeps the others waiting for 20 times as long")
	t.registerReport(flags)
}

func (t *trainFlags) validate(c *cobra.Command, args []string) error {
	const maxCount = 1 << 30
	switch {
	case t.Batch < 1 || min(t.Steps, t.Epochs) < 0 || max(t.Batch, t.Steps, t.Epochs) > maxCount:
		return fmt.Errorf("--batch, --steps and --epochs should be from 1 to %d", maxCount)
	case t.Accumulate < 1 || t.Warmup < 0 || max(t.Accumulate, t.Warmup) > maxCount:
		return fmt.Errorf("--accumulate should be from 1, and --warmup from 0, to %d", maxCount)
	case t.rankTimeout < time.Second:
		return errors.New("--rank-timeout should be at least 1s")
	case t.Steps == 0 && t.Epochs == 0:
		t.Epochs = 1
	}
	return errors.Join(t.data.Validate(), t.text.validate(c.Flags()), t.checkPaths(args[0]))
}

// checkFlip explains "--flip vertical". The flag's value is optional, so the word is read as a second model.
func checkFlip(c *cobra.Command, args []string) error {
	for _, word := range args {
		if len(args) > 1 && c.Flags().Changed("flip") && slices.Contains([]string{"horizontal", "vertical", "both"}, word) {
			return fmt.Errorf("write --flip=%s, with the equals sign", word)
		}
	}
	return nil
}

// checkPaths refuses to write one file over another that the command names. Only the trained model may replace the model.
func (t *trainFlags) checkPaths(model string) error {
	files := [][2]string{{"--data", t.data.Path}, {"the model", model}, {"-o", t.Output}, {"--checkpoint", t.Checkpoint}, {"--report", t.report}}
	if t.data.ValidationPath != t.data.Path {
		files = append(files, [2]string{"--validation-data", t.data.ValidationPath})
	}
	if t.Log != "" {
		files = append(files, [2]string{"--log", t.Log}, [2]string{"the plot of --log", training.PlotFile(t.Log)})
	}
	users := map[string]string{}
	for _, file := range files {
		user := file[0]
		path, err := filepath.Abs(atomicfile.Target(file[1]))
		if info, statErr := os.Stat(path); file[1] == "" || err != nil || statErr == nil && !info.Mode().IsRegular() {
			continue
		}
		if other := users[path]; other != "" && (other != "the model" || user != "-o") {
			return fmt.Errorf("%s is both %s and %s", file[1], other, user)
		}
		users[path] = user
	}
	return nil
}

func trainCommand(common *commonFlags) *cobra.Command {
	t := new(trainFlags)
	command := &cobra.Command{
		Use:     "train MODEL",
		Short:   "Train or fine-tune a model inside the budget",
		Example: "  ebb train resnet18.onnx --data photos.npz --optimizer adamw --epochs 3 --budget 512MiB -o tuned.onnx",
		Args:    cobra.MatchAll(checkFlip, cobra.ExactArgs(1), t.validate),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			return t.runAsRank(c, common, args[0])
		}),
	}
	t.register(command.Flags())
	return command
}
