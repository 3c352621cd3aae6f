package plan

import (
	"context"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
)

func newPlanner(d target.Target, r Request) *planner {
	if r.Context == nil {
		r.Context = context.Background()
	}
	p := &planner{Request: r, device: d, nested: map[nestedKey]*Plan{}, planNested: Make, options: options{stream: r.Stream}}
	if len(r.Program.Graph.Nodes) > 1 && d.Traits().SharesKernels {
		p.bindings = &bindingCache{bindings: map[string]*cachedBinding{}, numbers: map[any]int{}}
	}
	return p
}

// cancelled returns the cause of the cancellation of the request's context, or nil.
func (r *Request) cancelled() error {
	if r.Context == nil || r.Context.Err() == nil {
		return nil
	}
	return context.Cause(r.Context)
}

// start derives the graph that the request asks for, and plans its nodes with no regard to the limit.
func (p *planner) start() (*planner, error) {
	g, err := p.derive()
	if err != nil {
		return nil, err
	}
	return p.planGraph(g, p.options)
}

// derive specialises the program for the request's inputs, and adds the gradients that it asks for.
func (p *planner) derive() (*graph.Graph, error) {
	source := p.Program.Graph
	if p.Program.lowered {
		return source.Clone(), nil
	}
	inputs := make([]*graph.Value, len(source.Inputs))
	for i, in := range p.Inputs[:len(inputs)] {
		inputs[i] = &graph.Value{Type: in.Type, Shape: in.Layout.Shape, Const: in.Value}
	}
	if p.Gradients == nil && p.Step == nil {
		g, err := rewrite.SpecialiseContext(p.Context, p.device, source, inputs)
		if err != nil {
			return nil, err
		}
		deferConversions(g)
		return g, rewrite.FuseContext(p.Context, p.device, g)
	}
	g, err := rewrite.SpecialiseForTrainingContext(p.Context, p.device, source, inputs)
	if err != nil {
		return nil, err
	}
	if p.Step != nil {
		return p.deriveStep(g)
	}
	call, err := autodiff.Split(p.device, g, p.Gradients, p.Results)
	if err != nil {
		return nil, err
	}
	if err := verifyAfter("autodiff", call.Forward, call.Backward); err != nil {
		return nil, err
	}
	backward := &Program{
		ID: lastID.Add(1), Graph: call.Backward, Root: p.Program.Root, parts: p.Program.parts,
		roles: make([]role, len(call.Backward.Inputs)), lowered: true,
	}
	p.backward = &Backward{backward, call.Saved, call.Seeded}
	return call.Forward, nil
}

func (p *planner) deriveStep(g *graph.Graph) (_ *graph.Graph, err error) {
	p.training, err = autodiff.Train(p.device, g, p.Step)
	if err != nil {
		return nil, err
	}
	if err := verifyAfter("autodiff", p.training.Joint()); err != nil {
		return nil, err
	}
	// Planning the joint graph fixes each node's order of summation, which all later copies of it inherit.
	if _, err := p.planGraph(p.training.Joint(), p.options); err != nil {
		return nil, err
	}
	g = p.training.Fastest()
	return g, verifyAfter("recomputation", g)
}
