package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run"
)

// Trainable is a model as a program whose weights are tensors.
type Trainable struct {
	*Program
	Source *graph.Model
	body   *body
	// values says what each captured tensor is in the file. The first few are the parameters.
	values     []*graph.Value
	parameters int
}

// NewTrainable takes over a model, and reads into tensors those of its stored constants that
// training changes. Stored and frozen are as for [autodiff.Expose].
func NewTrainable(ctx context.Context, rt *run.Runtime, name string, source *graph.Model, stored map[*graph.Value]bool, frozen func(string) bool) (*Trainable, error) {
	b, err := newBody(rt, name, source.Close)
	if err != nil {
		return nil, err
	}
	t := &Trainable{Source: source, body: b}
	t.Program = &Program{rt: rt, bodies: []*body{b}, bodyFor: t.checkInputs}
	if err := t.read(ctx, stored, frozen); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), t.Close())
	}
	return t, nil
}

func (t *Trainable) read(ctx context.Context, stored map[*graph.Value]bool, frozen func(string) bool) error {
	g, b := t.Source.Graph, t.body
	if err := t.rt.CheckGraph(g); err != nil {
		return err
	}
	b.results, b.ports, b.Files = len(g.Outputs), t.Source.Inputs, []*graph.Model{t.Source}
	exposed := autodiff.Expose(g, stored, frozen)
	t.values, t.parameters, b.takesKey, b.assigned = exposed.Values, exposed.Parameters, exposed.TakesKey, exposed.Assigned
	for i, v := range t.values {
		x := b.scope.Make(v.Type, v.Shape, func(data []byte) error { return errors.Join(context.Cause(ctx), v.Weight.Read(data, 0)) })
		if err := x.Err(); err != nil {
			return fmt.Errorf("weight %q: %w", v.Name, errors.Unwrap(err))
		}
		b.captured = append(b.captured, x)
		if i < t.parameters {
			x.RequireGrad()
		}
	}
	if err := rewrite.Fold(t.rt.Device, g); err != nil {
		return err
	}
	return b.Define(ctx, g)
}

func (t *Trainable) checkInputs(_ context.Context, inputs []*run.Tensor) (*body, error) {
	ports := t.Source.Inputs
	if len(inputs) != len(ports) {
		return nil, fmt.Errorf("%s: it is given %d inputs, and takes %v", t.body.Name, len(inputs), ports)
	}
	for i, x := range inputs {
		if err := accepts(t.body.Name, ports[i], x.DType(), x.Shape()); err != nil {
			return nil, err
		}
	}
	return t.body, nil
}

// GivesProbabilities reports whether an output comes from a Softmax.
func (t *Trainable) GivesProbabilities(output int) bool {
	if output < 0 || output >= t.body.results {
		return false
	}
	n := t.Source.Graph.Outputs[output].Producer
	for n != nil && n.Op == "Identity" {
		n = n.Inputs[0].Producer
	}
	return n != nil && n.Op == "Softmax"
}

// Parameters returns the weights to train, and their names in the file.
func (t *Trainable) Parameters() (tensors []*run.Tensor, names []string) {
	for _, v := range t.values[:t.parameters] {
		names = append(names, v.Name)
	}
	return slices.Clone(t.body.captured[:t.parameters]), names
}

// Tensors yields all that training changes, each under a name of its own.
func (t *Trainable) Tensors(yield func(string, *run.Tensor) bool) {
	taken := map[string]bool{}
	for i, v := range t.values {
		name := v.Name
		if taken[name] { // Constant nodes may share a name
			name = fmt.Sprintf("%s#%d", name, i)
		}
		taken[name] = true
		if !yield(name, t.body.captured[i]) {
			return
		}
	}
}

// Save calls the format's writer with a function for each constant that writes its present bytes.
func (t *Trainable) Save(write func(map[*graph.Value]func(io.Writer) error) error) error {
	if err := t.body.Enter(); err != nil {
		return err
	}
	defer t.body.Leave()
	writers := map[*graph.Value]func(io.Writer) error{}
	for i, v := range t.values {
		writers[v] = t.body.captured[i].WriteBytes
	}
	return errors.Join(write(writers), t.Source.Verify())
}
