// Package program is what runs as one planned call: a loaded model, a traced function, a model
// that is being trained, and a step of gradient descent. Each checks its inputs, and then has
// its scope invoke a graph.
package program

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
)

// Model is a graph with named inputs and outputs, whose weights are in its files.
type Model struct {
	*run.Graph
	Source   *graph.Model
	variants *variants
	// selected, if set, has the indexes of the graph's outputs that this model computes. See [Model.Only].
	selected []int
	subsets  *subsets
}

// Load opens a model with the reader of its format, checks it, and does the rewrites that need no shapes.
func Load(ctx context.Context, rt *run.Runtime, file string, open func(string) (*graph.Model, error)) (*Model, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	source, err := open(file)
	if err != nil {
		return nil, err
	}
	variants := newVariants(source)
	m, err := prepare(ctx, rt, file, source, func() error { return errors.Join(variants.close(), source.Close()) })
	if err == nil {
		m.variants = variants
	}
	return m, err
}

// prepare makes a model from a graph as it was loaded. cleanUp is called when the model closes, or if prepare fails.
func prepare(ctx context.Context, rt *run.Runtime, file string, source *graph.Model, cleanUp func() error) (*Model, error) {
	g, err := rt.NewGraph(file, cleanUp)
	if err != nil {
		return nil, err
	}
	g.Files = []*graph.Model{source}
	err = rt.Customs.Bind(source.Graph)
	if err == nil {
		err = rewrite.Prepare(rt.Device, source.Graph)
	}
	if err == nil {
		err = g.Define(ctx, source.Graph)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), g.Close())
	}
	return &Model{Graph: g, Source: source, subsets: new(subsets)}, nil
}

// Run runs the model on named inputs, and returns its outputs in order. An optional one that is absent is nil.
func (m *Model) Run(s *run.Scope, inputs map[string]*run.Tensor) ([]*run.Tensor, error) {
	m, err := modelFor(s.Context(), m, inputs)
	if err != nil {
		run.Unmove(slices.Collect(maps.Values(inputs))...)
		return nil, run.Seen(err)
	}
	var absent []*run.Tensor
	defer func() { release(absent) }()
	tensors, err := inOrder(m, inputs, func() *run.Tensor {
		absent = append(absent, s.Absent())
		return absent[len(absent)-1]
	})
	if err == nil {
		err = m.check(s, tensors)
	}
	if err == nil {
		err = m.Enter()
	}
	if err != nil {
		run.Unmove(slices.Collect(maps.Values(inputs))...)
		return nil, run.Seen(err)
	}
	defer m.Leave()

	outputs, err := s.Invoke(&run.Invocation{Name: m.Name, Graph: m.Graph, Program: m.program(), Inputs: tensors, Results: len(m.Source.Outputs)})
	for i, t := range outputs {
		if t.DType() == tensor.None {
			t.Release()
			outputs[i] = nil
		}
	}
	s.NoteOutputs(m.Source.Outputs)
	return outputs, run.Seen(explainFailure(err, m.Source.Inputs, func(i int) []int { return tensors[i].Shape() }))
}

func (m *Model) check(s *run.Scope, tensors []*run.Tensor) error {
	if s.Runtime() != m.Runtime() {
		return fmt.Errorf("%s: the scope belongs to another runtime", m.Name)
	}
	for i, t := range tensors {
		if err := m.Runtime().Check(t); run.Inherited(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%s: input %q: %w", m.Name, m.Source.Inputs[i].Name, s.ExplainNil(err))
		}
		if err := accepts(m.Name, m.Source.Inputs[i], t.DType(), t.Shape()); err != nil {
			return err
		}
	}
	return nil
}

// Metadata reads what the model's file says about it.
func (m *Model) Metadata() (graph.Metadata, error) {
	if err := m.Enter(); err != nil {
		return graph.Metadata{}, err
	}
	defer m.Leave()
	if m.Source.ReadMetadata == nil {
		return graph.Metadata{}, nil
	}
	return m.Source.ReadMetadata()
}

func release(tensors []*run.Tensor) {
	for _, t := range tensors {
		t.Release()
	}
}
