// Package tile rewrites chains of operators to run one tile at a time, so that neither the values between
// them nor a large weight ever exist whole. A tile is a range along one axis: batch items, rows of tokens,
// a layer's outputs, or lines of an image with their halo (the neighbouring lines that a convolution also
// reads).
package tile

import (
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

	maxChainNodes = 40
	// A plan takes about a kilobyte of the Go heap for each node, which no budget covers.
	maxAddedNodes = 1200
)

// Cost estimates the time of a step, in units of one floating-point operation, from its arithmetic, the
// bytes that it moves in memory and the bytes that it reads from a file.
func Cost(flops, moved, read float64) float64 { return 5e5 + flops + 6*moved + 40*read }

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

	last int
	peak int64
	cost float64 // the extra time, compared with running untiled
}

// Tiler finds chains in one graph.
type Tiler struct {
	graph *graph.Graph
	usage []Usage
	// By value ID: the index of the node that produces it, or -1, and of the last node that reads it. The last
	// reader of an output is len(graph.Nodes).
	producer, lastReader []int
	held                 []int64   // by node, the bytes of earlier values that it or later ones read
	endingAt             [][]Chain // by node, found when first needed
}

// New returns a tiler for a specialised graph, which it does not change.
func New(g *graph.Graph, usage []Usage) *Tiler {
	count, nodes := g.Sweep(), len(g.Nodes)
	t := &Tiler{g, usage, slices.Repeat([]int{-1}, count), make([]int, count), make([]int64, nodes+2), make([][]Chain, nodes)}
	for i, n := range append(g.Nodes[:nodes:nodes], &graph.Node{Inputs: g.Outputs}) {
		for _, v := range n.Inputs {
			if isVariable(v) {
				t.lastReader[v.ID] = i
			}
		}
		for _, v := range n.Outputs {
			t.producer[v.ID], t.lastReader[v.ID] = i, i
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
	}
	return t
}

func isVariable(v *graph.Value) bool { return v != nil && !v.Constant() }

// Peak returns the most bytes in use when nothing is tiled.
func (t *Tiler) Peak() (peak int64) {
	for _, u := range t.usage {
		peak = max(peak, u.Live)
	}
	return peak
}

// Fit finds the cheapest chains that are estimated to keep one of the tilers' graphs within goal bytes. It
// returns a tiled copy of that graph and the index of its tiler, or nil if the goal cannot be met.
func Fit(tilers []*Tiler, goal int64) (tiled *graph.Graph, index int, chains []Chain) {
	minCost := math.Inf(1)
	for i, t := range tilers {
		t.graph.Sweep() // the graphs may share their values, and each graph numbers them differently
		if found, cost := t.cheapest(goal); cost < minCost {
			if g := t.emit(found); g != nil {
				tiled, index, chains, minCost = g, i, found, cost
			}
		}
	}
	return tiled, index, chains
}

// cheapest returns chains that do not overlap, and their cost, which is infinite if none will do.
func (t *Tiler) cheapest(goal int64) ([]Chain, float64) {
	nodes := len(t.usage)
	cost, chosen := make([]float64, nodes+1), make([]*Chain, nodes+1) // at i, the best choice for the first i nodes
	lastOver := -maxChainNodes
	for i, u := range t.usage {
		cost[i+1] = cost[i]
		if u.Live > goal {
			cost[i+1], lastOver = math.Inf(1), i
		}
		if i-lastOver >= maxChainNodes {
			continue
		}
		for k := range t.chainsEndingAt(i) {
			c := &t.endingAt[i][k]
			if total := cost[i+1-c.Nodes] + c.cost; c.peak <= goal && total < cost[i+1] {
				cost[i+1], chosen[i+1] = total, c
			}
		}
	}
	var chains []Chain
	added := 0
	for end := nodes; end > 0; end-- {
		if c := chosen[end]; c != nil {
			c.Ends = &[2]string{t.graph.Nodes[end-c.Nodes].Label(), t.graph.Nodes[c.last].Label()}
			chains, added, end = append(chains, *c), added+(c.Nodes+1)*c.Tiles, end-c.Nodes+1
		}
	}
	slices.Reverse(chains)
	if added > maxAddedNodes {
		return nil, math.Inf(1)
	}
	return chains, cost[nodes]
}
