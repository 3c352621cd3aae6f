package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/forest"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	// maxLanes is how many paths through trees, or lanes, are followed at once. They are independent, so the processor
	// overlaps their loads. A lane's number fits a byte, which spares the bounds checks.
	maxLanes = 256
	// With fewer rows than this, the lanes are the trees of one row, and not the rows of one tree.
	minLaneRows = 16
	// maxBlockKeys keeps the keys of a block of rows in the cache.
	maxBlockKeys  = 1 << 17
	cyclesPerTree = 48
)

func init() {
	register(func(b *binder) {
		b.rowMajor(0, 1, 2, 3)
		if b.Node.Inputs[0].Type == tensor.Float64 {
			bindTrees(b, forest.Key64)
		} else {
			bindTrees(b, forest.Key32)
		}
	}, "Trees")
}

// A treeKernel evaluates one part of a forest. See package forest for the table. A row's votes are always
// combined in the order of the trees, so its result does not depend on the batch or the threads.
type treeKernel[F float32 | float64, B forest.Bits] struct {
	trees, targets, features int
	// depth is that of a balanced tree of the average size. Few paths are shorter.
	depth int
	// extreme is 0 to add votes up, 1 to keep the maximum, and -1 to keep the minimum.
	extreme F
	key     func(F) B
}

func bindTrees[F float32 | float64, B forest.Bits](b *binder, key func(F) B) {
	n := b.Node
	k := &treeKernel[F, B]{
		trees: n.Attrs.Int("trees", 0), targets: n.Attrs.Int("targets", 0), features: n.Inputs[0].Shape[1],
		extreme: map[string]F{"MAX": 1, "MIN": -1}[n.Attrs.Text("aggregate", "")], key: key,
	}
	rows, columns, words := n.Inputs[0].Shape[0], n.Inputs[1].Shape[0], n.Inputs[0].Type.Size()/4
	leavesPerTree := float64(n.Inputs[2].Shape[0]) / float64(2*k.trees)
	k.depth = int(math.Round(math.Log2(leavesPerTree)))
	width := b.width(rows * k.trees * cyclesPerTree)
	if rows >= minLaneRows {
		block := evenPartSize(rows, max(min(maxLanes, maxBlockKeys/columns, ceilDiv(rows, width)), minLaneRows), 1)
		width = min(width, ceilDiv(rows, block))
		keys := b.reserve(words*columns*block, width)
		b.add(ceilDiv(rows, block), width, func(c *target.Call, i, slot int) {
			k.block(c, tensor.As[B](keys.bytes(c, slot)), i*block, min(block, rows-i*block))
		})
		return
	}
	keys, leaves := b.reserve(words*columns, rows), b.reserve(words*k.trees, rows)
	group := evenPartSize(k.trees, min(maxLanes, ceilDiv(k.trees*rows, width)), 1)
	groups := ceilDiv(k.trees, group)
	b.add(rows, 1, func(c *target.Call, row, _ int) { k.makeKeys(c, tensor.As[B](keys.bytes(c, row)), row, 1) })
	b.add(rows*groups, width, func(c *target.Call, i, _ int) {
		var p paths[B]
		table, row, first := tensor.As[forest.Record[B]](c.In[2]), i/groups, i%groups*group
		at, rowKeys := p.at[:min(group, k.trees-first)], tensor.As[B](keys.bytes(c, row))
		for j := range at {
			at[j] = table[first+j].Next
		}
		for range k.depth {
			stepTrees(table, rowKeys, at)
		}
		p.finish(table, rowKeys, 1, 0, len(at))
		copy(tensor.As[B](leaves.bytes(c, row))[first:], at)
	})
	b.add(rows, 1, func(c *target.Call, row, _ int) {
		k.combineRow(k.startVotes(c, row, 1), tensor.As[forest.Record[B]](c.In[2]), tensor.As[B](leaves.bytes(c, row))[:k.trees])
	})
}

// combineRow combines the leaves that one row has reached, one in each tree.
func (k *treeKernel[F, B]) combineRow(votes []F, table []forest.Record[B], leaves []B) {
	values := tensor.As[F](tensor.Raw(leaves))
	for i := 0; i < len(values); i++ {
		switch key := table[i].Key; {
		case key == 0:
			k.combineList(votes, table, leaves[i])
		case k.extreme != 0:
			k.combine(&votes[key-1], values[i])
		default: // keep the sum in a register for as long as the trees have the same target
			total := votes[key-1] + values[i]
			for ; i+1 < len(values) && table[i+1].Key == key; i++ {
				total += values[i+1]
			}
			votes[key-1] = total
		}
	}
}

