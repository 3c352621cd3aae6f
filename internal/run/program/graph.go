package program

import (
	"context"
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
)

// FromGraph takes over a model that ebb built for training. The graph's inputs are those that the model declares,
// then one for each parameter, and then a random key if there is one more. It returns the program and the
// parameters' tensors, which start with the given values and belong to the program.
//
// Unlike a traced function, the program has one graph for all shapes, so its plans share the frozen weights.
func FromGraph(ctx context.Context, rt *run.Runtime, name string, source *graph.Model, parameters []*weight.Weight) (*Program, []*run.Tensor, error) {
	b, err := newBody(rt, name, source.Close)
	if err != nil {
		return nil, nil, err
	}
	g := source.Graph
	b.results, b.ports, b.Files = len(g.Outputs), source.Inputs, []*graph.Model{source}
	b.takesKey = len(g.Inputs) > len(source.Inputs)+len(parameters)
	err = b.capture(ctx, parameters)
	if err == nil {
		err = rewrite.Prepare(rt.Device, g)
	}
	if err == nil {
		err = b.Define(ctx, g)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", name, err), b.Close())
	}
	bodyFor := func(_ context.Context, inputs []*run.Tensor) (*body, error) {
		if len(inputs) != len(b.ports) {
			return nil, fmt.Errorf("%s: it is given %d inputs, and takes %v", name, len(inputs), b.ports)
		}
		for i, x := range inputs {
			if err := accepts(name, b.ports[i], x.DType(), x.Shape()); err != nil {
				return nil, err
			}
		}
		return b, nil
	}
	return &Program{rt: rt, bodies: []*body{b}, bodyFor: bodyFor}, b.captured, nil
}

// capture reads weights into tensors that each call passes to the graph.
func (b *body) capture(ctx context.Context, weights []*weight.Weight) error {
	for _, w := range weights {
		x := b.scope.Make(w.Type, w.Shape, func(data []byte) error { return errors.Join(context.Cause(ctx), w.Read(data, 0)) })
		if err := x.Err(); err != nil {
			return fmt.Errorf("weight %q: %w", w.Name, run.Cause(err))
		}
		b.captured = append(b.captured, x)
	}
	return nil
}
