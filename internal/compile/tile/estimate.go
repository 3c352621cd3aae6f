package tile

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

var tileCounts = []int{2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256}

func fraction(b op.Tile, v *graph.Value) float64 {
	if b.Whole() {
		return 1
	}
	return float64(length(b)) / float64(v.Shape[b.Axis])
}

// endsLongChains reports whether chains of more than maxChainNodes may end at a node. They are too costly to look
// for everywhere. One is better than several short ones only if it avoids assembling large values on the way, so
// it must end at an output of the graph, or where far less is held than anywhere just before.
func (t *Tiler) endsLongChains(last int) bool {
	if last < maxChainNodes {
		return false
	}
	after := t.held[last+1]
	return last == len(t.usage)-1 || after+after/4 < slices.Min(t.held[last+1-maxChainNodes/2:last+1])
}

// chainsEndingAt returns the useful chains that end at a node. Their peaks and costs are estimated from
// the middle tile. The result is valid until the next call.
func (t *Tiler) chainsEndingAt(last int) []Chain {
	if t.endingAt[last] != nil {
		return t.endingAt[last]
	}
	maxNodes := maxChainNodes
	if t.endsLongChains(last) {
		maxNodes = last + 1
	}
	t.found = t.found[:0]
	for axis, size := range t.graph.Nodes[last].Outputs[0].Shape {
		for _, tiles := range tileCounts {
			if size > 1 {
				t.estimate(Chain{last: last, Axis: axis, Tiles: min(tiles, size)}, maxNodes)
			}
			if size > 1 && t.slicesWeights {
				t.estimate(Chain{last: last, Axis: axis, Tiles: min(tiles, size), slicesWeights: true}, maxNodes)
			}
			if tiles >= size {
				break
			}
		}
	}
	chains := t.dropDominated(t.found)
	if t.cached+len(chains) <= maxCachedChains {
		t.endingAt[last] = append([]Chain{}, chains...)
		t.cached += len(chains)
	}
	return chains
}

// dropDominated keeps, of each length, only the chains that no other beats on both memory and time.
func (t *Tiler) dropDominated(chains []Chain) []Chain {
	slices.SortFunc(chains, func(a, b Chain) int {
		if a.Nodes != b.Nodes {
			return a.Nodes - b.Nodes
		}
		return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.peak, b.peak), a.Axis-b.Axis)
	})
	nodes, untiledPeak, lowestPeak := 0, int64(0), int64(0)
	return slices.DeleteFunc(chains, func(c Chain) bool {
		for ; nodes < c.Nodes; nodes++ {
			untiledPeak = max(untiledPeak, t.usage[c.last-nodes].Live)
			lowestPeak = untiledPeak
		}
		dominated := c.peak >= lowestPeak-lowestPeak/32
		if !dominated {
			lowestPeak = c.peak
		}
		return dominated
	})
}

// An estimator adds up the memory and the time of a chain as it grows backwards.
type estimator struct {
	*traversal
	live       []int64 // bytes of tiles, by distance from the last node
	maxLive    int64
	wholeBytes int64 // of the values that are assembled from tiles or hoisted
	cost       float64
}

// estimate adds to t.found a copy of c, with its peak and cost, for each number of nodes that the chain can have.
func (t *Tiler) estimate(c Chain, maxNodes int) {
	e := estimator{traversal: &t.traversal, live: t.live[:0]}
	e.start(c, c.Tiles/2)
	c.added = c.Tiles // the copies of the last result
	for i, hoistedInARow := c.last, 0; i >= 0 && c.last-i < maxNodes; i-- {
		e.live = append(e.live, 0)
		pieces := e.visit(i)
		if pieces == nil {
			hoistedInARow++
			if i == c.last || hoistedInARow > maxHoistedInARow || !t.canHoist(i) {
				break
			}
			e.hoist(i)
			continue
		}
		hoistedInARow, c.added = 0, c.added+len(pieces)*(2*pieces[0].slices-1)*c.Tiles
		if c.added > maxAddedNodes {
			break
		}
		for k := range pieces {
			e.addPiece(i, &pieces[k])
		}
		c.Nodes, c.cost, c.peak = len(e.live), e.cost, t.held[i]+e.wholeBytes+e.maxLive
		t.found = append(t.found, c)
	}
	t.live = e.live
}

// hoist counts a node that runs whole before the first tile.
func (e *estimator) hoist(i int) {
	if u := e.usage[i]; !u.View {
		e.wholeBytes += outputBytes(e.graph.Nodes[i])
		e.maxLive = max(e.maxLive, u.Streamed)
	}
}

// hold counts bytes that are in use from node first to node last.
func (e *estimator) hold(bytes float64, first, last int) {
	for d := e.chain.last - last; d <= e.chain.last-first; d++ {
		e.live[d] += int64(bytes)
		e.maxLive = max(e.maxLive, e.live[d])
	}
}

func (e *estimator) addPiece(i int, p *piece) {
	n, u, tiles := e.graph.Nodes[i], e.usage[i], float64(e.chain.Tiles)
	part, bytes, until := fraction(p.Out, n.Outputs[0]), float64(outputBytes(n)), i
	for _, v := range n.Outputs {
		until = max(until, e.uses[v.ID].until)
		if !p.contributed.Whole() && e.leaves(v) {
			e.wholeBytes += int64(v.Bytes())
			e.cost += tiles * Cost(0, 2*float64(v.Bytes())/tiles, 0)
		}
	}
	moved, movedWhole, streamed := part*bytes, bytes, float64(u.Streamed)
	for j, v := range n.Inputs {
		if isVariable(v) {
			moved, movedWhole = moved+fraction(p.In[j], v)*float64(v.Bytes()), movedWhole+float64(v.Bytes())
		} else if v != nil && v.Const == nil {
			loaded := min(float64(v.Bytes()), float64(u.Streamed)) // a packing may be smaller than its source
			streamed = max(streamed-(1-fraction(p.In[j], v))*loaded, 0)
			e.cost += tiles * scatteredCost(v, p.In[j])
		}
	}
	if !u.View {
		e.hold(part*bytes, i, until)
		e.cost += max(tiles*Cost(part*float64(u.Flops), moved, streamed)-Cost(float64(u.Flops), movedWhole, float64(u.Streamed)), 0)
	} else if base := n.Inputs[0]; isVariable(base) {
		e.uses[base.ID].until = max(e.uses[base.ID].until, until)
	}
	if groups := float64(p.slices); groups > 1 {
		streamed = (streamed + part*bytes) / groups
		e.cost += tiles * groups * 2 * Cost(0, part*bytes/groups, 0)
		var group op.Region
		if group.Find(n, op.Tile{Axis: p.sliceAxis, To: 1}) {
			e.cost += tiles * groups * scatteredCost(n.Inputs[1], group.In[1])
		}
	}
	e.hold(streamed, i, i)
}

// scatteredCost is the extra cost of reading a slice of a weight that is not contiguous in the file.
func scatteredCost(w *graph.Value, b op.Tile) float64 {
	const readCost = 1e5
	if b.Whole() {
		return 0
	}
	return readCost * float64(w.Shape[:b.Axis].Len())
}
