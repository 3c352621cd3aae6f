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
	// Each tiled candidate aims at goalRatio times the peak of the one before. When a goal cannot be met, the
	// step down is halved, up to refinements times.
	goalRatio, refinements = 0.8, 5
	minGoal                = 32 << 10
	// Resident weights leave 1/headroomDivisor of the limit free for the caller's other tensors.
	headroomDivisor = 8
	// minGain is the least part of the running time that is worth another candidate.
	minGain = 0.01
)

// A candidate is one way to run the request in less memory, with its finished plan.
type candidate struct {
	*planner
	reordered bool
	chains    []tile.Chain
}

// shrink returns the fastest plan that fits the limit, or the smallest plan if none fits.
//
// The sequence of candidates does not depend on the limit. The smallest limit that works is therefore the
// same whatever was asked for, and a run with exactly that limit uses all of it.
func (p *planner) shrink() (*Plan, error) {
	if p.BeforeShrinking != nil {
		if err := p.BeforeShrinking(); err != nil {
			return nil, err
		}
	}
	var best *Plan
	smallest := p.plan
	search := &search{plain: p}
	for c, err := range search.candidates {
		if err != nil {
			return nil, err
		}
		c.setTradeoffs(c.plan, p)
		if c.plan.Total() < smallest.Total() {
			smallest = c.plan
		}
		if c.plan.Total() > p.Limit {
			continue
		}
		fitted, err := c.keepResident(p)
		if err != nil {
			return nil, err
		}
		c.setTradeoffs(fitted, p)
		if best != nil && fitted.Tradeoffs.Slowdown > best.Tradeoffs.Slowdown-minGain {
			break // it keeps more weights resident, but is no faster
		}
		best, search.fitted = fitted, true
		// The next candidate can only be faster by keeping weights resident in the memory that it saves.
		saved := min(float64(best.Tradeoffs.Streamed), (1-goalRatio)*float64(c.plan.Arena))
		if tile.ReadCost(saved) <= minGain*p.plan.cost() {
			break
		}
	}
	return cmp.Or(best, smallest), nil
}

// A search produces the candidates for one request.
type search struct {
	plain *planner // of the plan with no limit
	// fitted is set once a candidate has met the limit.
	fitted bool
	yield  func(candidate, error) bool
}

// try plans a graph and yields the result. It reports whether the search goes on.
func (s *search) try(c candidate, g *graph.Graph, opts options) (more bool) {
	var err error
	c.planner, err = s.plain.planGraph(g, opts)
	if err != nil {
		return s.succeeded(err)
	}
	c.finish()
	return s.yield(c, nil)
}

// succeeded reports whether err is nil, and otherwise yields it.
func (s *search) succeeded(err error) bool {
	if err != nil {
		s.yield(candidate{}, err)
	}
	return err == nil
}

// candidates yields plans that need less and less memory: first reordered or recomputed, then with weights
// streamed, and then tiled for lower and lower goals.
func (s *search) candidates(yield func(candidate, error) bool) {
	s.yield = yield
	p := s.plain
	graphs := []*graph.Graph{p.graph}
	if p.training != nil { // a training step is not reordered, since its updates depend on the order
		for graphs[0] = range p.training.WithRecomputation {
			if !s.succeeded(verifyAfter("recomputation", graphs[0])) || !s.try(candidate{}, graphs[0], options{}) {
				return
			}
		}
	} else {
		var err error
		graphs, err = p.orders()
		if !s.succeeded(err) {
			return
		}
	}
	best := candidate{reordered: s.isReordered(graphs[0])}
	if best.reordered && !s.try(best, graphs[0], options{}) || !s.try(best, graphs[0], options{stream: true}) {
		return
	}
	if !p.Untiled && !p.device.Traits().SumOrderFollowsShape {
		s.tiledCandidates(graphs)
	}
}

func (s *search) isReordered(g *graph.Graph) bool {
	return s.plain.training == nil && g != s.plain.graph
}

