package plan

import (
	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A planner walks a specialised graph once, in order. While it does, the Slot of a Ref
// numbers a storage.
type planner struct {
	Request
	device target.Target
	plan   *Plan
	graph  *graph.Graph

	storages []*storage
	places   []site // by value
	outputs  map[*graph.Value][]int
	concats  map[*graph.Value]*graph.Node // the Concat that a value could be written into
	weights  map[WeightKey]*storage
	bounds   map[int]int64 // what the call at a step may hold

	leanness
	nested   map[nestedKey]*Plan // shared by the walks of one request
	loads    map[WeightKey]int   // how often a run reads each weight that it streams
	lastFed  int                 // the latest step that read a streamed weight
	stepsEnd []int               // by node
	training *autodiff.Training
	backward *Backward
}

// leanness is how one walk saves memory.
type leanness struct {
	// stream means that only the weights in resident are.
	stream   bool
	resident map[WeightKey]bool
	// apart keeps the parts of a Concat to themselves, so that its result is not held early.
	apart bool
}

// Make plans a request.
func Make(d target.Target, r Request) (*Plan, error) {
	first, err := start(d, r)
	if err != nil {
		return nil, err
	}
	if first.finish(); r.Limit == 0 || r.hoard || first.plan.Total() <= r.Limit {
		return first.plan, nil
	}
	return first.shrink()
}

// MakeWithoutRelease is like Make for a plan that frees and reuses nothing before its end.
// It exists to measure what early release saves.
func MakeWithoutRelease(d target.Target, r Request) (*Plan, error) {
	r.hoard = true
	return Make(d, r)
}

// walk returns another planner for the same request, which has been through a graph.
func (p *planner) walk(g *graph.Graph, lean leanness) (*planner, error) {
	p = &planner{
		Request: p.Request, device: p.device, nested: p.nested, training: p.training, backward: p.backward,
		leanness: lean, graph: g, places: make([]site, g.Sweep()),
		plan:    &Plan{Outputs: make([]Tensor, len(g.Outputs)), Steps: make([]Step, 0, len(g.Nodes)), Tradeoffs: Tradeoffs{Slowdown: 1}, Backward: p.backward},
		outputs: map[*graph.Value][]int{}, concats: map[*graph.Value]*graph.Node{},
		weights: map[WeightKey]*storage{}, bounds: map[int]int64{}, loads: map[WeightKey]int{},
	}
	for i, in := range p.Inputs {
		s := p.newStorage(borrowed, tensor.Bytes(in.Type, in.Layout.Span()))
		if s.last = -1; in.Donated {
			s.kind = donated
		}
		p.define(g.Inputs[i], site{storage: s, layout: in.Layout})
	}
	for i, v := range g.Outputs {
		p.outputs[v] = append(p.outputs[v], i)
	}
	p.findConcats()
	for _, n := range g.Nodes {
		if err := p.node(n); err != nil {
			return nil, n.Explain(err)
		}
		p.retire(n)
		p.stepsEnd = append(p.stepsEnd, len(p.plan.Steps))
	}
	for i, v := range g.Outputs {
		if v.Producer == nil {
			p.output(i, v, &graph.Node{Op: "Copy"})
		}
	}
	return p, nil
}

func (p *planner) node(n *graph.Node) error {
	if op.Subgraphs(n) != nil || !n.Outputs[0].Known() {
		p.call(n)
		return nil
	}
	if target.Empty(n) {
		for _, v := range n.Outputs {
			p.define(v, p.fresh(v.Type, tensor.RowMajor(v.Shape)))
		}
		return nil
	}
	if n.Op == tile.Put {
		p.put(n)
		return nil
	}
	return p.kernel(n)
}

// retire counts a node's reads as done, and keeps those of its results that are outputs.
func (p *planner) retire(n *graph.Node) {
	for _, v := range n.Inputs {
		if v != nil && !v.Constant() {
			p.places[v.ID].storage.readers--
		}
	}
	for _, v := range n.Outputs {
		for _, i := range p.outputs[v] {
			p.output(i, v, n)
		}
	}
}

// output puts a value on the keep list: in a block of its own, which is never released.
func (p *planner) output(i int, v *graph.Value, n *graph.Node) {
	at := p.site(n, v)
	s := at.storage
	whole := at.offset == 0 && s.bytes == v.Bytes() && (p.AnyLayout || at.layout.IsRowMajor())
	switch {
	case !v.Known() && !s.kept:
	case !v.Known():
		p.plan.Dynamic = true
		at = p.invoke(n, &Call{Programs: []*Program{Identity}}, []*graph.Value{v}, []*graph.Value{{}})[0]
	case p.AnyLayout && (s.kind == borrowed || s.kind == donated):
	case whole && !s.kept && (s.kind == arena || s.kind == donated || s.kind == result):
		if s.kind == arena {
			s.kind = block
		}
	default:
		if !v.Constant() {
			s.readers-- // the copy is the output
		}
		at = p.copy(n, v.Type, at, tensor.RowMajor(v.Shape))
		at.storage.kind = block
	}
	at.storage.kept = true
	p.plan.Outputs[i] = Tensor{at.ref(v.Type), v.Type, at.layout}
}

// step starts a step for a node.
func (p *planner) step(name string, n *graph.Node) *Step {
	s := Step{Name: name, origin: n.Origin}
	if len(n.Outputs) > 0 {
		s.output, s.operands[2] = n.Outputs[0].Name, n.Outputs[0].Shape
	}
	for i := range 2 {
		if v := n.Input(i); v != nil {
			s.operands[i] = v.Shape
		}
	}
	p.plan.Steps = append(p.plan.Steps, s)
	return &p.plan.Steps[len(p.plan.Steps)-1]
}
