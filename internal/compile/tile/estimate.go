package tile

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A piece is the work of one node for one tile of a chain.
type piece struct {
	op.Region
	index int
	// contributed is the part of its result that it copies into the whole value, if nodes after the chain read
	// that value. It excludes the halo.
	contributed op.Tile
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

// pieces yields, from a chain's last node backwards, what each must compute for tile k.
// It ends at a node that would have to be computed whole.
func (t *Tiler) pieces(last, axis, k, tiles int) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		wanted := map[*graph.Value]op.Tile{}
		for i := last; i >= max(last-maxChainNodes+1, 0); i-- {
			n, p := t.graph.Nodes[i], piece{index: i}
			out := n.Outputs[0]
			tile, read := wanted[out]
			if !read { // a branch that leaves the chain is split along the same axis as the last node
				tile = op.Tile{Axis: axis, To: 1}
			}
			if !out.Known() || out.Shape.Len() == 0 || tile.Whole() || tile.Axis >= len(out.Shape) {
				return
			}
			if t.lastReader[out.ID] > last {
				if out.Shape[tile.Axis] < tiles {
					return
				}
				p.contributed = nthTile(out.Shape, tile.Axis, k, tiles)
				if read {
					tile = union(tile, p.contributed)
				} else {
					tile = p.contributed
				}
			}
			var ok bool
			p.Region, ok = op.RegionOf(n, tile)
			if !ok || !yield(p) {
				return
			}
			for j, v := range n.Inputs {
				if earlier, read := wanted[v]; read {
					wanted[v] = union(earlier, p.In[j])
				} else {
					wanted[v] = p.In[j]
				}
			}
		}
	}
}

func fraction(b op.Tile, v *graph.Value) float64 {
	if b.Whole() {
		return 1
	}
	return float64(b.To-b.From) / float64(v.Shape[b.Axis])
}

// chainsEndingAt returns the useful chains that end at a node. Their peaks and costs are estimated from
// the middle tile.
func (t *Tiler) chainsEndingAt(last int) []Chain {
	if t.endingAt[last] != nil {
		return t.endingAt[last]
	}
	var chains []Chain
	for axis, size := range t.graph.Nodes[last].Outputs[0].Shape {
		for _, tiles := range []int{2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256} {
			if size > 1 {
				chains = t.estimate(chains, Chain{last: last, Axis: axis, Tiles: min(tiles, size)})
			}
			if tiles >= size {
				break
			}
		}
	}
	// Of each length, keep only those that no other beats on both memory and time.
	slices.SortFunc(chains, func(a, b Chain) int {
		return cmp.Or(cmp.Compare(a.Nodes, b.Nodes), cmp.Compare(a.cost, b.cost), cmp.Compare(a.peak, b.peak), cmp.Compare(a.Axis, b.Axis))
	})
	length, lowestPeak := 0, int64(0)
	t.endingAt[last] = append([]Chain{}, slices.DeleteFunc(chains, func(c Chain) bool {
		if c.Nodes != length {
			length, lowestPeak = c.Nodes, slices.MaxFunc(t.usage[last+1-c.Nodes:last+1], byLive).Live
		}
		dominated := c.peak >= lowestPeak-lowestPeak/32
		if !dominated {
			lowestPeak = c.peak
		}
		return dominated
	})...)
	return t.endingAt[last]
}

func byLive(a, b Usage) int { return cmp.Compare(a.Live, b.Live) }

// estimate appends a copy of c, with its peak and cost, for each number of nodes that the chain can have.
func (t *Tiler) estimate(chains []Chain, c Chain) []Chain {
	var (
		wholeBytes int64                // of the values that are assembled from tiles
		live       [maxChainNodes]int64 // bytes of tiles, by distance from the last node
		until      = map[*graph.Value]int{}
		tiles      = float64(c.Tiles)
	)
	for p := range t.pieces(c.last, c.Axis, c.Tiles/2, c.Tiles) {
		n, u := t.graph.Nodes[p.index], t.usage[p.index]
		out, distance := n.Outputs[0], c.last-p.index
		end, read := until[out]
		if !read {
			end = distance
		}
		part := fraction(p.Out, out)
		moved, movedWhole, streamed := part*float64(out.Bytes()), float64(out.Bytes()), float64(u.Streamed)
		for j, v := range n.Inputs {
			if isVariable(v) {
				moved, movedWhole = moved+fraction(p.In[j], v)*float64(v.Bytes()), movedWhole+float64(v.Bytes())
			} else if v != nil && v.Const == nil {
				streamed = max(streamed-(1-fraction(p.In[j], v))*float64(v.Bytes()), 0)
				c.cost += tiles * scatteredCost(v, p.In[j])
			}
			if _, read := until[v]; !read {
				until[v] = distance
			}
		}
		if u.View {
			until[n.Inputs[0]] = min(until[n.Inputs[0]], end)
		} else {
			for d := end; d <= distance; d++ {
				live[d] += int64(part * float64(out.Bytes()))
			}
			c.cost += max(tiles*Cost(part*float64(u.Flops), moved, streamed)-Cost(float64(u.Flops), movedWhole, float64(u.Streamed)), 0)
		}
		live[distance] += int64(streamed)
		if !p.contributed.Whole() {
			wholeBytes, c.cost = wholeBytes+int64(out.Bytes()), c.cost+tiles*Cost(0, 2*float64(out.Bytes())/tiles, 0)
		}
		c.Nodes, c.peak = distance+1, 0
		if (c.Nodes+1)*c.Tiles > maxAddedNodes/2 {
			break
		}
		for _, bytes := range live[:c.Nodes] {
			c.peak = max(c.peak, t.held[p.index]+wholeBytes+bytes)
		}
		chains = append(chains, c)
	}
	return chains
}

// scatteredCost is the extra cost of reading a slice of a weight that is not contiguous in the file.
func scatteredCost(w *graph.Value, b op.Tile) float64 {
	const readCost = 1e5
	if b.Whole() {
		return 0
	}
	return readCost * float64(w.Shape[:b.Axis].Len())
}