// tiledCandidates tiles whichever of the graphs meets each goal best, since the order that holds the least need
// not be the one that tiles best.
func (s *search) tiledCandidates(graphs []*graph.Graph) {
	var reordered []bool
	for _, g := range graphs {
		reordered = append(reordered, s.isReordered(g))
	}
	if split := tile.SplitRankings(graphs[0]); split != nil {
		graphs, reordered = append(graphs, split), append(reordered, reordered[0])
	}
	opts, tilers, reached := options{stream: true, separateConcats: true}, make([]*tile.Tiler, len(graphs)), int64(math.MaxInt64)
	for i, g := range graphs {
		untiled, err := s.plain.planGraph(g, opts)
		if !s.succeeded(err) {
			return
		}
		tilers[i] = tile.New(g, untiled.usage())
		reached = min(reached, tilers[i].Peak())
	}
	try := func(choices []tile.Choice) (more bool) {
		for _, choice := range choices {
			if len(choice.Chains) == 0 && choice.Index == 0 {
				break // the untiled graph has been tried
			}
			if g := choice.Graph(); g != nil {
				c := candidate{reordered: reordered[choice.Index], chains: choice.Chains}
				return s.succeeded(verifyAfter("tiling", g)) && s.try(c, g, opts)
			}
		}
		return true
	}
	// Choices that are estimated to be well over the limit are only planned if nothing else fits.
	var postponed [][]tile.Choice
	for ratio, misses := goalRatio, 0; misses <= refinements && reached > minGoal; {
		goal := int64(float64(reached) * ratio)
		choices := tile.Choose(tilers, goal, goal)
		if choices == nil {
			ratio, misses = (1+ratio)/2, misses+1
			continue
		}
		reached = min(goal, choices[0].Peak) // a higher goal would give the same choice again
		if float64(reached)*goalRatio > float64(s.plain.Limit) {
			postponed = append(postponed, choices)
		} else if !try(choices) {
			return
		}
	}
	// The estimates go no lower, but they ignore copies and gaps in the arena. There may be fewer of those with
	// larger tiles, or if only the nodes that set this floor come near it.
	for _, ratio := range []float64{1.25, 1.125, 1.05, 0.95, goalRatio} {
		if goal := int64(float64(reached) * ratio); !s.fitted && reached > minGoal {
			postponed = append(postponed, tile.Choose(tilers, goal, max(goal, reached)))
		}
	}
	for _, choices := range postponed {
		if s.fitted || !try(choices) {
			return
		}
	}
}

// usage returns the memory and work of each node. It must be called before finish.
func (p *planner) usage() []tile.Usage {
	live, streamed := make([]int64, len(p.plan.Steps)+1), make([]int64, len(p.plan.Steps)+1)
	for _, s := range p.storages {
		if s.bytes > 0 && (s.kind == arena || s.kind == block || s.kind == result) {
			live[s.first] += int64(s.bytes)
			if !s.kept {
				live[s.last+1] -= int64(s.bytes)
			}
			if s.weight {
				streamed[s.first] += int64(s.bytes)
			}
		}
	}
	usage, step, now := make([]tile.Usage, len(p.stepsAfterNode)), 0, int64(0)
	for i, end := range p.stepsAfterNode {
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

// keepResident plans the candidate again, and keeps as many weights resident as fit the limit. It prefers
// those that would be read most often. plain is the planner of the plan with no limit.
func (c candidate) keepResident(plain *planner) (*Plan, error) {
	var keys []WeightKey
	for _, w := range plain.plan.Weights {
		if c.loads[w.WeightKey] > 0 {
			keys = append(keys, w.WeightKey)
		}
	}
	// Among weights that are read equally often, small ones go first, since each read has a fixed cost too.
	slices.SortStableFunc(keys, func(a, b WeightKey) int {
		return cmp.Or(cmp.Compare(c.loads[b], c.loads[a]), cmp.Compare(a.Bytes(), b.Bytes()))
	})
	limit, opts := c.Limit-max(c.Limit/headroomDivisor, c.Slack), c.options
	for spare := limit - c.plan.Total(); spare > 0; spare /= 2 { // retry with less, since the new plan may need a larger arena
		chosen, left := map[WeightKey]bool{}, spare
		for _, key := range keys {
			if size := pages.Round(int64(key.Bytes())); size <= left {
				chosen[key], left = true, left-size
			}
		}
		if len(chosen) == 0 || maps.Equal(chosen, opts.resident) {
			break
		}
		opts.resident = chosen
		p, err := c.planGraph(c.graph, opts)
		if err != nil {
			return nil, err
		}
		p.finish()
		if p.plan.Total() <= c.Limit && p.plan.Total() >= c.plan.Total() {
			return p.plan, nil
		}
	}
	return c.plan, nil
}

func (c candidate) setTradeoffs(p *Plan, plain *planner) {
	t := &p.Tradeoffs
	t.Reordered, t.Tiled, t.Slowdown = c.reordered, c.chains, p.cost()/max(plain.plan.cost(), 1)
	t.Recomputed = max(recomputed(c.graph)-recomputed(plain.graph), 0)
}

func recomputed(g *graph.Graph) (count int) {
	for _, n := range g.Nodes {
		if n.Attrs.Has(autodiff.Recomputed) {
			count++
		}
	}
	return count
}

// cost estimates the running time, in the unit of [tile.Cost].
func (p *Plan) cost() (total float64) {
	for i := range p.Steps {
		s, bytes := &p.Steps[i], 0
		if s.Run == nil || s.Name == "Concat" { // the parts of a Concat are usually in place already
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
