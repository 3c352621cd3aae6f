// Package tile rewrites chains of operators to run a band at a time, so that the values
// between them, or a large weight, never exist whole. A band is a range along one axis:
// batch items, rows of tokens, lines of an image with their halo, or a layer's outputs.
package tile

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

const (
	// Put is the operator that writes input 0 along "axis" at "from" into input 1, or into
	// a new value if it has none. With "output", that value is one of the graph's.
	Put = "Put"
	// Tiled is an attribute of each node that computes a band.
	Tiled = "banded"

	longestChain = 40
	// A plan takes about a kilobyte of the Go heap for each node, which no budget covers.
	mostAdded = 1200
)

// Cost estimates the time of a step in floating-point operations, from its own and from
// the bytes that it moves in memory and reads from a file.
func Cost(flops, moved, read float64) float64 { return 5e5 + flops + 6*moved + 40*read }

// Usage is what a node takes when nothing is tiled.
type Usage struct {
	// Live is all the bytes in use while it runs, and Streamed those of them that are its weights.
	Live, Streamed, Flops int64
	// View means that its result is the memory of its first input.
	View bool
}

// Chain is consecutive nodes that run in bands.
type Chain struct {
	// Axis is of the last node's result.
	Nodes, Axis, Bands int
	// Ends names the first node and the last, once the chain is chosen.
	Ends *[2]string

	last int
	peak int64
	cost float64 // beyond running whole
}

// Tiler finds chains in one graph.
type Tiler struct {
	graph *graph.Graph
	usage []Usage
	// By value: the node that makes it or -1, and the last that reads it or, for an output, one past all.
	maker, reader []int
	held          []int64   // by node, the bytes of earlier values that it or later ones read
	endingAt      [][]Chain // by node, found when first needed
}

// New returns a tiler for a specialised graph, which it does not change.
func New(g *graph.Graph, usage []Usage) *Tiler {
	count, nodes := g.Sweep(), len(g.Nodes)
	t := &Tiler{g, usage, slices.Repeat([]int{-1}, count), make([]int, count), make([]int64, nodes+2), make([][]Chain, nodes)}
	for i, n := range append(g.Nodes[:nodes:nodes], &graph.Node{Inputs: g.Outputs}) {
		for _, v := range n.Inputs {
			if isVariable(v) {
				t.reader[v.ID] = i
			}
		}
		for _, v := range n.Outputs {
			t.maker[v.ID], t.reader[v.ID] = i, i
		}
	}
	alive := slices.Clone(t.reader) // a view keeps its base alive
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
func (t *Tiler) Peak() (most int64) {
	for _, u := range t.usage {
		most = max(most, u.Live)
	}
	return most
}

// Fit finds the cheapest chains that should keep one of some graphs within goal bytes. It
// returns a tiled copy of that graph and its index, or nil.
func Fit(tilers []*Tiler, goal int64) (tiled *graph.Graph, index int, chains []Chain) {
	least := math.Inf(1)
	for i, t := range tilers {
		t.graph.Sweep() // the graphs may share their values, which each numbers in its own way
		if found, cost := t.cheapest(goal); cost < least {
			if g := t.emit(found); g != nil {
				tiled, index, chains, least = g, i, found, cost
			}
		}
	}
	return tiled, index, chains
}

// cheapest returns chains that do not overlap, and their cost, which is infinite if none will do.
func (t *Tiler) cheapest(goal int64) ([]Chain, float64) {
	nodes := len(t.usage)
	cost, chosen := make([]float64, nodes+1), make([]*Chain, nodes+1) // for the nodes before each
	lastOver := -longestChain
	for i, u := range t.usage {
		if cost[i+1] = cost[i]; u.Live > goal {
			cost[i+1], lastOver = math.Inf(1), i
		}
		if i-lastOver >= longestChain {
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
			chains, added, end = append(chains, *c), added+(c.Nodes+1)*c.Bands, end-c.Nodes+1
		}
	}
	if slices.Reverse(chains); added > mostAdded {
		return nil, math.Inf(1)
	}
	return chains, cost[nodes]
}
