// Package texttask has the tasks of ebb train whose examples are texts: a LoRA adapter and a text classifier.
package texttask

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/text"
)

// Source is a file of examples. It is fastest to read in order.
type Source interface {
	Name() string
	Len() int
	// At returns an example and the line that it starts on. If the line is not 0, an error is about that line alone.
	At(i int) (e text.Example, line int, err error)
	Close() error
}

// Task trains a text model.
type Task struct {
	// Open loads the model, with these settings in place of its own.
	Open   func(context.Context, *ebb.Runtime, text.Tuning) (*text.Trainable, error)
	Tuning text.Tuning
	// OpenExamples is called once, before Open. It sets the fields below.
	OpenExamples func(context.Context, training.Start) error
	// Validation may be nil. Split is the fraction of Training to validate on instead.
	Training, Validation Source
	Split                float64
	// Summary may have what the caller knows about the examples. The task adds to it.
	Summary training.Summary
	// Settings describes whatever else a checkpoint of this model depends on.
	Settings string

	trainingScan, validationScan *scan
}

// Load implements [training.Task].
func (t *Task) Load(ctx context.Context, rt *ebb.Runtime, start training.Start) (*training.Model, error) {
	t.Tuning.Seed = start.Seed
	if t.trainingScan == nil {
		if err := t.OpenExamples(ctx, start); err != nil {
			return nil, err
		}
		if err := t.scan(ctx, rt, start.Warn); err != nil {
			return nil, err
		}
	}
	model, err := t.Open(ctx, rt, t.Tuning)
	if err != nil {
		return nil, err
	}
	m := &training.Model{
		Weights: map[string]*ebb.Tensor{}, Loss: model.Loss(), Evaluate: model.Loss(),
		CheckOutput: model.CheckFolder, Save: model.Save, Close: model.Close,
	}
	m.FrozenTensors, m.FrozenNumbers = model.Frozen()
	var names []string
	m.Parameters, names = model.Parameters()
	for i, name := range names {
		m.Weights[name] = m.Parameters[i]
	}
	m.Identity = func() (map[string]string, error) {
		checksum, err := model.Checksum()
		examples := fmt.Sprintf("%08x, of up to %d tokens, less %v for validation", t.trainingScan.checksum.Sum32(), t.Tuning.MaxTokens, t.Split)
		return map[string]string{"frozen or initial weights": checksum, "examples": examples, "settings of the model": t.Settings}, err
	}

	train, validation := newExamples(model, t.Training, t.trainingScan), (*examples)(nil)
	if t.Validation != nil {
		validation = newExamples(model, t.Validation, t.validationScan)
	} else if t.Split > 0 {
		validation = newExamples(model, t.Training, t.trainingScan)
		train.set, validation.set = data.Holdout(train.set, t.Split, start.Seed)
	}
	m.Training, m.Summary = train, t.summary(model, train, validation)
	if validation != nil {
		validation.evaluation, m.Validation = true, validation
	}
	return m, nil
}

// scan reads all the examples, so that a bad one fails the job before its first step. It lowers the limit on an
// example's length to that of the longest, which saves memory.
func (t *Task) scan(ctx context.Context, rt *ebb.Runtime, warn func(string)) (err error) {
	if t.Split > 0 && t.Training.Len() < 2 {
		return fmt.Errorf("%s has too few examples to set any aside for validation", t.Training.Name())
	}
	model, err := t.Open(ctx, rt, t.Tuning)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	t.trainingScan, err = scanSource(ctx, model, t.Training, warn)
	if err != nil {
		return err
	}
	longest := t.trainingScan.longest()
	if t.Validation != nil {
		t.validationScan, err = scanSource(ctx, model, t.Validation, warn)
		if err != nil {
			return err
		}
		longest = max(longest, t.validationScan.longest())
	}
	// The last token of a language model's example has no row.
	t.Tuning.MaxTokens = min(longest+1, model.MaxTokens())
	return nil
}

func (t *Task) summary(model *text.Trainable, train, validation *examples) training.Summary {
	s, found := t.Summary, t.trainingScan
	if s.Examples == 0 {
		s.Examples, s.Classes = train.set.Info().Examples, []string{}
		counts := fmt.Sprintf("%d from %s", s.Examples, t.Training.Name())
		if validation != nil {
			s.ValidationExamples = validation.set.Info().Examples
			counts += fmt.Sprintf(", and %d for validation", s.ValidationExamples)
		}
		s.Lines = []training.Line{{Heading: "Examples", Text: counts}}
	}
	tokens := fmt.Sprintf("%d in the file, and at most %d in an example", found.tokens, found.mostTokens)
	if found.targets > 0 {
		tokens += fmt.Sprintf("; the loss is on %d", found.targets)
	}
	s.Lines = append(slices.Clip(s.Lines), training.Line{Heading: "Tokens", Text: tokens})
	if added := model.NewWeights(); added != nil {
		s.Lines = append(s.Lines, training.Line{Heading: "New weights", Text: strings.Join(added, ", ")})
	}
	return s
}

// Close implements [training.Task].
func (t *Task) Close() (err error) {
	for _, source := range []Source{t.Training, t.Validation} {
		if source != nil {
			err = errors.Join(err, source.Close())
		}
	}
	return err
}
