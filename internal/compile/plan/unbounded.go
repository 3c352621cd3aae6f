package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/sys/pages"
)

// A plan leaves at most 1/callReserveDivisor of its limit free for the weights of its unbounded calls.
// A call whose weights are larger than that reads them a slice at a time.
const callReserveDivisor = 4

// KnownPeak returns the most memory that a run is known to hold at once, besides its inputs. If the plan is
// Dynamic, that is a lower bound. The weights of calls may be loaded only after the arena has been released.
func (p *Plan) KnownPeak() int64 { return sum(p.WeightBytes, max(p.Need, p.CallWeightBytes)) }

// Fits reports whether a limit holds the plan together with all the weights that its calls may keep resident.
func (p *Plan) Fits(limit int64) bool { return sum(p.Total(), p.maxCallWeightBytes) <= limit }

// A weightedCall is an unbounded call, and the bytes of the weights that it is the first to read.
type weightedCall struct {
	*Call
	bytes int64
}

// weightedCalls returns the unbounded calls that read weights which the plan does not hold itself.
func (p *Plan) weightedCalls() (calls []weightedCall) {
	if !p.Dynamic {
		return nil
	}
	seen := map[*weight.Weight]bool{}
	for _, w := range p.Weights {
		seen[w.Weight] = true
	}
	for i := range p.Steps {
		c := p.Steps[i].Call
		if c == nil || !c.Unbounded {
			continue
		}
		bytes := int64(0)
		for _, program := range c.Programs {
			eachWeight(program.Graph, func(w *weight.Weight) {
				if !seen[w] {
					seen[w], bytes = true, sum(bytes, pages.Round(int64(w.Bytes())))
				}
			})
		}
		if bytes > 0 {
			calls = append(calls, weightedCall{c, bytes})
		}
	}
	return calls
}

// eachWeight visits the weights that a graph and its subgraphs read whole. It leaves out tables, which may be read by row.
func eachWeight(g *graph.Graph, visit func(*weight.Weight)) {
	_ = g.Walk(func(sub *graph.Graph) error {
		tables := map[*graph.Value]bool{}
		for _, n := range slices.Backward(sub.Nodes) {
			if n.Op == "Gather" || n.Op == "GatherBlockQuantized" {
				tables[convertedWeight(n.Inputs[0])] = true
			}
			for i, v := range n.Inputs {
				if v != nil && v.Weight != nil && v.Const == nil && !tables[v] && op.ReadsElements(n, i) {
					visit(v.Weight)
				}
			}
		}
		return nil
	})
}

// fit returns the plan to use within the limit. p has finished the plan with no limit.
//
// An unbounded call is planned when the run reaches it, for the memory that is left by then. So if the weights of
// such calls do not all fit, the rest of the plan shrinks to leave some memory for them.
func (p *planner) fit() (fitted *Plan, err error) {
	var total, largest int64
	for _, c := range p.plan.weightedCalls() {
		total, largest = sum(total, c.bytes), max(largest, c.bytes)
	}
	fitted, spare := p.plan, total
	if limit := p.Limit; limit > 0 && sum(p.plan.Total(), total) > limit {
		p.Limit -= min(largest, limit/callReserveDivisor)
		if p.plan.Total() > p.Limit {
			fitted, err = p.shrink()
		}
		if err != nil {
			return nil, err
		}
		spare = limit - max(limit/headroomDivisor, p.Slack) - fitted.Total() - min(largest, limit/callReserveDivisor)
	}
	if p.Stream {
		spare = 0
	}
	fitted.streamCalls(spare)
	return fitted, nil
}

// streamCalls lets unbounded calls keep up to spare bytes of weights resident, and makes the others stream theirs.
// An If or a Loop decides for itself, since its subgraph is planned as a whole.
func (p *Plan) streamCalls(spare int64) {
	for _, c := range p.weightedCalls() {
		switch {
		case c.Kind != Once && c.Stream:
		case c.Kind != Once:
			spare -= c.bytes
			p.maxCallWeightBytes = sum(p.maxCallWeightBytes, c.bytes)
		case c.bytes <= spare:
			spare -= c.bytes
			p.CallWeightBytes, p.maxCallWeightBytes = sum(p.CallWeightBytes, c.bytes), sum(p.maxCallWeightBytes, c.bytes)
		default:
			c.Stream = true
			p.Tradeoffs.Streamed = sum(p.Tradeoffs.Streamed, c.bytes)
		}
	}
}
