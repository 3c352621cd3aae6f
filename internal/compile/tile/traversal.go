package tile

import (
	"math/bits"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A piece is the work of one node for one tile of a chain.
type piece struct {
	op.Region
	// contributed is the part of its results that it copies into the whole values, if nodes after the chain read
	// those. It excludes the halo.
	contributed op.Tile
	// slices is how many groups along sliceAxis it is computed in, each with a slice of the weight.
	slices, sliceAxis int
}

// nthTile splits an axis into tiles, and returns number k. It rounds the edges to a power of two that is
// small enough to keep the tiles about equal.
func nthTile(shape tensor.Shape, axis, k, tiles int) op.Tile {
	size := shape[axis]
	unit := min(1<<max(bits.Len(uint(size/tiles))-3, 0), 64)
	edge := func(k int) int {
		if k == tiles {
			return size
		}
		return (size*k/tiles + unit/2) / unit * unit
	}
	return op.Tile{Axis: axis, From: edge(k), To: edge(k + 1)}
}

// union returns a tile that covers both, which is the whole tensor if they lie along different axes.
func union(a, b op.Tile) op.Tile {
	if a.Whole() || b.Whole() || a.Axis != b.Axis {
		return op.Tile{}
	}
	return op.Tile{Axis: a.Axis, From: min(a.From, b.From), To: max(a.To, b.To)}
}

func length(t op.Tile) int { return t.To - t.From }

// gap returns the number of positions between two tiles, which is negative if they overlap.
func gap(a, b op.Tile) int { return max(a.From, b.From) - min(a.To, b.To) }

func contains(outer, inner op.Tile) bool {
	return outer.Whole() || outer.Axis == inner.Axis && outer.From <= inner.From && inner.To <= outer.To
}

// A demand is what one tile of a chain reads of a value. Two parts that lie far apart are kept separate, such as
// the two edges of an image that circular padding joins.
type demand struct {
	count int
	tiles [2]op.Tile
}

func (d *demand) add(t op.Tile) {
	switch first := d.tiles[0]; {
	case d.count == 0:
		d.count, d.tiles[0] = 1, t
	case union(first, t).Whole():
		*d = demand{count: 1}
	case d.count == 1 && gap(first, t) > min(length(first), length(t)):
		d.count, d.tiles[1] = 2, t
	case d.count == 2 && gap(d.tiles[1], t) < gap(first, t):
		d.tiles[1] = union(d.tiles[1], t)
	default:
		d.tiles[0] = union(first, t)
	}
}

// A traversal goes from the last node of a chain backwards, and finds what each node must compute for one tile.
// It runs for thousands of possible chains, so it reuses its memory.
type traversal struct {
	*Tiler
	chain Chain
	k     int // the number of the tile

	uses    []use // by value ID
	touched []int // the IDs whose use is set
	pieces  [2]piece
}

// A use is how the nodes visited so far read a value.
type use struct {
	demand
	until int // the index of the last node that needs its memory
}

func (w *traversal) start(c Chain, k int) {
	for _, id := range w.touched {
		w.uses[id] = use{}
	}
	w.chain, w.k, w.touched = c, k, w.touched[:0]
}

func (w *traversal) read(v *graph.Value, t op.Tile, reader int) {
	if !isVariable(v) {
		return
	}
	u := &w.uses[v.ID]
	if u.count == 0 {
		w.touched, u.until = append(w.touched, v.ID), reader
	}
	u.add(t)
}

// leaves reports whether a value is read after the chain.
func (w *traversal) leaves(v *graph.Value) bool { return w.lastReader[v.ID] > w.chain.last }

// visit returns the pieces of node i, which are valid until the next call. It returns none if the node has to be
// computed whole.
func (w *traversal) visit(i int) []piece {
	n := w.graph.Nodes[i]
	pieces := w.piecesOf(n)
	for k := range pieces {
		p := &pieces[k]
		p.slices = 1
		if w.chain.slicesWeights {
			p.slices, p.sliceAxis = w.weightSlices(i, p)
		}
	}
	for j, v := range n.Inputs {
		if pieces == nil {
			w.read(v, op.Tile{}, i)
		}
		for k := range pieces {
			w.read(v, pieces[k].In[j], i)
			if wrapped := pieces[k].Wrapped; j == 0 && !wrapped.Whole() {
				w.read(v, wrapped, i)
			}
		}
	}
	return pieces
}

func (w *traversal) piecesOf(n *graph.Node) []piece {
	var wanted demand
	for _, v := range n.Outputs {
		u := &w.uses[v.ID]
		for _, t := range u.tiles[:u.count] {
			wanted.add(t)
		}
	}
	out, axis := n.Outputs[0], wanted.tiles[0].Axis
	if wanted.count == 0 { // a branch that leaves the chain is split along the same axis as the last node
		axis = w.chain.Axis
	} else if wanted.tiles[0].Whole() {
		return nil
	}
	if !out.Known() || out.Shape.Len() == 0 || axis >= len(out.Shape) {
		return nil
	}
	var contributed op.Tile
	if slices.ContainsFunc(n.Outputs, w.leaves) {
		if out.Shape[axis] < w.chain.Tiles {
			return nil
		}
		contributed = nthTile(out.Shape, axis, w.k, w.chain.Tiles)
		wanted.add(contributed)
	}
	if wanted.count == 0 { // it runs for its side effect
		return nil
	}
	for k, t := range wanted.tiles[:wanted.count] {
		p := &w.pieces[k]
		if !p.Find(n, t) {
			return nil
		}
		p.contributed = op.Tile{}
		if contains(t, contributed) {
			p.contributed, contributed = contributed, op.Tile{}
		}
	}
	return w.pieces[:wanted.count]
}

// canHoist reports whether a node in the middle of a chain may instead be computed whole, once, before the first
// tile. Small side branches, such as a mask or a list of positions, then do not break the chain.
func (t *Tiler) canHoist(i int) bool {
	n := t.graph.Nodes[i]
	return n.Role != graph.Optimize && n.Outputs[0].Known() && op.Subgraphs(n) == nil && outputBytes(n) <= t.peak/maxHoistedDivisor
}

func outputBytes(n *graph.Node) (bytes int64) {
	for _, v := range n.Outputs {
		bytes += int64(v.Bytes())
	}
	return bytes
}
