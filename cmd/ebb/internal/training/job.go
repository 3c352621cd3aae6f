// Package training trains an ONNX file on a file of examples.
package training

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/optim"
)

// Job describes a training.
type Job struct {
	Model, Data, Label string
	// Squared chooses the mean squared error, and not cross-entropy.
	Squared   bool
	Optimizer optim.Config
	// Schedule, if set, returns the optimizer's schedule for that many steps.
	Schedule func(steps int) optim.Schedule
	// Steps and Epochs each limit it, unless they are 0.
	Batch, Steps, Epochs int
	Shuffle              bool
	Seed                 uint64
	// Freeze has patterns of weights to leave alone, in which * is anything.
	Freeze []string
	// Output, if set, is where the trained model goes.
	Output string
	// Checkpoint, if set, is resumed from if it exists, and is saved at that interval, when
	// the job's context ends, and at the end.
	Checkpoint string
	Interval   time.Duration

	// Planned is told of the first step's plan, and Stepped of each step that is done.
	Planned func(*ebb.Plan) error
	Stepped func(step, steps int, loss float32, took time.Duration)
}

// Run does the job.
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
	set, err := data.Open(j.Data, j.wanted(model))
	if err != nil {
		return err
	}
	err = errors.Join(j.train(ctx, rt, model, set), set.Close())
	if err != nil || j.Output == "" {
		return err
	}
	return atomicfile.Write(j.Output, model.Save)
}

func (j *Job) load(ctx context.Context, rt *ebb.Runtime) (*ebb.Trainable, error) {
	unmatched := slices.Clone(j.Freeze)
	var example string
	model, err := rt.LoadTrainable(ctx, j.Model, func(name string) bool {
		matches := func(pattern string) bool {
			found, _ := regexp.MatchString("(?s)^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", name) // quoted, so valid
			return found
		}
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

// loss compares the model's first output with the last input.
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
	if labels = s.Reshape(labels, shape...); j.Squared {
		return s.MeanSquaredError(predicted, labels), nil
	}
	if model.GivesProbabilities(0) {
		predicted = s.Log(s.Add(predicted, ebb.Full[float32](s, 1e-30)))
	}
	return s.CrossEntropy(predicted, labels), nil
}

// wanted describes the examples that a model takes.
func (j *Job) wanted(model *ebb.Trainable) data.Options {
	o := data.Options{Label: j.Label, Regression: j.Squared}
	for _, p := range model.Inputs() {
		o.Inputs = append(o.Inputs, data.Column{Name: p.Name, Type: p.Type, Shape: p.Shape[min(len(p.Shape), 1):]})
	}
	return o
}

// adapt gives a batch the types that a model takes, and its shapes if the examples are of their size.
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
