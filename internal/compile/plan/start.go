package plan

import (
	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
)

// start derives the graph that a request asks for, and walks it as it is.
func start(d target.Target, r Request) (*planner, error) {
	p := &planner{Request: r, device: d, nested: map[nestedKey]*Plan{}, leanness: leanness{stream: r.Stream}}
	g, err := p.derive()
	if err != nil {
		return nil, err
	}
	return p.walk(g, p.leanness)
}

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
		g, err := rewrite.Specialise(p.device, source, inputs)
		if err != nil {
			return nil, err
		}
		return g, rewrite.Fuse(p.device, g)
	}
	g, err := rewrite.Raise(p.device, source, inputs)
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
	backward := &Program{
		ID: lastID.Add(1), Graph: call.Backward, Root: p.Program.Root, parts: p.Program.parts,
		roles: make([]role, len(call.Backward.Inputs)), lowered: true,
	}
	p.backward = &Backward{backward, call.Saved, call.Seeded}
	return call.Forward, nil
}

func (p *planner) deriveStep(g *graph.Graph) (_ *graph.Graph, err error) {
	if p.training, err = autodiff.Train(p.device, g, p.Step); err != nil {
		return nil, err
	}
	// This walk fixes the order of each sum, for all the copies that are made of it.
	if _, err := p.walk(p.training.Joint(), p.leanness); err != nil {
		return nil, err
	}
	return p.training.Fastest(), nil
}
