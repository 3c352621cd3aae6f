package plan

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxKeyBytes is the largest input that counts as deciding a shape indirectly. Larger ones are treated as
// data, since otherwise each run would need a new plan.
const maxKeyBytes = 64

// Program is a graph that can be planned. Each of its subgraphs has a Program too.
type Program struct {
	// ID is never reused.
	ID    uint64
	Graph *graph.Graph
	// Root is the program that this one is a part of, or itself.
	Root *Program

	lowered bool // it is already specialised for one set of shapes
	roles   []role
	parts   map[*graph.Graph]*Program // shared with the root

	counted         sync.Once
	nodes, operands int64
}

// A role says whether the elements of a value decide a shape or a branch.
type role uint8

const (
	data     role = iota
	indirect      // a shape or a branch is computed from it
	direct        // an operator reads it as a shape, axes or the like
)

var lastID atomic.Uint64

// NewProgram takes over a swept graph, which must not change afterwards.
func NewProgram(g *graph.Graph) *Program {
	root := &Program{parts: map[*graph.Graph]*Program{}}
	root.Root = root
	_ = g.Walk(func(sub *graph.Graph) error {
		root.parts[sub] = root.part(sub)
		return nil
	})
	top := root.parts[g]
	root.ID, root.Graph, root.roles = top.ID, top.Graph, top.roles
	return root
}

// Only returns a program that takes the same inputs, and computes only the outputs at these indexes.
// It has the same Root, and so shares its weights.
func (p *Program) Only(outputs []int) *Program {
	g := p.Graph.Clone()
	all := g.Outputs
	g.Outputs = make([]*graph.Value, len(outputs))
	for i, at := range outputs {
		g.Outputs[i] = all[at]
	}
	g.Sweep()
	return p.part(g)
}

// part returns the Program of a subgraph, and works out the role of each of its inputs.
func (p *Program) part(g *graph.Graph) *Program {
	roles := map[*graph.Value]role{}
	promote := func(v *graph.Value, r role) { roles[v] = max(roles[v], r) }
	for _, n := range slices.Backward(g.Nodes) {
		decides := slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return roles[v] != data })
		for i, v := range n.Inputs {
			if decides && op.ReadsElements(n, i) || p.controls(n, i) {
				promote(v, indirect)
			}
		}
		for _, i := range op.Lookup(n.Op).ValueInputs {
			promote(n.Input(i), direct)
		}
	}
	part := &Program{ID: lastID.Add(1), Graph: g, Root: p.Root, parts: p.parts}
	for _, v := range g.Inputs {
		part.roles = append(part.roles, roles[v])
	}
	return part
}

// controls reports whether an input of an If or a Loop decides what runs inside it.
func (p *Program) controls(n *graph.Node, input int) bool {
	for _, g := range op.Subgraphs(n) {
		inner := input - len(n.Inputs) + len(g.Inputs)
		if input == 0 || p.parts[g].roles[inner] != data {
			return true
		}
	}
	return false
}

// KeyedBy reports whether plans depend on the elements of an input of this type and shape.
func (p *Program) KeyedBy(input int, t tensor.DType, shape tensor.Shape) bool {
	if input >= len(p.roles) {
		return false // an input that a training step adds
	}
	switch bytes := tensor.Bytes(t, shape.Len()); p.roles[input] {
	case direct:
		return bytes <= op.MaxValueBytes
	case indirect:
		return bytes <= maxKeyBytes && !tensor.IsFloat(t)
	}
	return false
}

// singleNode returns a program of one node, and the values to pass to it.
func (p *Program) singleNode(n *graph.Node) (*Program, []*graph.Value) {
	g, args := &graph.Graph{}, []*graph.Value(nil)
	only := &graph.Node{Op: n.Op, Attrs: n.Attrs, Origin: n.Origin, Inputs: slices.Clone(n.Inputs)}
	for i, v := range n.Inputs {
		if v != nil && !v.Constant() {
			only.Inputs[i], args = g.Input(v.Name), append(args, v)
		}
	}
	for _, v := range n.Outputs {
		g.Outputs = append(g.Outputs, &graph.Value{Name: v.Name})
	}
	only.Produce(g.Outputs...)
	restoreConversions(g, only)
	g.Nodes = append(g.Nodes, only)
	g.Sweep()
	return p.part(g), args
}

// Identity returns its input. Planning it gives a row-major copy.
var Identity = func() *Program {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Input("")}
	g.Sweep()
	return NewProgram(g)
}()
