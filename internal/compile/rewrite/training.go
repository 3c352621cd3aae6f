package rewrite

import (
	"context"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// SpecialiseForTraining is Specialise and the recognition stages of Fuse, for a graph whose gradients will be added.
// Recognition must come first, or the backward pass would keep every intermediate result of a decomposed operator.
func SpecialiseForTraining(d target.Target, g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	return SpecialiseForTrainingContext(context.Background(), d, g, inputs)
}

// SpecialiseForTrainingContext is like [SpecialiseForTraining], but stops with the context's cause once that is cancelled.
func SpecialiseForTrainingContext(ctx context.Context, d target.Target, g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	out, err := (&specialiser{ctx: ctx, device: d, forTraining: true}).specialise(g, inputs)
	if err != nil {
		return nil, err
	}
	f := newFuser(d)
	f.ctx, f.beforeGradients = ctx, true
	return out, f.run(out, recognitionStages)
}

// Lower is the rest of Fuse, for a graph from SpecialiseForTraining whose gradients have been added.
func Lower(d target.Target, g *graph.Graph) error {
	g.Sweep()
	if err := verifyAfter("that adds gradients", g); err != nil {
		return err
	}
	f := newFuser(d)
	f.lowering = true
	return f.run(g, lowerStages)
}

// Builder appends nodes to a specialised graph, and infers their shapes.
type Builder struct {
	specialiser
	graph *graph.Graph
}

// NewBuilder returns a builder for g.
func NewBuilder(d target.Target, g *graph.Graph) *Builder { return &Builder{specialiser{device: d}, g} }

// Build calls add, which appends nodes through b. They get the given role, and errors name them as they would name source.
func (b *Builder) Build(role graph.Role, source *graph.Node, add func()) (err error) {
	defer op.Catch(source, &err)
	b.role, b.origin, b.nodes = role, source.Origin, b.graph.Nodes
	add()
	b.graph.Nodes = b.nodes
	return nil
}
