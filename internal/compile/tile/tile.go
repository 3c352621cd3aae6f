// Package tile rewrites chains of operators to run one tile at a time, so that neither the values between
// them nor a large weight ever exist whole. A tile is a range along one axis: batch items, rows of tokens,
// a layer's outputs, or lines of an image with their halo (the neighbouring lines that a convolution also
// reads).
package tile

import (
	"cmp"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

const (
	// Put is the operator that copies a tile, input 0, into the whole value, input 1, at position "from" along
	// "axis". With no input 1 it allocates the whole value. The attribute "output" means that this value is an
	// output of the graph.
	Put = "Put"
	// Tiled is an attribute of each node that computes a tile.
	Tiled = "tiled"

	// maxChainNodes limits the search, so that its time is linear in the nodes. See endsLongChains for the exception.
	maxChainNodes = 40
	// A hoisted node's results take at most 1/maxHoistedDivisor of the untiled peak.
	maxHoistedDivisor, maxHoistedInARow = 16, 12
	// Each tile has its own steps, so maxAddedNodes bounds the size of a plan however large its inputs are. A goal
	// must be bytesPerAddedNode for each node beyond minAddedNodes, since the plan itself takes memory.
	minAddedNodes, maxAddedNodes, bytesPerAddedNode = 1200, 2400, 4 << 10
	scarceNodeCost                                  = 1e9
	// excessCost is the penalty for each byte over the goal at each node. It outweighs any running time.
	excessCost      = 1e6
	maxCachedChains = 32 << 10
)

// Cost estimates the time of a step, in units of one floating-point operation, from its arithmetic, the
// bytes that it moves in memory and the bytes that it reads from a file.
func Cost(flops, moved, read float64) float64 { return 5e5 + flops + 6*moved + ReadCost(read) }

// ReadCost is the part of a [Cost] that is spent on reading bytes from a file.
func ReadCost(bytes float64) float64 { return 40 * bytes }

// Usage is the memory and work of a node when nothing is tiled.
type Usage struct {
	// Live is all the bytes in use while it runs, and Streamed those of them that are its weights.
	Live, Streamed, Flops int64
	// View means that its result is the memory of its first input.
	View bool
}

// Chain is consecutive nodes that run in tiles.
type Chain struct {
	// The chain has Nodes nodes, and the result of the last is split along Axis into Tiles tiles.
	Nodes, Axis, Tiles int
	// Ends names the first node and the last, once the chain is chosen.
	Ends *[2]string

	last  int
	added int // about how many nodes its tiles have
	// slicesWeights means that its tiles load large weights a slice at a time.
	slicesWeights bool
	peak          int64
	cost          float64 // the extra time, compared with running untiled
}

func (c Chain) first() int { return c.last + 1 - c.Nodes }

// Tiler finds chains in one graph.
type Tiler struct {
	graph *graph.Graph
	usage []Usage
	peak  int64
	// lastReader has, by value ID, the index of the last node that reads it, or len(graph.Nodes) for an output.
	lastReader []int
	held       []int64   // by node, the bytes of earlier values that it or later ones read
	endingAt   [][]Chain // by node, found when first needed
	cached     int       // the number of chains in endingAt

	// slicesWeights is set once a goal has needed chains that slice weights.
	slicesWeights bool

	// These are reused from one estimate to the next.
	traversal traversal
	found     []Chain
	live      []int64
}

// New returns a tiler for a specialised graph, which it does not change.
func New(g *graph.Graph, usage []Usage) *Tiler {
	count, nodes := g.Sweep(), len(g.Nodes)
	t := &Tiler{graph: g, usage: usage, lastReader: make([]int, count), held: make([]int64, nodes+2), endingAt: make([][]Chain, nodes)}
	t.traversal = traversal{Tiler: t, uses: make([]use, count)}
	for i, n := range append(g.Nodes[:nodes:nodes], &graph.Node{Inputs: g.Outputs}) {
		for _, v := range n.Inputs {
			if isVariable(v) {
				t.lastReader[v.ID] = i
			}
		}
		for _, v := range n.Outputs {
			t.lastReader[v.ID] = i
		}
	}
	alive := slices.Clone(t.lastReader) // a view keeps its base alive
	for i, n := range slices.Backward(g.Nodes) {
		for _, v := range n.Outputs {
			if base := n.Input(0); !usage[i].View {
				t.held[i+1] += int64(v.Bytes())
				t.held[alive[v.ID]+1] -= int64(v.Bytes())
			} else if isVariable(base) {
				alive[base.ID] = max(alive[base.ID], alive[v.ID])
			}
		}
	}
	for i := range nodes {
		t.held[i+1] += t.held[i]
		t.peak = max(t.peak, usage[i].Live)
	}
	return t
}

func isVariable(v *graph.Value) bool { return v != nil && !v.Constant() }

// Peak returns the most bytes in use when nothing is tiled.
func (t *Tiler) Peak() int64 { return t.peak }

// A Choice is the chains that are estimated to keep one graph within a goal.
type Choice struct {
	// Index is that of the graph's tiler.
	Index  int
	Chains []Chain
	// Peak estimates the most bytes in use.
	Peak int64

	tiler *Tiler
	cost  float64
}

// Choose returns a Choice for each of the tilers' graphs that can stay within the ceiling, the cheapest first. Each
// also meets the goal, which is at most the ceiling, wherever it can.
func Choose(tilers []*Tiler, goal, ceiling int64) (choices []Choice) {
	for i, t := range tilers {
		t.graph.Sweep() // the graphs may share their values, and each graph numbers them differently
		c, found := t.cheapest(goal, ceiling)
		if !found && !t.slicesWeights && slices.ContainsFunc(t.usage, func(u Usage) bool { return u.Streamed > goal/2 }) {
			t.slicesWeights, t.cached = true, 0
			clear(t.endingAt)
			c, found = t.cheapest(goal, ceiling)
		}
		if found {
			c.Index = i
			choices = append(choices, c)
		}
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return cmp.Compare(a.cost, b.cost) })
	return choices
}

