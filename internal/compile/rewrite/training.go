package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Raise is Specialise and the first half of Fuse, for a graph whose gradients will be taken.
// That must come first, or backward nodes would hold on to every part of a spelled-out operator.
func Raise(d target.Target, g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	out, err := (&specialiser{device: d, raised: true}).specialise(g, inputs)
	if err != nil {
		return nil, err
	}
	return out, runStages(d, out, raising, false)
}

// Lower is the second half of Fuse, for a graph that has its gradients.
func Lower(d target.Target, g *graph.Graph) error {
	g.Sweep()
	return runStages(d, g, slices.Concat([][]pass{nil, {mergeFuncs}}, lowering), true)
}

// Builder appends nodes to a specialised graph, and infers their shapes.
type Builder struct {
	specialiser
	graph *graph.Graph
}

// NewBuilder returns a builder for g.
func NewBuilder(d target.Target, g *graph.Graph) *Builder { return &Builder{specialiser{device: d}, g} }

// Build calls add, whose nodes have a role and are named after another node in errors.
func (b *Builder) Build(role graph.Role, after *graph.Node, add func()) (err error) {
	defer op.Catch(after, &err)
	b.role, b.origin, b.nodes = role, after.Origin, b.graph.Nodes
	add()
	b.graph.Nodes = b.nodes
	return nil
}
