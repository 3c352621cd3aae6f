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

// A piece is what one node does for one band.
type piece struct {
	op.Region
	index int
	// own is the part of its result that it contributes to a whole value, if later nodes read that.
	own op.Tile
}

// share returns band k of some along an axis. The edges are round where that keeps them even.
func share(shape tensor.Shape, axis, k, bands int) op.Tile {
	size := shape[axis]
	unit := min(1<<max(bits.Len(uint(size/bands))-3, 0), 64)
	edge := func(k int) int {
		if k == bands {
			return size
		}
		return (size*k/bands + unit/2) / unit * unit
	}
	return op.Tile{Axis: axis, From: edge(k), To: edge(k + 1)}
}

// hull returns a band that covers both, which is the whole tensor if they lie along different axes.
func hull(a, b op.Tile) op.Tile {
	if a.Whole() || b.Whole() || a.Axis != b.Axis {
		return op.Tile{}
	}
	return op.Tile{Axis: a.Axis, From: min(a.From, b.From), To: max(a.To, b.To)}
}

// pieces yields, from a chain's last node backwards, what each must compute for band k.
// It ends at a node that would have to be computed whole.
func (t *Tiler) pieces(last, axis, k, bands int) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		wanted := map[*graph.Value]op.Tile{}
		for i := last; i >= max(last-longestChain+1, 0); i-- {
			n, p := t.graph.Nodes[i], piece{index: i}
			out := n.Outputs[0]
			band, read := wanted[out]
			if !read { // a branch that leaves the chain is cut as its last node is
				band = op.Tile{Axis: axis, To: 1}
			}
			if !out.Known() || out.Shape.Len() == 0 || band.Whole() || band.Axis >= len(out.Shape) {
				return
			}
			if t.reader[out.ID] > last {
				if out.Shape[band.Axis] < bands {
					return
				}
				if p.own = share(out.Shape, band.Axis, k, bands); read {
					band = hull(band, p.own)
				} else {
					band = p.own
				}
			}
			var ok bool
			if p.Region, ok = op.RegionOf(n, band); !ok || !yield(p) {
				return
			}
			for j, v := range n.Inputs {
				if earlier, read := wanted[v]; read {
					wanted[v] = hull(earlier, p.In[j])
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

// chainsEndingAt estimates each chain that ends at a node, from its middle band.
func (t *Tiler) chainsEndingAt(last int) []Chain {
	if t.endingAt[last] != nil {
		return t.endingAt[last]
	}
	var chains []Chain
	for axis, size := range t.graph.Nodes[last].Outputs[0].Shape {
		for _, bands := range []int{2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256} {
			if size > 1 {
				chains = t.estimate(chains, Chain{last: last, Axis: axis, Bands: min(bands, size)})
			}
			if bands >= size {
				break
			}
		}
	}
	// Of each length, keep only those that no other beats on both memory and time.
	slices.SortFunc(chains, func(a, b Chain) int {
		return cmp.Or(cmp.Compare(a.Nodes, b.Nodes), cmp.Compare(a.cost, b.cost), cmp.Compare(a.peak, b.peak), cmp.Compare(a.Axis, b.Axis))
	})
	length, bar := 0, int64(0)
	t.endingAt[last] = append([]Chain{}, slices.DeleteFunc(chains, func(c Chain) bool {
		if c.Nodes != length {
			length, bar = c.Nodes, slices.MaxFunc(t.usage[last+1-c.Nodes:last+1], byLive).Live
		}
		beaten := c.peak >= bar-bar/32
		if !beaten {
			bar = c.peak
		}
		return beaten
	})...)
	return t.endingAt[last]
}

func byLive(a, b Usage) int { return cmp.Compare(a.Live, b.Live) }

// estimate appends c for each length that it can have.
func (t *Tiler) estimate(chains []Chain, c Chain) []Chain {
	var (
		made  int64               // whole values
		live  [longestChain]int64 // bands, by distance from the last node
		until = map[*graph.Value]int{}
		bands = float64(c.Bands)
	)
	for p := range t.pieces(c.last, c.Axis, c.Bands/2, c.Bands) {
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
				c.cost += bands * scatteredCost(v, p.In[j])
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
			c.cost += max(bands*Cost(part*float64(u.Flops), moved, streamed)-Cost(float64(u.Flops), movedWhole, float64(u.Streamed)), 0)
		}
		if live[distance] += int64(streamed); !p.own.Whole() {
			made, c.cost = made+int64(out.Bytes()), c.cost+bands*Cost(0, 2*float64(out.Bytes())/bands, 0)
		}
		if c.Nodes, c.peak = distance+1, 0; (c.Nodes+1)*c.Bands > mostAdded/2 {
			break
		}
		for _, bytes := range live[:c.Nodes] {
			c.peak = max(c.peak, t.held[p.index]+made+bytes)
		}
		chains = append(chains, c)
	}
	return chains
}

// scatteredCost is what it adds that a band of a weight lies in many parts of the file.
func scatteredCost(w *graph.Value, b op.Tile) float64 {
	const readCost = 1e5
	if b.Whole() {
		return 0
	}
	return readCost * float64(w.Shape[:b.Axis].Len())
}
