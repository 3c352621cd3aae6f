package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/texttask"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/text"
)

// trainTextFlags are the train command's flags for text classifiers and LoRA.
type trainTextFlags struct {
	lora     text.LoRA
	quantize string
}

func (t *trainTextFlags) register(flags *pflag.FlagSet) {
	flags.Func("lora", "train a new LoRA adapter of that `RANK` for a language model, on a .jsonl file of texts or conversations", wholeNumber(&t.lora.Rank, 1))
	flags.StringVar(&t.lora.From, "adapter", "", "train a LoRA adapter that starts from the one in `DIR`, which is never written")
	flags.Float64Var(&t.lora.Alpha, "alpha", 0, "a new adapter adds its product times this over its rank (default: twice the rank)")
	flags.StringSliceVar(&t.lora.Targets, "target-modules", nil, "the `NAMES` of the layers that a new adapter changes, such as q_proj,v_proj (default: all linear ones)")
	flags.StringVar(&t.quantize, "quantize", "", "quantize a language model's frozen weights to `TYPE` q8 or q4 as they are read")
	flags.Func("dropout", "the `RATIO` of dropout in a text model (default: an adapter's own, or else 0)", func(word string) error {
		ratio, err := strconv.ParseFloat(word, 64)
		if err != nil || !(ratio >= 0 && ratio < 1) {
			return errors.New("it should be a number from 0 to below 1")
		}
		t.lora.Dropout = &ratio
		return nil
	})
	flags.Func("max-tokens", "let a text have at most `N` tokens (default: the model's limit)", wholeNumber(&t.lora.MaxTokens, 1))
	flags.BoolVar(&t.lora.Truncate, "truncate", false, "cut off the end of a longer text, with a warning, rather than refuse it")
}

// describe returns the settings that a checkpoint depends on, and that its tensors' shapes do not show.
func (t *trainTextFlags) describe() string {
	dropout := "as it was"
	if t.lora.Dropout != nil {
		dropout = fmt.Sprint(*t.lora.Dropout)
	}
	return fmt.Sprintf("alpha %v, quantization %q, dropout %s", cmp.Or(t.lora.Alpha, 2*float64(t.lora.Rank)), t.quantize, dropout)
}

func (t *trainTextFlags) validate(flags *pflag.FlagSet) error {
	switch {
	case t.lora.Rank > 0 && t.lora.From != "":
		return errors.New("choose --lora or --adapter, not both")
	case flags.Changed("alpha") && !(t.lora.Alpha > 0):
		return errors.New("--alpha should be more than 0")
	case t.lora.Rank == 0:
		return refuseFlags(flags, "goes with --lora", "alpha", "target-modules")
	}
	return nil
}

// refuseFlags fails if any of some flags was given.
func refuseFlags(flags *pflag.FlagSet, reason string, names ...string) error {
	for _, name := range names {
		if flags.Changed(name) {
			return fmt.Errorf("--%s %s", name, reason)
		}
	}
	return nil
}

// setDefaults gives other values to the flags that were not given.
func setDefaults(flags *pflag.FlagSet, defaults map[string]string) (err error) {
	for name, value := range defaults {
		if !flags.Changed(name) {
			err = errors.Join(err, flags.Set(name, value))
		}
	}
	return err
}

// isTextModel reports whether a word names a model on the hub, a GGUF file, or a Hugging Face folder that is more than
// the home of an ONNX file.
func isTextModel(model string) bool {
	has := func(file string) bool {
		_, err := os.Stat(filepath.Join(model, file))
		return err == nil
	}
	isFolder := (has(arch.ConfigFile) || has(arch.ModulesFile)) && (has(safetensors.SingleFile) || has(safetensors.IndexFile) || !has("model.onnx"))
	return isFolder || hub.IsName(model) || strings.EqualFold(filepath.Ext(model), ".gguf")
}

// textTask returns the task of training a text model, or nil if the model is an ONNX file.
func (t *trainFlags) textTask(c *cobra.Command, common *commonFlags, model string) (training.Task, error) {
	adapts := t.text.lora.Rank > 0 || t.text.lora.From != ""
	if !adapts && !isTextModel(model) {
		return nil, refuseFlags(c.Flags(), "does not apply to an ONNX file", "quantize", "dropout", "max-tokens", "truncate")
	}
	generates, err := text.IsGenerator(c.Context(), model, text.WithHub(common.hubClient(c)))
	_, missing := os.Stat(model)
	switch {
	case err != nil:
		return nil, err
	case adapts && !generates && (missing == nil || hub.IsName(model)):
		return nil, fmt.Errorf("%s is not a language model, and only those take an adapter", model)
	case adapts:
		return t.adapterTask(c, common, model)
	case generates:
		return nil, fmt.Errorf("%s is a language model: train an adapter for it, with --lora RANK or --adapter DIR", model)
	}
	return t.classifierTask(c, common, model)
}

func (t *trainFlags) adapterTask(c *cobra.Command, common *commonFlags, model string) (training.Task, error) {
	const reason = "does not apply to an adapter"
	err := errors.Join(t.data.RefuseAllButPaths(reason), refuseFlags(c.Flags(), reason, "loss", "freeze", "train", "new-head"),
		setDefaults(c.Flags(), map[string]string{"optimizer": "adamw", "lr": "2e-4", "batch": "4"}))
	if err != nil {
		return nil, err
	}
	task := &texttask.Task{Tuning: t.text.lora.Tuning, Split: t.data.Split, Settings: t.text.describe()}
	task.OpenExamples = func(context.Context, training.Start) (err error) {
		task.Training, err = texttask.OpenLines(t.data.Path)
		if err == nil && t.data.ValidationPath != "" {
			task.Validation, err = texttask.OpenLines(t.data.ValidationPath)
		}
		return err
	}
	task.Open = func(ctx context.Context, rt *ebb.Runtime, tuning text.Tuning) (*text.Trainable, error) {
		lora := t.text.lora
		lora.Tuning = tuning
		return text.LoadLoRA(ctx, rt, model, lora, text.WithHub(common.hubClient(c)), text.WithQuantization(t.text.quantize))
	}
	return task, nil
}