// Graph returns a copy of the graph with the chains tiled, or nil if some tile cannot be computed.
func (c Choice) Graph() *graph.Graph {
	c.tiler.graph.Sweep()
	return c.tiler.emit(c.Chains)
}

// cheapest finds the chains, none overlapping another, that meet the goal in the least time. If those would add
// too many nodes, it finds the ones that add the fewest.
func (t *Tiler) cheapest(goal, ceiling int64) (_ Choice, found bool) {
	if c, found := t.search(goal, ceiling, 0); found {
		return c, true
	}
	return t.search(goal, ceiling, scarceNodeCost)
}

// search minimises the chains' time, plus nodeCost for each node that they add.
func (t *Tiler) search(goal, ceiling int64, nodeCost float64) (_ Choice, found bool) {
	allowed, over := int(min(max(goal/bytesPerAddedNode, minAddedNodes), maxAddedNodes)), 0
	for _, u := range t.usage {
		if u.Live > goal {
			over++
		}
	}
	if 2*over > allowed { // each of them needs at least two tiles
		return Choice{}, false
	}
	type prefix struct {
		cost  float64
		added int
		last  Chain // the chain that ends it, if one does
	}
	penalty := func(peak int64, nodes int) float64 {
		if peak > ceiling {
			return math.Inf(1)
		}
		return excessCost * float64(max(peak-goal, 0)) * float64(nodes)
	}
	nodes := len(t.usage)
	best := make([]prefix, nodes+1) // at i, the best choice for the first i nodes
	lastOver := -1
	for i, u := range t.usage {
		best[i+1] = prefix{cost: best[i].cost, added: best[i].added}
		if u.Live > goal {
			best[i+1].cost, lastOver = best[i].cost+penalty(u.Live, 1), i
		}
		if lastOver < 0 || i-lastOver >= maxChainNodes && !t.endsLongChains(i) {
			continue
		}
		for _, c := range t.chainsEndingAt(i) {
			before := &best[c.first()]
			cost, added := before.cost+c.cost+nodeCost*float64(c.added)+penalty(c.peak, c.Nodes), before.added+c.added
			if added <= allowed && cost < best[i+1].cost {
				best[i+1] = prefix{cost, added, c}
			}
		}
	}
	choice := Choice{tiler: t, cost: best[nodes].cost}
	for end := nodes; end > 0; end-- {
		c := best[end].last
		if c.Nodes == 0 {
			choice.Peak = max(choice.Peak, t.usage[end-1].Live)
			continue
		}
		c.Ends = &[2]string{t.graph.Nodes[c.first()].Label(), t.graph.Nodes[c.last].Label()}
		choice.Chains, choice.Peak, end = append(choice.Chains, c), max(choice.Peak, c.peak), c.first()+1
	}
	slices.Reverse(choice.Chains)
	return choice, !math.IsInf(choice.cost, 1)
}
