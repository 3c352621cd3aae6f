package plan

import (
	"math"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A planner makes one pass over a specialised graph, and adds steps for each node in order. Until finish
// runs, the Slot of each Ref is an index into storages.
type planner struct {
	Request
	device target.Target
	plan   *Plan
	graph  *graph.Graph

	storages  []*storage
	locations []location // by value ID
	outputs   map[*graph.Value][]int
	concats   map[*graph.Value]concatPart
	weights   map[WeightKey]*storage
	bounds    map[int]int64 // by step, the most bytes that its call may hold

	options
	nested          map[nestedKey]*Plan // the plans of subgraphs, shared by all passes for one request
	bindings        *bindingCache       // also shared, and nil if the device does not share kernels
	operands        []location          // a buffer for planKernel
	spareStorages   []storage           // allocated together, and not yet used
	loads           map[WeightKey]int   // how often a run reads each weight that it streams
	lastStreamedUse int                 // the latest step that read a streamed weight
	stepsAfterNode  []int               // by node, how many steps there are once it is planned
	// restartableNodes counts the leading nodes up to and including the last unbounded call. The first protectedNodes
	// nodes may not overwrite a donated input, and firstOverwrite is the first node that did.
	restartableNodes, protectedNodes, firstOverwrite int
	// planNested plans the subgraph of an If or a Loop.
	planNested func(target.Target, Request) (*Plan, error)
	training   *autodiff.Training
	backward   *Backward
}

// options says how one pass saves memory.
type options struct {
	// stream means that weights are read from the file for each use, except for those in resident.
	// Kernels are then asked for little scratch too.
	stream   bool
	resident map[WeightKey]bool
	// separateConcats stops kernels from writing straight into the result of a Concat, which would make that
	// result live earlier.
	separateConcats bool
	// extraReaders is added to the readers of each storage. They never run, so nothing is overwritten.
	extraReaders int
}

// Make plans a request. If the fastest plan exceeds the limit, it trades time for memory.
// If the request's context is cancelled, it returns the cause.
func Make(d target.Target, r Request) (*Plan, error) {
	p, err := makePlan(d, r)
	// Errors in subgraphs are ignored until a run reaches them, so even a plan that was finished may be incomplete.
	if cause := r.cancelled(); cause != nil {
		return nil, cause
	}
	return p, err
}

func makePlan(d target.Target, r Request) (*Plan, error) {
	first, err := newPlanner(d, r).start()
	if err != nil {
		return nil, err
	}
	first.finish()
	return first.fit()
}

// planGraph plans the nodes of g with a new planner for the same request, and returns that planner. Call
// finish on it to complete the plan.
func (p *planner) planGraph(g *graph.Graph, opts options) (*planner, error) {
	next, err := p.planNodes(g, opts, 0)
	if err == nil && next.firstOverwrite < next.restartableNodes { // only a whole pass shows which call is the last unbounded one
		return p.planNodes(g, opts, next.restartableNodes)
	}
	return next, err
}

// planNodes is one pass of planGraph, in which the first protectedNodes nodes overwrite no donated input.
func (p *planner) planNodes(g *graph.Graph, opts options, protectedNodes int) (*planner, error) {
	if p.BeforePass != nil {
		p.BeforePass()
	}
	if p.bindings != nil {
		p.bindings.passes++
	}
	steps, weights := expectedCounts(g, opts)
	p = &planner{
		protectedNodes: protectedNodes, firstOverwrite: math.MaxInt,
		Request: p.Request, device: p.device, nested: p.nested, bindings: p.bindings, planNested: p.planNested, training: p.training, backward: p.backward,
		options: opts, graph: g, locations: make([]location, g.Sweep()),
		plan:    &Plan{Outputs: make([]Tensor, len(g.Outputs)), Steps: make([]Step, 0, steps+min(steps/4, spareSteps)), Tradeoffs: Tradeoffs{Slowdown: 1}, Backward: p.backward},
		outputs: map[*graph.Value][]int{}, concats: map[*graph.Value]concatPart{},
		weights: make(map[WeightKey]*storage, weights), bounds: map[int]int64{}, loads: map[WeightKey]int{},
		stepsAfterNode: make([]int, 0, len(g.Nodes)), storages: make([]*storage, 0, len(p.Inputs)+steps+weights),
	}
	for i, in := range p.Inputs {
		s := p.newStorage(borrowed, tensor.Bytes(in.Type, in.Layout.Span()))
		s.last = -1
		if in.Donated {
			s.kind = donated
		}
		p.define(g.Inputs[i], location{storage: s, layout: in.Layout})
	}
	for i, v := range g.Outputs {
		p.outputs[v] = append(p.outputs[v], i)
	}
	p.findConcats()
	for _, n := range g.Nodes {
		if err := p.cancelled(); err != nil {
			return nil, err
		}
		if err := p.planNode(n); err != nil {
			return nil, n.Explain(err)
		}
		p.finishNode(n)
		p.stepsAfterNode = append(p.stepsAfterNode, len(p.plan.Steps))
	}
	for i, v := range g.Outputs {
		if v.Producer == nil {
			p.keepOutput(i, v, &graph.Node{Op: "Copy"})
		}
	}
	for _, s := range p.storages[:len(p.Inputs)] {
		s.last = max(s.last, p.plan.RestartableSteps-1)
	}
	return p, nil
}

// expectedCounts guesses how many steps and resident weights a plan of g will have, so that its lists need not grow.
func expectedCounts(g *graph.Graph, opts options) (steps, weights int) {
	for _, n := range g.Nodes {
		steps += bit(!op.Reshapes(n) && n.Op != "Transpose")
		for _, v := range n.Inputs {
			weights += bit(v != nil && v.Weight != nil && v.Const == nil)
		}
	}
	if opts.stream { // each read of a weight is a step
		return steps + weights, len(opts.resident)
	}
	return steps, weights
}

func (p *planner) planNode(n *graph.Node) error {
	if op.Subgraphs(n) != nil || !n.Outputs[0].Known() {
		p.planCall(n)
		return nil
	}
	if target.Empty(n) {
		for _, v := range n.Outputs {
			p.define(v, p.newInArena(v.Type, tensor.RowMajor(v.Shape)))
		}
		return nil
	}
	if n.Op == tile.Put {
		p.planPut(n)
		return nil
	}
	return p.planKernel(n)
}

// finishNode counts a node's reads as done, and keeps those of its results that are outputs.
func (p *planner) finishNode(n *graph.Node) {
	for _, v := range n.Inputs {
		if v != nil && !v.Constant() {
			p.locations[v.ID].storage.readers--
		}
	}
	for _, v := range n.Outputs {
		for _, i := range p.outputs[v] {
			p.keepOutput(i, v, n)
		}
	}
}

// keepOutput makes v output i of the plan. An output needs a separate block that is never released, so v
// is copied unless its storage can become such a block.
func (p *planner) keepOutput(i int, v *graph.Value, n *graph.Node) {
	at := p.locate(n, v)
	s := at.storage
	whole := at.offset == 0 && s.bytes == v.Bytes() && (p.AnyLayout || at.layout.IsRowMajor())
	switch {
	case !v.Known() && !s.kept:
	case !v.Known():
		at = p.invoke(n, &Call{Programs: []*Program{Identity}}, []*graph.Value{v}, []*graph.Value{{}})[0]
		p.markUnbounded()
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

// addStep appends a step for a node. The pointer is valid until the next step is added.
func (p *planner) addStep(name string, n *graph.Node) *Step {
	s := Step{Name: name, origin: n.Origin, backward: n.Role == graph.Backward}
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
