package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
)

// planCall plans an If, a Loop, or a node whose shapes depend on data.
func (p *planner) planCall(n *graph.Node) {
	c, args := &Call{Stream: p.stream}, n.Inputs
	for _, g := range op.Subgraphs(n) {
		c.Programs = append(c.Programs, p.Program.parts[g])
	}
	switch n.Op {
	case "If":
		c.Kind = If
	case "Loop":
		c.Kind, c.Carried = Loop, op.Carried(n)
		c.Growth = make([]Growth, c.Carried)
		for _, i := range n.Attrs.Ints(op.LoopAppends) {
			c.Growth[i] = Appends
		}
		for _, i := range n.Attrs.Ints(op.LoopInserts) {
			c.Growth[i] = Inserts
		}
		if len(n.Outputs) > c.Carried && n.Outputs[c.Carried].Known() {
			c.Iterations = n.Outputs[c.Carried].Shape[0]
		}
	default:
		var singleNode *Program
		singleNode, args = p.Program.singleNode(n)
		c.Programs = []*Program{singleNode}
	}
	for i, at := range p.invoke(n, c, args, n.Outputs) {
		p.define(n.Outputs[i], at)
	}
	if bound, known := p.bound(n, c); known {
		p.bounds[len(p.plan.Steps)-1] = bound
	} else {
		p.markUnbounded()
	}
}

// markUnbounded records that the latest step is a call whose memory has no known bound.
func (p *planner) markUnbounded() {
	c := p.plan.Steps[len(p.plan.Steps)-1].Call
	c.Unbounded, c.Stream = true, p.Stream // whether or not this pass streams its own weights
	p.plan.Dynamic, p.plan.RestartableSteps = true, len(p.plan.Steps)
	p.restartableNodes = len(p.stepsAfterNode) + 1
}

// invoke adds the step of a call. Its arguments and results are row-major.
func (p *planner) invoke(n *graph.Node, c *Call, args, results []*graph.Value) []location {
	in := make([]location, len(args))
	for i, v := range args {
		if v == nil {
			continue
		}
		in[i] = p.locate(n, v)
		if !in[i].layout.IsRowMajor() {
			in[i] = p.copy(n, v.Type, in[i], tensor.RowMajor(v.Shape))
		}
	}
	p.addStep(n.Op, n).Call = c
	for i, v := range args {
		arg := Tensor{Ref: Ref{Slot: Absent}}
		if v != nil {
			arg = Tensor{p.markUsed(in[i], v.Type), v.Type, tensor.RowMajor(v.Shape)}
		}
		c.Args = append(c.Args, arg)
	}
	out := make([]location, len(results))
	for i, v := range results {
		out[i] = location{storage: p.newStorage(result, v.Bytes()), layout: tensor.RowMajor(v.Shape)}
		c.Results = append(c.Results, p.markUsed(out[i], v.Type).Slot)
	}
	return out
}

// Within one request, each subgraph has one caller and so one set of shapes.
type nestedKey struct {
	program *Program
	stream  bool
}

// bound returns the most bytes that a call holds at once, if its shapes are known. It adds the call's
// weights to the plan's, so that an admitted run has all that it needs.
func (p *planner) bound(n *graph.Node, c *Call) (need int64, known bool) {
	if !n.Outputs[0].Known() {
		return 0, false
	}
	args, held := n.Inputs[1:], int64(0)
	if c.Kind == Loop {
		args = slices.Clone(n.Inputs)
		args[0], args[1] = &graph.Value{Type: tensor.Int64}, &graph.Value{Type: tensor.Bool}
		// The results of the previous iteration stay alive during this one, and so do the stacked outputs.
		for _, v := range slices.Concat(args[op.LoopCarried:][:c.Carried], n.Outputs[min(c.Carried, len(n.Outputs)):]) {
			held = sum(held, pages.Round(int64(v.Bytes())))
		}
	}
	for _, program := range c.Programs {
		r := Request{Context: p.Context, Program: program, Stream: p.stream, Inputs: make([]Input, len(args))}
		for i, v := range args {
			r.Inputs[i] = Input{Type: v.Type, Layout: tensor.RowMajor(v.Shape)}
			changes := c.Kind == Loop && i < op.LoopCarried+c.Carried
			if !program.KeyedBy(i, v.Type, v.Shape) {
				continue
			}
			r.Inputs[i].Value = v.Const
			if v.Const == nil || changes {
				return 0, false // each value has a plan of its own
			}
		}
		key := nestedKey{program, p.stream}
		if _, tried := p.nested[key]; !tried {
			p.nested[key], _ = p.planNested(p.device, r) // an error matters only if a run takes this branch
		}
		inner := p.nested[key]
		if inner == nil || inner.Dynamic {
			return 0, false
		}
		for _, w := range inner.Weights {
			p.weight(w.WeightKey)
		}
		need, p.plan.nestedOnHost = max(need, inner.Need), append(p.plan.nestedOnHost, inner.OnHost()...)
	}
	return sum(need, held), true
}
