package ebb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
)

// Trainable is an ONNX model as a program whose weights are tensors. It takes its inputs in
// the order of Inputs, and runs as it was exported: Dropout and BatchNormalization in training
// mode stay so, and each call updates the running statistics.
type Trainable struct {
	*Program
	source     *onnx.Editable
	body       *body
	stored     []*graph.Value // what each captured tensor is in the file
	parameters int
}

// LoadTrainable opens an ONNX file, which must be closed, and reads the weights to train into
// tensors that require a gradient. Those that frozen names, if it is not nil, stay constants.
//
// A weight is any float32 initializer of more than one element, or that a layer takes as its
// own, unless it is a running statistic, a size or a bound. If there are none, Constant nodes
// count in the same way. Weights that a subgraph uses are not trained.
func (rt *Runtime) LoadTrainable(ctx context.Context, file string, frozen func(name string) bool) (*Trainable, error) {
	source, err := onnx.OpenEditable(file)
	if err != nil {
		return nil, err
	}
	t := &Trainable{Program: rt.newProgram(), source: source, body: rt.newBody(file)}
	t.traces, t.find = []traced{{body: t.body}}, t.bodyFor
	if err = t.read(ctx, frozen); err == nil {
		rt.mu.Lock()
		defer rt.mu.Unlock()
		if rt.programs[t.Program] = source; !rt.closed {
			return t, nil
		}
		return nil, errors.Join(ErrClosed, source.Close())
	}
	return nil, errors.Join(fmt.Errorf("%s: %w", file, err), t.Close(), source.Close())
}

func (t *Trainable) read(ctx context.Context, frozen func(string) bool) error {
	g, b := t.source.Graph, t.body
	if err := rewrite.Check(g); err != nil {
		return err
	}
	b.results, b.files = len(g.Outputs), []*graph.Model{t.source.Model}
	exposed := autodiff.Expose(g, t.source.Stored, frozen)
	t.stored, t.parameters, b.takesKey, b.assigned = exposed.Values, exposed.Parameters, exposed.TakesKey, exposed.Assigned
	for i, v := range t.stored {
		x := b.scope.Make(v.Type, v.Shape, func(data []byte) error { return errors.Join(context.Cause(ctx), v.Weight.Read(data, 0)) })
		if err := x.Err(); err != nil {
			return fmt.Errorf("weight %q: %w", v.Name, errors.Unwrap(err))
		}
		if b.captured = append(b.captured, x); i < t.parameters {
			x.RequireGrad()
		}
	}
	t.rt.quota.Return(&b.scope.state.account, false) // they are no input that is about to be run
	if err := rewrite.Fold(t.rt.device, g); err != nil {
		return err
	}
	b.program = plan.NewProgram(g)
	return nil
}

func (t *Trainable) bodyFor(inputs []*Tensor) (*body, error) {
	ports := t.source.Inputs
	if len(inputs) != len(ports) {
		return nil, fmt.Errorf("%s: it is given %d inputs, and takes %v", t.body.name, len(inputs), ports)
	}
	for i, x := range inputs {
		if err := accepts(t.body.name, ports[i], x.DType(), x.Shape()); err != nil {
			return nil, err
		}
	}
	return t.body, nil
}

// Inputs returns what the model takes.
func (t *Trainable) Inputs() []Port { return portsOf(t.source.Inputs) }

// Outputs returns what the model gives.
func (t *Trainable) Outputs() []Port { return portsOf(t.source.Outputs) }

// GivesProbabilities reports whether an output comes from a Softmax, so that a loss needs its logarithm.
func (t *Trainable) GivesProbabilities(output int) bool {
	if output < 0 || output >= t.body.results {
		return false
	}
	n := t.source.Graph.Outputs[output].Producer
	for n != nil && n.Op == "Identity" {
		n = n.Inputs[0].Producer
	}
	return n != nil && n.Op == "Softmax"
}

// Parameters returns the weights to train, and their names in the file. They belong to t.
func (t *Trainable) Parameters() (tensors []*Tensor, names []string) {
	for _, v := range t.stored[:t.parameters] {
		names = append(names, v.Name)
	}
	return slices.Clone(t.body.captured[:t.parameters]), names
}

// Tensors returns all that training changes, by name: the parameters and the running statistics.
func (t *Trainable) Tensors() map[string]*Tensor {
	tensors := map[string]*Tensor{}
	for i, v := range t.stored {
		name := v.Name
		if tensors[name] != nil { // Constant nodes may share one
			name = fmt.Sprintf("%s#%d", name, i)
		}
		tensors[name] = t.body.captured[i]
	}
	return tensors
}

// Save writes the file again, in inference mode and with the weights and running statistics
// as they are now. All else stays as it was, but for external data, which it takes in.
func (t *Trainable) Save(w io.Writer) error {
	if err := t.body.enter(); err != nil {
		return err
	}
	defer t.body.users.Done()
	writers := map[*graph.Value]func(io.Writer) error{}
	for i, v := range t.stored {
		writers[v] = t.body.captured[i].writeTo
	}
	return errors.Join(t.source.Save(w, writers), t.source.Verify())
}
