package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/forest"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	// maxLanes is how many paths through trees are followed at once. They are independent, so the processor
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
	// extreme is 0 to add votes up, 1 to keep the maximum, and -1 to keep the minimum.
	extreme F
	key     func(F) B
}

// A lane is a path that has not yet reached its leaf. Its number is in the low byte, and its record above that.
type lane = uint64

func bindTrees[F float32 | float64, B forest.Bits](b *binder, key func(F) B) {
	n := b.Node
	k := &treeKernel[F, B]{
		trees: n.Attrs.Int("trees", 0), targets: n.Attrs.Int("targets", 0), features: n.Inputs[0].Shape[1],
		extreme: map[string]F{"MAX": 1, "MIN": -1}[n.Attrs.Text("aggregate", "")], key: key,
	}
	rows, columns, words := n.Inputs[0].Shape[0], n.Inputs[1].Shape[0], n.Inputs[0].Type.Size()/4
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
		var lanes [maxLanes]lane
		var found [maxLanes]B
		table, row, first := tensor.As[forest.Record[B]](c.In[2]), i/groups, i%groups*group
		count := min(group, k.trees-first)
		for j, header := range table[first:][:count] {
			lanes[j] = lane(header.Next)<<8 | lane(j)
		}
		descend(table, tensor.As[B](keys.bytes(c, row)), 1, 0, &lanes, count, &found)
		copy(tensor.As[B](leaves.bytes(c, row))[first:], found[:count])
	})
	b.add(rows, 1, func(c *target.Call, row, _ int) {
		table, votes, found := tensor.As[forest.Record[B]](c.In[2]), k.startVotes(c, row, 1), tensor.As[B](leaves.bytes(c, row))
		values := tensor.As[F](tensor.Raw(found))
		for i, header := range table[:k.trees] {
			if header.Key != 0 {
				k.combine(&votes[header.Key-1], values[i])
			} else {
				k.combineList(votes, table, found[i])
			}
		}
	})
}

// makeKeys converts count rows of features to columns of count keys each.
func (k *treeKernel[F, B]) makeKeys(c *target.Call, keys []B, first, count int) {
	x := tensor.As[F](c.In[0])[first*k.features:]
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
	var lanes [maxLanes]lane
	var found [maxLanes]B
	table, votes, values := tensor.As[forest.Record[B]](c.In[2]), k.startVotes(c, first, count), tensor.As[F](tensor.Raw(found[:count]))
	k.makeKeys(c, keys, first, count)
	for _, header := range table[:k.trees] {
		for row := range lanes[:count] {
			lanes[row] = lane(header.Next)<<8 | lane(row)
		}
		descend(table, keys, uint64(count), maxLanes-1, &lanes, count, &found)
		if header.Key == 0 {
			for row, list := range found[:count] {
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

// descend moves count lanes down to their leaves, and stores each leaf's Key in found. A lane's key is at
// Column*stride, plus its number under rowMask.
func descend[B forest.Bits](table []forest.Record[B], keys []B, stride, rowMask uint64, lanes *[maxLanes]lane, count int, found *[maxLanes]B) {
	for count > 0 {
		count = stepLanes(table, keys, stride, rowMask, lanes, count, found)
	}
}

// stepLanes takes one step in each lane, drops the lanes that were at a leaf, and returns how many are left.
// No branch depends on the data, since the processor could not predict it.
//
//go:noinline
func stepLanes[B forest.Bits](table []forest.Record[B], keys []B, stride, rowMask uint64, lanes *[maxLanes]lane, count int, found *[maxLanes]B) (left int) {
	for _, l := range lanes[:count] {
		r := table[l>>8]
		found[uint8(l)] = r.Key
		next := uint64(r.Next) + oneIf(keys[uint64(r.Column)*stride+l&rowMask] > r.Key)
		lanes[uint8(left)] = next<<8 | uint64(uint8(l))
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
