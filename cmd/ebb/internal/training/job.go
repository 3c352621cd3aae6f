// Package training trains an ONNX model on a file of examples.
package training

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gobwas/glob"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/optim"
)

// Job describes a training run.
type Job struct {
	Model, Data, Label string
	// Squared makes the loss the mean squared error instead of cross-entropy.
	Squared   bool
	Optimizer optim.Config
	// Schedule, if set, returns the optimizer's schedule, given the total number of steps.
	Schedule func(steps int) optim.Schedule
	// Training stops after Steps steps or Epochs epochs, whichever comes first. A limit of 0 is ignored.
	Batch, Steps, Epochs int
	Shuffle              bool
	Seed                 uint64
	// Freeze lists patterns for the names of weights that are not trained. A * matches any text.
	Freeze []string
	// Output, if set, is the file that the trained model is saved to.
	Output string
	// Checkpoint, if set, is a file to resume from if it exists. It is saved after each Interval,
	// when the job's context is cancelled, and after the last step.
	Checkpoint string
	Interval   time.Duration

	// Planned is called with the plan of the first step, and Stepped is called after each step.
	Planned func(*ebb.Plan) error
	Stepped func(step, steps int, loss float32, took time.Duration)
	// Warn is called if the job goes on with memory outside the budget.
	Warn func(message string)
}

// Run trains the model and saves it. It first checks that the files can be written, so that
// a long run does not fail at its end.
func (j *Job) Run(ctx context.Context, rt *ebb.Runtime) (err error) {
	for _, file := range []string{j.Output, j.Checkpoint} {
		if file == "" {
			continue
		}
		if err := atomicfile.Check(file); err != nil {
			return err
		}
	}
	model, err := j.load(ctx, rt)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	set, err := data.Open(j.Data, j.dataOptions(model))
	if err != nil {
		return err
	}
	err = errors.Join(j.train(ctx, rt, model, set), set.Close())
	if err != nil || j.Output == "" {
		return err
	}
	return atomicfile.Write(j.Output, model.Save)
}

// compilePattern compiles a pattern in which only * is special, since the names of weights
// may contain brackets and the other characters of glob syntax.
func compilePattern(pattern string) (*glob.Pattern, error) {
	return glob.Compile(strings.ReplaceAll(glob.QuoteMeta(pattern), `\*`, "*"))
}

// load loads the model and freezes the weights that match j.Freeze. A pattern that matches
// nothing is an error, because it is probably a typing mistake.
func (j *Job) load(ctx context.Context, rt *ebb.Runtime) (*ebb.Trainable, error) {
	compiled := map[string]*glob.Pattern{}
	for _, pattern := range j.Freeze {
		p, err := compilePattern(pattern)
		if err != nil {
			return nil, fmt.Errorf("the pattern %q: %w", pattern, err)
		}
		compiled[pattern] = p
	}
	unmatched := slices.Clone(j.Freeze)
	var example string
	model, err := rt.LoadTrainable(ctx, j.Model, func(name string) bool {
		matches := func(pattern string) bool { return compiled[pattern].Match(name) }
		example, unmatched = name, slices.DeleteFunc(unmatched, matches)
		return slices.ContainsFunc(j.Freeze, matches)
	})
	if err != nil {
		return nil, err
	}
	switch parameters, _ := model.Parameters(); {
	case len(unmatched) > 0:
		err = fmt.Errorf("no weight matches %q: they have names such as %q, and * matches anything", unmatched[0], example)
	case len(parameters) == 0 || len(model.Outputs()) == 0:
		err = fmt.Errorf("%s has no float32 weights left to train", j.Model)
	default:
		return model, nil
	}
	return nil, errors.Join(err, model.Close())
}

// loss runs the model on a batch and compares its first output with the labels, which are the last of inputs.
func (j *Job) loss(s *ebb.Scope, model *ebb.Trainable, inputs []*ebb.Tensor) (*ebb.Tensor, error) {
	outputs, err := model.Call(s, adapt(s, model.Inputs(), inputs[:len(inputs)-1])...)
	if err != nil {
		return nil, err
	}
	predicted, labels := outputs[0], inputs[len(inputs)-1]
	shape := tensor.Shape(predicted.Shape())
	if !j.Squared {
		shape = shape[:max(len(shape)-1, 0)]
	}
	squeezed := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(d int) bool { return d == 1 })
	}
	if !slices.Equal(squeezed(shape), squeezed(labels.Shape())) {
		return nil, fmt.Errorf("the model gives %v for a batch, so the labels should have shape %v, but they are %v", predicted, shape, labels)
	}
	labels = s.Reshape(labels, shape...)
	if j.Squared {
		return s.MeanSquaredError(predicted, labels), nil
	}
	if model.GivesProbabilities(0) {
		predicted = s.Log(s.Add(predicted, ebb.Full[float32](s, 1e-30)))
	}
	return s.CrossEntropy(predicted, labels), nil
}

// dataOptions describes the examples that a model takes.
func (j *Job) dataOptions(model *ebb.Trainable) data.Options {
	o := data.Options{Label: j.Label, Regression: j.Squared}
	for _, p := range model.Inputs() {
		o.Inputs = append(o.Inputs, data.Column{Name: p.Name, Type: p.Type, Shape: p.Shape[min(len(p.Shape), 1):]})
	}
	return o
}

// adapt casts a batch to the floating-point types of a model's inputs. It also reshapes examples
// that have the right number of elements but a different number of axes.
func adapt(s *ebb.Scope, ports []ebb.Port, batch []*ebb.Tensor) []*ebb.Tensor {
	batch = slices.Clone(batch)
	for i, p := range ports[:min(len(ports), len(batch))] {
		shape := batch[i].Shape()
		if len(p.Shape) > 0 && len(p.Shape) != len(shape) && !slices.Contains(p.Shape[1:], -1) && tensor.Shape(p.Shape[1:]).Len() == tensor.Shape(shape[1:]).Len() {
			batch[i] = s.Reshape(batch[i], append(shape[:1], p.Shape[1:]...)...)
		}
		if p.Type != batch[i].DType() && tensor.IsFloat(p.Type) {
			batch[i] = s.Cast(batch[i], p.Type)
		}
	}
	return batch
}
