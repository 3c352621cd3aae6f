package training

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gobwas/glob"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// Loss says how a model's first output is compared with the labels.
type Loss int

// The losses. CrossEntropy takes a class for each example or each pixel, or the probability of each class.
const (
	CrossEntropy Loss = iota
	BinaryCrossEntropy
	MeanSquaredError
)

// Classes reports whether a label that is one number is a class, rather than a Float32 target.
func (l Loss) Classes() bool { return l == CrossEntropy }

// ONNX is the task of training an ONNX file.
type ONNX struct {
	File string
	Open Source
	Loss Loss
	// Freeze lists patterns for the names of weights that are not trained. A * matches any text.
	Freeze []string

	data *Data
}

// Load implements [Task].
func (o *ONNX) Load(ctx context.Context, rt *ebb.Runtime, start Start) (*Model, error) {
	model, err := o.load(ctx, rt)
	if err != nil {
		return nil, err
	}
	if o.data == nil {
		need := Need{Start: start, Inputs: model.Inputs(), Outputs: model.Outputs(), Loss: o.Loss}
		if o.data, err = o.Open(need); err != nil {
			return nil, errors.Join(err, model.Close())
		}
	}
	weigh := func(batch []*ebb.Tensor) (float64, error) { return float64(batch[0].Shape()[0]), nil }
	m := &Model{
		Weights: model.Tensors(), Training: datasetExamples{o.data.Training, weigh}, Summary: o.data.Summary,
		Save: func(path string) error { return atomicfile.Write(path, model.Save) },
		Loss: rt.Trace(func(s *ebb.Scope, batch ...*ebb.Tensor) ([]*ebb.Tensor, error) {
			loss, err := o.loss(s, model, batch)
			return []*ebb.Tensor{loss}, err
		}),
	}
	m.Close = func() error { return errors.Join(m.Loss.Close(), model.Close()) }
	m.Parameters, _ = model.Parameters()
	return m, nil
}

// Close implements [Task].
func (o *ONNX) Close() error {
	if o.data == nil {
		return nil
	}
	return o.data.Close()
}

// compilePattern compiles a pattern in which only * is special, since the names of weights
// may contain brackets and the other characters of glob syntax.
func compilePattern(pattern string) (*glob.Pattern, error) {
	return glob.Compile(strings.ReplaceAll(glob.QuoteMeta(pattern), `\*`, "*"))
}

// load loads the model and freezes the weights that match o.Freeze. A pattern that matches
// nothing is an error, because it is probably a typing mistake.
func (o *ONNX) load(ctx context.Context, rt *ebb.Runtime) (*ebb.Trainable, error) {
	compiled := map[string]*glob.Pattern{}
	for _, pattern := range o.Freeze {
		p, err := compilePattern(pattern)
		if err != nil {
			return nil, fmt.Errorf("the pattern %q: %w", pattern, err)
		}
		compiled[pattern] = p
	}
	unmatched := slices.Clone(o.Freeze)
	var example string
	model, err := rt.LoadTrainable(ctx, o.File, func(name string) bool {
		matches := func(pattern string) bool { return compiled[pattern].Match(name) }
		example, unmatched = name, slices.DeleteFunc(unmatched, matches)
		return slices.ContainsFunc(o.Freeze, matches)
	})
	if err != nil {
		return nil, err
	}
	switch parameters, _ := model.Parameters(); {
	case len(unmatched) > 0:
		err = fmt.Errorf("no weight matches %q: they have names such as %q, and * matches anything", unmatched[0], example)
	case len(parameters) == 0 || len(model.Outputs()) == 0:
		err = fmt.Errorf("%s has no float32 weights left to train", o.File)
	default:
		return model, nil
	}
	return nil, errors.Join(err, model.Close())
}

// loss runs the model on a batch and compares its first output with the labels, which are the last of inputs.
func (o *ONNX) loss(s *ebb.Scope, model *ebb.Trainable, inputs []*ebb.Tensor) (*ebb.Tensor, error) {
	outputs, err := model.Call(s, adapt(s, model.Inputs(), inputs[:len(inputs)-1])...)
	if err != nil {
		return nil, err
	}
	predicted, labels := outputs[0], inputs[len(inputs)-1]
	shape := tensor.Shape(predicted.Shape())
	if o.Loss.Classes() {
		shape = shape[:max(len(shape)-1, 0)]
	}
	squeezed := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(d int) bool { return d == 1 })
	}
	if !slices.Equal(squeezed(shape), squeezed(labels.Shape())) {
		return nil, fmt.Errorf("the model gives %v for a batch, so the labels should have shape %v, but they are %v", predicted, shape, labels)
	}
	labels = s.Reshape(labels, shape...)
	if o.Loss == MeanSquaredError {
		return s.MeanSquaredError(predicted, labels), nil
	}
	if model.GivesProbabilities(0) {
		predicted = s.Log(s.Add(predicted, ebb.Full[float32](s, 1e-30)))
	}
	return s.CrossEntropy(predicted, labels), nil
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
