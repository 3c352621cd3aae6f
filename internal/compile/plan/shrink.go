package plan

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/tile"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/sys/pages"
)

const (
	// Each rung of tiling aims this much lower than the one before, and the last two at less of a step.
	rungRatio, refinements = 0.8, 2
	leastTarget            = 32 << 10
	// Resident weights leave this part of the room to the caller's other tensors.
	headroom = 8
)

// A rung is a graph, planned with all its weights streamed.
type rung struct {
	*planner
	reordered bool
	chains    []tile.Chain
}

// shrink returns the cheapest plan that fits the room, or else the leanest.
//
// The rungs do not depend on the room. So the least room that any fits is the same whatever
// was asked for, and a run in just that room uses all of it.
func (p *planner) shrink() (*Plan, error) {
	var best *Plan
	leanest := p.plan
	for r, err := range p.rungs {
		if err != nil {
			return nil, err
		}
		if r.describe(r.plan, p); r.plan.Total() < leanest.Total() {
			leanest = r.plan
		}
		if r.plan.Total() > p.Limit {
			continue
		}
		fitted, err := r.keepResident(p)
		if err != nil {
			return nil, err
		}
		if r.describe(fitted, p); best != nil && fitted.Tradeoffs.Slowdown > best.Tradeoffs.Slowdown-0.01 {
			break // the room that it gains for weights is not worth it
		}
		if best = fitted; best.Tradeoffs.Streamed == 0 {
			break
		}
	}
	return cmp.Or(best, leanest), nil
}

// rungs yields ever leaner graphs: reordered or recomputed, streamed, and then tiled for lower and lower targets.
func (p *planner) rungs(yield func(rung, error) bool) {
	try := func(r rung, g *graph.Graph, lean leanness) (more bool) {
		var err error
		if r.planner, err = p.walk(g, lean); err == nil {
			r.finish()
		}
		return yield(r, err) && err == nil
	}
	graphs, reordered := []*graph.Graph{p.graph}, func(*graph.Graph) bool { return false }
	if p.training != nil { // whose order the updates depend on
		for graphs[0] = range p.training.Leaner {
			if !try(rung{}, graphs[0], leanness{}) {
				return
			}
		}
	} else {
		var err error
		if graphs, err = p.orders(); err != nil {
			yield(rung{}, err)
			return
		}
		reordered = func(g *graph.Graph) bool { return g != p.graph }
	}
	best := rung{reordered: reordered(graphs[0])}
	if best.reordered && !try(best, graphs[0], leanness{}) || !try(best, graphs[0], leanness{stream: true}) {
		return
	}
	if p.device.Traits().SumOrderFollowsShape {
		return
	}
	// The order that holds the least need not be the one that tiles best.
	lean, tilers, reached := leanness{stream: true, apart: true}, make([]*tile.Tiler, len(graphs)), int64(math.MaxInt64)
	for i, g := range graphs {
		untiled, err := p.walk(g, lean)
		if err != nil {
			yield(rung{}, err)
			return
		}
		tilers[i] = tile.New(g, untiled.usage())
		reached = min(reached, tilers[i].Peak())
	}
	for ratio, misses := rungRatio, 0; misses <= refinements && reached > leastTarget; {
		goal := int64(float64(reached) * ratio)
		tiled, order, chains := tile.Fit(tilers, goal)
		if tiled == nil {
			ratio, misses = (1+ratio)/2, misses+1
			continue
		}
		if reached = goal; !try(rung{reordered: reordered(graphs[order]), chains: chains}, tiled, lean) {
			return
		}
	}
}

// usage returns what a walk that has not finished holds at each node.
func (p *planner) usage() []tile.Usage {
	live, streamed := make([]int64, len(p.plan.Steps)+1), make([]int64, len(p.plan.Steps)+1)
	for _, s := range p.storages {
		if s.bytes > 0 && (s.kind == arena || s.kind == block || s.kind == result) {
			if live[s.first] += int64(s.bytes); !s.kept {
				live[s.last+1] -= int64(s.bytes)
			}
			if s.weight {
				streamed[s.first] += int64(s.bytes)
			}
		}
	}
	usage, step, now := make([]tile.Usage, len(p.stepsEnd)), 0, int64(0)
	for i, end := range p.stepsEnd {
		n, u := p.graph.Nodes[i], &usage[i]
		for u.View = n.Outputs[0].Known(); step < end; step++ {
			s := &p.plan.Steps[step]
			now += live[step]
			u.Live, u.Streamed, u.Flops = max(u.Live, now+p.bounds[step]), u.Streamed+streamed[step], u.Flops+s.Flops
			u.View = u.View && s.Name != n.Op && s.Name != "Copy"
		}
	}
	return usage
}

// keepResident plans the rung again with as many of the plain plan's weights resident as
// fit, those that would be read most often first.
func (r rung) keepResident(plain *planner) (*Plan, error) {
	var keys []WeightKey
	for _, w := range plain.plan.Weights {
		if r.loads[w.WeightKey] > 0 {
			keys = append(keys, w.WeightKey)
		}
	}
	// Among equals the small ones go first, since each read also has a cost of its own.
	slices.SortStableFunc(keys, func(a, b WeightKey) int {
		return cmp.Or(cmp.Compare(r.loads[b], r.loads[a]), cmp.Compare(a.Bytes(), b.Bytes()))
	})
	limit, lean := r.Limit-max(r.Limit/headroom, r.Slack), r.leanness
	for spare := limit - r.plan.Total(); spare > 0; spare /= 2 { // other offsets may need a larger arena
		chosen, left := map[WeightKey]bool{}, spare
		for _, key := range keys {
			if size := pages.Round(int64(key.Bytes())); size <= left {
				chosen[key], left = true, left-size
			}
		}
		if len(chosen) == 0 || maps.Equal(chosen, lean.resident) {
			break
		}
		lean.resident = chosen
		p, err := r.walk(r.graph, lean)
		if err != nil {
			return nil, err
		}
		if p.finish(); p.plan.Total() <= r.Limit && p.plan.Total() >= r.plan.Total() {
			return p.plan, nil
		}
	}
	return r.plan, nil
}

func (r rung) describe(p *Plan, plain *planner) {
	m := &p.Tradeoffs
	m.Reordered, m.Tiled, m.Slowdown = r.reordered, r.chains, p.cost()/max(plain.plan.cost(), 1)
	m.Recomputed = max(recomputed(r.graph)-recomputed(plain.graph), 0)
}

func recomputed(g *graph.Graph) (count int) {
	for _, n := range g.Nodes {
		if n.Attrs.Has(autodiff.Recomputed) {
			count++
		}
	}
	return count
}

func (p *Plan) cost() (total float64) {
	for i := range p.Steps {
		s, bytes := &p.Steps[i], 0
		if s.Run == nil || s.Name == "Concat" { // whose parts are mostly in place
			continue
		}
		for _, refs := range [][]Ref{s.In, s.Out} {
			for _, ref := range refs {
				bytes += ref.Size
			}
		}
		if s.Name == "Load" {
			total += tile.Cost(0, 0, float64(bytes))
		} else {
			total += tile.Cost(float64(s.Flops), float64(bytes), 0)
		}
	}
	return total
}
