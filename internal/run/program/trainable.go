package program

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/finetune"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
)

// Trainable is a model as a program whose weights are tensors.
type Trainable struct {
	*Program
	// Evaluation is the model in evaluation mode. It reads the same tensors, and closes with Program.
	Evaluation *Program
	Source     *graph.Model
	// NewHead has the constants that a new head has changed.
	NewHead []*graph.Value
	body    *body
	// values says what each captured tensor is in the file. The first few are the parameters.
	values     []*graph.Value
	parameters int
	frozen     []*graph.Value // the stored constants that stay constants
}

// Tuning says what to train in a model.
type Tuning struct {
	// Stored is as for [finetune.Find].
	Stored map[*graph.Value]bool
	// The rest are those of package ebb's TrainableOptions.
	Frozen             func(name string) bool
	TrainNormalization bool
	Classes            int
	Seed               uint64
}

// NewTrainable takes over a model, and reads into tensors those of its stored constants that training changes.
func NewTrainable(ctx context.Context, rt *run.Runtime, name string, source *graph.Model, tuning Tuning) (*Trainable, error) {
	b, err := newBody(rt, name, source.Close)
	if err != nil {
		return nil, err
	}
	t := &Trainable{Source: source, body: b}
	t.Program = &Program{rt: rt, bodies: []*body{b}, bodyFor: t.checkInputs}
	if err := t.read(ctx, tuning); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), t.Close())
	}
	return t, nil
}

func (t *Trainable) read(ctx context.Context, tuning Tuning) error {
	g, b := t.Source.Graph, t.body
	if err := t.rt.CheckGraph(g); err != nil {
		return err
	}
	weights, err := t.choose(tuning)
	if err != nil {
		return err
	}
	b.results, b.ports, b.Files = len(g.Outputs), t.Source.Inputs, []*graph.Model{t.Source}
	exposed := autodiff.Expose(g, tuning.Stored, weights)
	t.values, b.takesKey, b.assigned = exposed.Values, exposed.TakesKey, exposed.Assigned
	t.frozen = finetune.Constants(g, tuning.Stored)
	var sources []*weight.Weight
	for _, v := range t.values {
		sources = append(sources, v.Weight)
	}
	if err := b.capture(ctx, sources); err != nil {
		return err
	}
	for _, x := range b.captured[:t.parameters] {
		x.RequireGrad()
	}
	t.Evaluation = t.Program
	if evaluation := exposed.ForEvaluation(g); evaluation != nil {
		t.Evaluation = t.evaluator(evaluation)
	}
	if err := rewrite.Fold(t.rt.Device, g); err != nil {
		return err
	}
	return b.Define(ctx, g)
}

// choose makes the new head, if there is one. It returns the parameters, and after them the constants that
// normalize the input. Those become tensors too, since checkpoints of earlier releases have values for them.
func (t *Trainable) choose(tuning Tuning) ([]*graph.Value, error) {
	if tuning.Classes != 0 {
		head, err := finetune.FindHead(t.Source, tuning.Stored)
		if err != nil {
			return nil, err
		}
		if t.NewHead, err = head.Replace(tuning.Classes, tuning.Seed); err != nil {
			return nil, err
		}
	}
	var trained, normalizing []*graph.Value
	for _, w := range finetune.Find(t.Source.Graph, tuning.Stored, nil).Weights {
		frozen := tuning.Frozen != nil && tuning.Frozen(w.Name)
		switch {
		case frozen && !slices.Contains(t.NewHead, w.Value):
		case w.Normalizes && !tuning.TrainNormalization:
			normalizing = append(normalizing, w.Value)
		default:
			trained = append(trained, w.Value)
		}
	}
	t.parameters = len(trained)
	return append(trained, normalizing...), nil
}

// evaluator returns a program for the graph of evaluation mode, which is prepared when it is first called.
func (t *Trainable) evaluator(g *graph.Graph) *Program {
	p := &Program{rt: t.rt}
	p.bodyFor = func(ctx context.Context, inputs []*run.Tensor) (*body, error) {
		if _, err := t.checkInputs(ctx, inputs); err != nil {
			return nil, err
		}
		if p.bodies != nil {
			return p.bodies[0], nil
		}
		b, err := newBody(t.rt, t.body.Name, func() error { return nil })
		if err != nil {
			return nil, err
		}
		b.results, b.ports, b.Files, b.captured = t.body.results, t.body.ports, t.body.Files, t.body.captured
		folded := g.CloneWithSubgraphs() // so that a later call can try again
		err = rewrite.Fold(t.rt.Device, folded)
		if err == nil {
			err = b.Define(ctx, folded)
		}
		if err != nil {
			return nil, errors.Join(err, b.Close())
		}
		p.bodies, g = []*body{b}, nil
		return b, nil
	}
	t.dependent = p
	return p
}

// Digest returns a hash of the constants that training does not change.
func (t *Trainable) Digest() (string, error) {
	if err := t.body.Enter(); err != nil {
		return "", err
	}
	defer t.body.Leave()
	hash := sha256.New()
	for _, v := range t.frozen {
		fmt.Fprint(hash, v.Type, v.Shape)
		if err := finetune.WriteElements(hash, v); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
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
	for _, v := range t.NewHead {
		writers[v] = func(w io.Writer) error { return finetune.WriteElements(w, v) }
	}
	for i, v := range t.values {
		writers[v] = t.body.captured[i].WriteBytes
	}
	return errors.Join(write(writers), t.Source.Verify())
}