// makeKeys converts count rows of features to columns of count keys each.
func (k *treeKernel[F, B]) makeKeys(c *target.Call, keys []B, first, count int) {
	x := tensor.As[F](c.In[0])[first*k.features:]
	clear(keys[:count])
	for i, description := range tensor.As[int](c.In[1])[1:] {
		column, missing := keys[(i+1)*count:][:count], -B(description&1)
		for row := range column {
			column[row] = missing
			if value := x[row*k.features+description>>1]; !math.IsNaN(float64(value)) {
				column[row] = k.key(value)
			}
		}
	}
}

// startVotes returns the result for some rows, set to the votes of the earlier parts, or to -0 for no vote.
func (k *treeKernel[F, B]) startVotes(c *target.Call, first, count int) []F {
	votes := tensor.As[F](c.Out[0])[first*k.targets:][:count*k.targets]
	if len(c.In) > 3 && c.In[3] != nil {
		copy(votes, tensor.As[F](c.In[3])[first*k.targets:])
		return votes
	}
	for i := range votes {
		votes[i] = F(math.Copysign(0, -1))
	}
	return votes
}

func isUnvoted(x float64) bool { return math.Float64bits(x) == 1<<63 }

// block evaluates every tree on count rows.
func (k *treeKernel[F, B]) block(c *target.Call, keys []B, first, count int) {
	var p paths[B]
	table, votes, at := tensor.As[forest.Record[B]](c.In[2]), k.startVotes(c, first, count), p.at[:count]
	values := tensor.As[F](tensor.Raw(at))
	k.makeKeys(c, keys, first, count)
	for _, header := range table[:k.trees] {
		for row := range at {
			at[row] = header.Next
		}
		for range k.depth {
			stepRows(table, keys, at)
		}
		p.finish(table, keys, uint64(count), maxLanes-1, count)
		if header.Key == 0 {
			for row, list := range at {
				k.combineList(votes[row*k.targets:], table, list)
			}
			continue
		}
		for row, value := range values {
			k.combine(&votes[row*k.targets+int(header.Key-1)], value)
		}
	}
}

func (k *treeKernel[F, B]) combine(total *F, vote F) {
	if k.extreme == 0 {
		*total += vote
	} else if k.extreme*vote > k.extreme**total || math.Float64bits(float64(*total)) == 1<<63 {
		*total = vote
	}
}

func (k *treeKernel[F, B]) combineList(totals []F, table []forest.Record[B], list B) {
	values := tensor.As[F](tensor.Raw(table))
	for more := list != 0; more; list++ {
		k.combine(&totals[table[list].Column], values[3*int(list)])
		more = table[list].Next != 0
	}
}

// stepTrees takes one step in each of several trees, for one row. Here and below, no branch depends on the data,
// since the processor could not predict it. The loops are not inlined, so that their variables stay in registers.
//
//go:noinline
func stepTrees[B forest.Bits](table []forest.Record[B], keys, at []B) {
	for i, index := range at {
		r := table[index]
		at[i] = r.Next + B(oneIf(keys[r.Column] > r.Key))
	}
}

// stepRows takes one step in a tree for each of several rows.
//
//go:noinline
func stepRows[B forest.Bits](table []forest.Record[B], keys, at []B) {
	for row, index := range at {
		r := table[index]
		at[row] = r.Next + B(oneIf(keys[int(r.Column)*len(at)+row] > r.Key))
	}
}

// paths are the lanes that are being followed.
type paths[B forest.Bits] struct {
	// at is the record of each lane, and after finish the Key of its leaf.
	at [maxLanes]B
	// open lists the lanes that have not reached a leaf, with the number in the low byte and the record above it.
	open [maxLanes]uint64
}

// finish moves count lanes down to their leaves. A lane's key is at Column*stride, plus its number under rowMask.
func (p *paths[B]) finish(table []forest.Record[B], keys []B, stride, rowMask uint64, count int) {
	left := 0
	for i, index := range p.at[:count] {
		r := &table[index]
		p.at[uint8(i)], p.open[uint8(left)] = r.Key, uint64(index)<<8|uint64(i)
		left += int(oneIf(r.Column != 0))
	}
	for left > 0 {
		left = p.stepOpen(table, keys, stride, rowMask, left)
	}
}

// stepOpen takes one step in each open lane, drops those that were at a leaf, and returns how many are left.
//
//go:noinline
func (p *paths[B]) stepOpen(table []forest.Record[B], keys []B, stride, rowMask uint64, count int) (left int) {
	for _, lane := range p.open[:count] {
		r := table[lane>>8]
		next := uint64(r.Next) + oneIf(keys[uint64(r.Column)*stride+lane&rowMask] > r.Key)
		p.at[uint8(lane)], p.open[uint8(left)] = r.Key, next<<8|uint64(uint8(lane))
		left += int(oneIf(r.Column != 0))
	}
	return left
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
