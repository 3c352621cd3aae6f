package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/texttask"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/compile/finetune"
	"github.com/ebb/ebb/text"
)

// classifierTask returns the task of training an encoder to classify texts.
func (t *trainFlags) classifierTask(c *cobra.Command, common *commonFlags, model string) (training.Task, error) {
	err := errors.Join(
		refuseFlags(c.Flags(), "does not apply to a text classifier", "loss", "quantize"),
		setDefaults(c.Flags(), map[string]string{"optimizer": "adamw", "lr": "5e-5", "batch": "16"}))
	if err != nil {
		return nil, err
	}
	folder, err := common.fetch(c, model, arch.FetchEncoder)
	if err != nil {
		return nil, err
	}
	var labels []string // a fault in the configuration is reported when the model is loaded
	if config, err := arch.ReadConfig(folder); err == nil && config.Task() == arch.TextLabels && !t.onnx.NewHead {
		labels = config.Labels
	}
	task := &texttask.Task{Tuning: t.text.lora.Tuning, Split: t.data.Split, Settings: t.text.describe()}
	task.OpenExamples = func(ctx context.Context, start training.Start) error {
		texts, err := t.data.OpenTexts(ctx, labels, start)
		if err != nil {
			return err
		}
		task.Training, task.Summary = texttask.FromTable(t.data.Path, texts.Train), texts.Summary
		task.Settings += fmt.Sprintf(", classes %q", texts.Summary.Classes)
		if texts.Validation != nil {
			task.Validation = texttask.FromTable(t.data.ValidationPath, texts.Validation)
		}
		return nil
	}
	task.Open = func(ctx context.Context, rt *ebb.Runtime, tuning text.Tuning) (*text.Trainable, error) {
		choice := &weightChoice{train: t.onnx.Train, freeze: t.onnx.Freeze}
		classifier, err := text.LoadClassifier(ctx, rt, folder, text.Classes{Tuning: tuning, Names: task.Summary.Classes, NewHead: t.onnx.NewHead, Frozen: choice.frozen})
		if err != nil {
			return nil, err
		}
		if err := choice.check(); err != nil {
			return nil, errors.Join(err, classifier.Close())
		}
		return classifier, nil
	}
	return task, nil
}

// A weightChoice applies the patterns of --train and --freeze to the names of a classifier's weights.
type weightChoice struct{ train, freeze, names []string }

func (w *weightChoice) frozen(name string) bool {
	w.names = append(w.names, name)
	matches := func(pattern string) bool { return finetune.MatchesName(pattern, name) }
	return w.train != nil && !slices.ContainsFunc(w.train, matches) || slices.ContainsFunc(w.freeze, matches)
}

// check fails for a pattern that matched nothing, which is probably a typing mistake.
func (w *weightChoice) check() error {
	for _, pattern := range slices.Concat(w.train, w.freeze) {
		if !slices.ContainsFunc(w.names, func(name string) bool { return finetune.MatchesName(pattern, name) }) {
			return fmt.Errorf("no weight matches %q: they have names such as %q and %q, and * matches anything", pattern, w.names[0], w.names[len(w.names)/2])
		}
	}
	return nil
}
