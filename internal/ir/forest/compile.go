package forest

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/weight"
)

// A compiler turns one tree at a time into records, whose indices count from the tree's root.
type compiler struct {
	*reader
	forest *Forest
	// column returns the index of the column with a description, as in Forest.Columns.
	column func(description int) int

	index  int // of the tree that is compiled, or -1
	double bool
	tree   tree
	// records has the steps and the leaves, and from firstVote on the lists of votes.
	records   []Record[uint64]
	firstVote int
	target    uint64 // the Key of the tree's header

	votes   []Record[uint64]
	pending []placement
	bounds  []uint64
}

// A placement says that a record stands for a node.
type placement struct{ record, node int32 }

func (f *Forest) newCompiler(lists map[string]*weight.Weight) *compiler {
	return &compiler{
		reader: &reader{weights: lists, intLists: map[string]*list[int64]{}, floatLists: map[string]*list[float64]{}},
		forest: f, index: -1, column: func(description int) int { return f.columnOf[description] },
	}
}

func (c *compiler) compile(index int, double bool) {
	if c.index == index && c.double == double {
		return
	}
	c.index, c.double = index, double
	c.tree = tree{nodes: c.tree.nodes[:0], votes: c.tree.votes[:0], members: c.tree.members[:0], indexOf: map[int64]int32{}}
	c.dropPages()
	c.forest.source.read(c.reader, index, &c.tree)
	if c.err == nil && c.tree.hasCycle() {
		c.failf("tree %d has a cycle", c.tree.id)
	}
	if c.err != nil {
		return
	}
	c.target = c.tree.soleTarget()
	c.records, c.votes, c.pending = append(c.records[:0], Record[uint64]{}), c.votes[:0], append(c.pending[:0], placement{})
	recordOf := slices.Repeat([]int32{-1}, len(c.tree.nodes))
	for i := 0; i < len(c.pending); i++ { //nolint:intrange // split appends to the list
		p := c.pending[i]
		switch n := &c.tree.nodes[p.node]; {
		case recordOf[p.node] >= 0: // a node with several parents shares all that lies below it
			c.records[p.record] = c.records[recordOf[p.node]]
		case n.mode == modeLeaf:
			c.records[p.record] = c.leaf(n)
			c.records[p.record].Next = uint64(p.record)
		default:
			c.split(int(p.record), n)
		}
		recordOf[p.node] = p.record
	}
	c.firstVote = len(c.records)
	c.records = append(c.records, c.votes...)
}

// placed returns a record as it is in a table where the tree's root has the index root.
func (c *compiler) placed(i, root int) Record[uint64] {
	r := c.records[i]
	if i >= c.firstVote {
		return r
	}
	r.Next += uint64(root)
	if r.Column == 0 && c.target == 0 && r.Key != 0 {
		r.Key += uint64(root + c.firstVote - 1)
	}
	return r
}

// hasCycle removes nodes that no remaining node leads to, and reports whether any are left.
func (t *tree) hasCycle() bool {
	parents, removed := make([]int32, len(t.nodes)), make([]int32, 0, len(t.nodes))
	for _, n := range t.nodes {
		if n.mode != modeLeaf {
			parents[n.yes]++
			parents[n.no]++
		}
	}
	for i, count := range parents {
		if count == 0 {
			removed = append(removed, int32(i))
		}
	}
	for i := 0; i < len(removed); i++ {
		n := t.nodes[removed[i]]
		if n.mode == modeLeaf {
			continue
		}
		for _, child := range [2]int32{n.yes, n.no} {
			parents[child]--
			if parents[child] == 0 {
				removed = append(removed, child)
			}
		}
	}
	return len(removed) < len(t.nodes)
}

// soleTarget returns one more than the target for which each leaf has its only vote, or 0 if there is none.
func (t *tree) soleTarget() uint64 {
	if len(t.votes) == 0 {
		return 0
	}
	target := t.votes[0].target
	for _, n := range t.nodes {
		if n.mode == modeLeaf && (n.end-n.first != 1 || t.votes[n.first].target != target) {
			return 0
		}
	}
	return uint64(target) + 1
}

func (c *compiler) key(x float64) uint64 {
	if c.double {
		return Key64(x)
	}
	return uint64(Key32(float32(x)))
}

// bits returns the bits of a vote. Zero loses its sign, because a sum of -0 means that there was no vote.
func (c *compiler) bits(x float64) uint64 {
	switch {
	case x == 0:
		return 0
	case c.double:
		return math.Float64bits(x)
	}
	return uint64(math.Float32bits(float32(x)))
}

func (c *compiler) leaf(n *node) Record[uint64] {
	if c.target != 0 {
		return Record[uint64]{Key: c.bits(c.tree.votes[n.first].value)}
	}
	first := len(c.votes)
	for _, v := range c.tree.votes[n.first:n.end] {
		if v.value != 0 || !c.forest.skipZeros {
			c.votes = append(c.votes, Record[uint64]{c.bits(v.value), uint64(v.target), 1})
		}
	}
	if len(c.votes) == first {
		return Record[uint64]{}
	}
	c.votes[len(c.votes)-1].Next = 0
	return Record[uint64]{Key: uint64(first + 1)}
}

// intervals describes a split as ascending bounds on the key, at each of which its answer changes.
// It also returns the answer up to the first bound.
func (c *compiler) intervals(n *node) (bounds []uint64, lowest bool) {
	bounds, key := c.bounds[:0], c.key(n.threshold)
	switch {
	case n.mode == modeMember:
		members := c.tree.members[n.first:n.end]
		slices.Sort(members)
		for _, x := range slices.Compact(members) {
			bounds = append(bounds, c.key(x)-1, c.key(x))
		}
		return bounds, false
	case math.IsNaN(n.threshold):
		return bounds, n.mode == modeNEQ
	case n.mode == modeLEQ || n.mode == modeGT:
		return append(bounds, key), n.mode == modeLEQ
	case n.mode == modeLT || n.mode == modeGTE:
		return append(bounds, key-1), n.mode == modeLT
	}
	return append(bounds, key-1, key), n.mode == modeNEQ
}

// split writes the steps of a binary search among a split's intervals.
func (c *compiler) split(record int, n *node) {
	bounds, lowest := c.intervals(n)
	description := 2 * int(n.feature)
	switch missing := n.missingYes || n.mode == modeNEQ; {
	case missing != lowest && len(bounds)%2 == 1:
		description++
	case missing != lowest: // neither end gives the answer for a missing value, so it gets an interval of its own
		bounds, lowest = slices.Insert(bounds, 0, 0), missing
	case len(bounds) == 0:
		bounds = append(bounds, math.MaxUint64)
	}
	c.bounds = bounds
	column := uint64(c.column(description))
	var search func(record, low, high int)
	search = func(record, low, high int) {
		if low == high {
			child := n.no
			if lowest == (low%2 == 0) {
				child = n.yes
			}
			c.pending = append(c.pending, placement{int32(record), child})
			return
		}
		middle, next := (low+high)/2, len(c.records)
		c.records = append(c.records, Record[uint64]{}, Record[uint64]{})
		c.records[record] = Record[uint64]{bounds[middle], column, uint64(next)}
		search(next, low, middle)
		search(next+1, middle+1, high)
	}
	search(record, 0, len(bounds))
}
