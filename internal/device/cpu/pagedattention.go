package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
)

func init() { register(bindPagedAttention, "PagedAttention") }

// A query's order of summation follows from its position alone. The positions are cut into spans, and span i belongs
// to partition i%partitions. Each partition has a running softmax over its spans in order, and the partitions are
// merged in order. So several threads can share one query's keys, and get the bits that one thread would.
const (
	spanPages  = 8
	spanTokens = spanPages * op.PageTokens
	partitions = 8
)

const (
	// blockQueries is about how many heads of queries pass over a span while it is in the cache.
	blockQueries = 8 * kernel.TileRows
	// With minQueriesToWiden or more, it pays to convert keys and values to float32 once, and not in each product.
	minQueriesToWiden = 3 * kernel.TileRows
	// scoreStride is no power of two, which would put all rows in few cache sets.
	scoreStride = spanTokens + 16
)

// pagedAttention is a bound PagedAttention node.
type pagedAttention struct {
	op.Paged
	isa         *kernel.ISA
	rows, layer int
	scale       float32
	group       int    // heads of queries for each head of keys
	strides     [3]int // between the rows of the queries, keys and values
	blockTokens int    // the most rows in a block
	stateLength int    // of a running softmax

	// Each thread has a slot of these.
	newEntry, queries, scores, widened, total, partial scratchArea
	// shared, if the partitions are divided among threads, has a slot for each of their tasks.
	shared scratchArea
}

func bindPagedAttention(b *binder) {
	p := op.PagedOf(b.Node)
	a := &pagedAttention{Paged: p, isa: b.isa, rows: b.Out[0].Shape[0], layer: b.Node.Attrs.Int("layer", 0), group: p.Heads / p.KeyHeads}
	a.scale = b.Node.Attrs.Float("scale", 1)
	for i := range a.strides {
		a.strides[i] = b.requireLayout(i, b.In[i].Layout.Contiguous(1), []int{0, 1}).Strides[0]
	}
	b.rowMajor(op.PagedPositions, op.PagedSequences, op.PagedAngles, op.PagedQueryGain, op.PagedKeyGain)
	heads := a.rows * p.KeyHeads
	sharesKeys := b.threads > 1 && heads < 4*b.threads
	a.blockTokens = min(max(blockQueries/a.group, 1), max(a.rows, 1))
	if sharesKeys {
		a.blockTokens = 1
	}
	a.stateLength = kernel.SoftmaxValues + roundUp(p.Size, kernel.LineElements)
	queries := a.blockTokens * a.group
	a.newEntry, a.queries = b.reserve(3*p.Size, b.threads), b.reserve(queries*p.Size, b.threads)
	a.scores, a.total = b.reserve(queries*scoreStride, b.threads), b.reserve(queries*a.stateLength, b.threads)
	if queries >= minQueriesToWiden {
		a.widened = b.reserve(max(p.Size, spanTokens)*kernel.LineElements, b.threads)
	}

	b.serial(a.checkPages)
	// Tasks are in the order of the heads, so that a thread reads the parts of the pages that it has just written.
	b.ranges(heads, b.width(heads*p.Size*cacheLine), func(c *target.Call, first, end, slot int) {
		for i := first; i < end; i++ {
			a.store(c, i/a.rows, i%a.rows, slot)
		}
	})
	if !sharesKeys {
		a.partial = b.reserve(queries*a.stateLength, b.threads)
		b.add(heads, b.threads, a.attendWhole)
		return
	}
	a.shared = b.reserve(queries*a.stateLength, heads*partitions)
	b.add(heads*partitions, b.threads, a.attendPartition)
	b.add(heads, 1, a.mergePartitions)
}

// A queryBlock is the queries for one head of keys, in rows that have consecutive positions of one sequence.
type queryBlock struct {
	*pagedAttention
	table            *op.PageTable
	head, row        int
	position, tokens int
}

// blockAt returns the block that task i starts. It has no tokens if its row is padding or belongs to an earlier block.
func (a *pagedAttention) blockAt(c *target.Call, i int) queryBlock {
	positions, sequences := a.rowsOf(c)
	b := queryBlock{pagedAttention: a, head: i / a.rows, row: i % a.rows}
	continues := func(row int) bool {
		return sequences[row] == sequences[row-1] && positions[row] == positions[row-1]+1 && row%a.blockTokens != 0
	}
	if sequences[b.row] < 0 || b.row > 0 && continues(b.row) {
		return b
	}
	b.table, b.position, b.tokens = &a.Cache.Sequences[sequences[b.row]][a.Group], int(positions[b.row]), 1
	for b.row+b.tokens < a.rows && continues(b.row+b.tokens) {
		b.tokens++
	}
	return b
}

