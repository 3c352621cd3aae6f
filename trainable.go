package ebb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/program"
)

// Trainable is an ONNX model as a program whose weights are tensors. It takes its inputs in
// the order of Inputs, and runs as it was exported: Dropout and BatchNormalization in training
// mode stay so, and each call updates the running statistics.
type Trainable struct {
	*Program
	model *program.Trainable
	file  *onnx.Editable
}

// TrainableOptions say what to train in an ONNX file.
type TrainableOptions struct {
	// Frozen, if set, is asked about each weight. Those for which it returns true stay constants.
	Frozen func(name string) bool
	// TrainNormalization also trains the constants that only shift or scale the input, such as a mean and a deviation.
	TrainNormalization bool
	// Classes, if set, replaces the layer that gives the first output by a new one with that many outputs.
	// Its weights are drawn from Seed, and are never frozen.
	Classes int
	Seed    uint64
	// Properties are added to the metadata that Save writes. An empty value removes its key.
	Properties map[string]string

	_ struct{} // so that fields can be added
}

// LoadTrainable is [Runtime.LoadTrainableWith] with no other option than frozen, which may be nil.
func (rt *Runtime) LoadTrainable(ctx context.Context, file string, frozen func(name string) bool) (*Trainable, error) {
	return rt.LoadTrainableWith(ctx, file, TrainableOptions{Frozen: frozen})
}

// LoadTrainableWith opens an ONNX file, which must be closed, and reads the weights to train into
// tensors that require a gradient.
//
// A weight is any float32 initializer of more than one element, or that a layer takes as its
// own, unless it is a running statistic, a size or a bound. If there are none, Constant nodes
// count in the same way. Weights that a subgraph uses are not trained.
func (rt *Runtime) LoadTrainableWith(ctx context.Context, file string, o TrainableOptions) (*Trainable, error) {
	source, err := onnx.OpenEditable(file)
	if err != nil {
		return nil, err
	}
	if err := source.CheckSize(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), source.Close())
	}
	model, err := program.NewTrainable(ctx, rt.core, file, source.Model, program.Tuning{
		Stored: source.Stored, Frozen: o.Frozen, TrainNormalization: o.TrainNormalization, Classes: o.Classes, Seed: o.Seed,
	})
	if err != nil {
		return nil, err
	}
	source.Resized, source.Properties = model.NewHead, maps.Clone(o.Properties)
	return &Trainable{(*Program)(model.Program), model, source}, nil
}

// Evaluate is like Call in evaluation mode: Dropout does nothing, and BatchNormalization uses its running
// statistics and leaves them alone. The results have no gradient, so nothing is kept for one.
func (t *Trainable) Evaluate(s *Scope, inputs ...*Tensor) ([]*Tensor, error) {
	return outerResults(t.model.Evaluation.CallDetached(s.core(), inner(inputs)))
}

// FrozenDigest reads the constants that training does not change, and returns a hash of them. In a checkpoint's
// Identity, it stops the run from being resumed on another model.
func (t *Trainable) FrozenDigest() (string, error) { return t.model.Digest() }

// Inputs returns what the model takes.
func (t *Trainable) Inputs() []Port { return portsOf(t.file.Inputs) }

// Outputs returns what the model gives.
func (t *Trainable) Outputs() []Port { return portsOf(t.file.Outputs) }

// GivesProbabilities reports whether an output comes from a Softmax, so that a loss needs its logarithm.
func (t *Trainable) GivesProbabilities(output int) bool { return t.model.GivesProbabilities(output) }

// Parameters returns the weights to train, and their names in the file. They belong to t.
func (t *Trainable) Parameters() (tensors []*Tensor, names []string) {
	parameters, names := t.model.Parameters()
	return outerAll(parameters), names
}

// Tensors returns what a checkpoint holds, by name: the parameters, the running statistics, and any
// constants that normalize the input and are not frozen.
func (t *Trainable) Tensors() map[string]*Tensor {
	tensors := map[string]*Tensor{}
	for name, x := range t.model.Tensors {
		tensors[name] = outer(x)
	}
	return tensors
}

// Save writes the file again, in inference mode and with the weights and running statistics
// as they are now. All else stays as it was, but for external data, which it takes in.
func (t *Trainable) Save(w io.Writer) error {
	return t.model.Save(func(writers map[*graph.Value]func(io.Writer) error) error { return t.file.Save(w, writers) })
}