// attendWhole computes a block by itself.
func (a *pagedAttention) attendWhole(c *target.Call, i, slot int) {
	b := a.blockAt(c, i)
	if b.tokens == 0 {
		return
	}
	b.loadQueries(c, slot)
	area := a.total // the first partition's states become the total
	b.merge(c, func(partition int) kernel.Matrix {
		states := a.states(c, area, slot)
		area = a.partial
		b.attend(c, states, partition, slot)
		return states
	})
}

// attendPartition computes one partition of a block, for mergePartitions.
func (a *pagedAttention) attendPartition(c *target.Call, i, slot int) {
	if b := a.blockAt(c, i/partitions); b.tokens > 0 && b.sees(i%partitions) {
		b.loadQueries(c, slot)
		b.attend(c, a.states(c, a.shared, i), i%partitions, slot)
	}
}

func (a *pagedAttention) mergePartitions(c *target.Call, i, _ int) {
	if b := a.blockAt(c, i); b.tokens > 0 {
		b.merge(c, func(partition int) kernel.Matrix { return a.states(c, a.shared, i*partitions+partition) })
	}
}

func (a *pagedAttention) states(c *target.Call, area scratchArea, slot int) kernel.Matrix {
	return kernel.Matrix{Data: area.floats(c, slot), Stride: a.stateLength}
}

// firstSeen returns the first position that a query sees.
func (a *pagedAttention) firstSeen(position int) int {
	if a.Window == 0 {
		return 0
	}
	return max(position-a.Window+1, 0)
}

// spans returns the first of a partition's spans that the block sees, and the end of all that it sees.
func (b *queryBlock) spans(partition int) (first, end int) {
	first = b.firstSeen(b.position) / spanTokens
	return first + (partition+partitions-first%partitions)%partitions, ceilDiv(b.position+b.tokens, spanTokens)
}

func (b *queryBlock) sees(partition int) bool {
	first, end := b.spans(partition)
	return first < end
}

// loadQueries copies the block's queries to scratch, ready to be multiplied by keys.
func (b *queryBlock) loadQueries(c *target.Call, slot int) {
	queries := kernel.Matrix{Data: b.queries.floats(c, slot), Stride: b.Size}
	for t := range b.tokens {
		b.normalizeAndRotate(c, queries.From(t*b.group, 0), op.PagedQueries, op.PagedQueryGain, b.row+t, b.head*b.group, b.group)
	}
	b.isa.Map(&kernel.Func{Op: kernel.Affine, Alpha: b.scale}, queries, queries, 1, b.tokens*b.group*b.Size)
}

// merge adds to the states of the first partition that the block sees those of the others, and writes its results.
func (b *queryBlock) merge(c *target.Call, stateOf func(partition int) kernel.Matrix) {
	var total kernel.Matrix
	for partition := range partitions {
		switch {
		case !b.sees(partition):
		case total.Data == nil:
			total = stateOf(partition)
		default:
			b.isa.MergeSoftmax(total, stateOf(partition), b.tokens*b.group)
		}
	}
	for t := range b.tokens {
		b.isa.FinishSoftmax(b.result(c, b.row+t, b.head), total.From(t*b.group, 0), b.group, b.Size)
	}
}

// result returns the part of a row of the output that belongs to a head of keys.
func (a *pagedAttention) result(c *target.Call, row, head int) kernel.Matrix {
	return kernel.Matrix{Data: floats(c.Out[0])[(row*a.Heads+head*a.group)*a.Size:][:a.group*a.Size], Stride: a.Size}
}

// attend sets the states of the block's queries to what they are after the spans of one partition.
func (b *queryBlock) attend(c *target.Call, states kernel.Matrix, partition, slot int) {
	kernel.ResetSoftmax(states, b.tokens*b.group)
	for span, end := b.spans(partition); span < end; span += partitions {
		pass := b.passOver(c, span, slot)
		pass.score(kernel.Matrix{Data: b.queries.floats(c, slot), Stride: b.Size})
		pass.weigh(states)
		pass.mix(states)
	}
}
