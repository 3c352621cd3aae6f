package collective

import (
	"fmt"
	"hash/fnv"
	"math/bits"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

// A bucket holds about an eighth of the dense gradients, within these limits. Smaller buckets would spend their time
// on latency, and larger ones would hold more memory and leave more to send after the backward pass.
const (
	minBucketBytes, maxBucketBytes = 64 << 10, 4 << 20
	bucketDivisor                  = 8
)

// Parameter is one tensor to train.
type Parameter struct {
	Value, Gradient *graph.Value
	// Update adds the node that updates count elements from first on. If rows is not nil, the gradient has
	// only those rows of that range.
	Update func(gradient, rows, scale *graph.Value, first, count int)

	index int
}

// A bucket is the gradients that are sent together. A sparse gradient has one to itself.
type bucket struct {
	index      int
	parameters []Parameter
	sparse     bool
}

// sparseGradient returns the rows and the indices that a gradient is made of, or nil if it is dense.
func sparseGradient(gradient *graph.Value) (rows, indices *graph.Value) {
	if n := gradient.Producer; n != nil && n.Op == "ScatterRows" {
		return n.Inputs[0], n.Inputs[1]
	}
	return nil, nil
}

// backwardOrder sorts parameters as their gradients become ready.
func backwardOrder(g *graph.Graph, parameters []Parameter) {
	position := make(map[*graph.Node]int, len(g.Nodes))
	for i, n := range g.Nodes {
		position[n] = i
	}
	slices.SortStableFunc(parameters, func(a, b Parameter) int { return position[a.Gradient.Producer] - position[b.Gradient.Producer] })
}

// fillBuckets divides the parameters, in their order. The budget has no say in this, since it may differ between ranks.
func (t Terms) fillBuckets(parameters []Parameter) (buckets []*bucket) {
	isSparse := func(p Parameter) bool {
		rows, _ := sparseGradient(p.Gradient)
		return rows != nil && !t.Plain && t.Trainer.group.ShardsByRows(p.Value.Shape)
	}
	total := 0
	for _, p := range parameters {
		if !isSparse(p) {
			total += p.Value.Bytes()
		}
	}
	limit, room := min(max(total/bucketDivisor, minBucketBytes), maxBucketBytes), 0
	for _, p := range parameters {
		if p.Value.Bytes() == 0 {
			continue
		}
		sparse := isSparse(p)
		if sparse || p.Value.Bytes() > room {
			buckets, room = append(buckets, &bucket{index: len(buckets), sparse: sparse}), limit
		}
		last := buckets[len(buckets)-1]
		last.parameters, room = append(last.parameters, p), room-p.Value.Bytes()
		if sparse {
			room = 0
		}
	}
	return buckets
}

func digest(buckets []*bucket) uint64 {
	h := fnv.New64a()
	for _, b := range buckets {
		fmt.Fprint(h, b.sparse)
		for _, p := range b.parameters {
			fmt.Fprint(h, " ", p.index)
		}
	}
	return h.Sum64()
}

// sparseRows returns the most rows that this rank sends of one gradient, and the room that it makes for those
// of another rank. Rounding up spares most ranks with unequal batches a second plan.
func (t Terms) sparseRows(buckets []*bucket) (rows, room int) {
	for _, b := range buckets {
		if b.sparse {
			_, indices := sparseGradient(b.parameters[0].Gradient)
			rows = max(rows, indices.Shape.Len())
		}
	}
	return rows, 1 << bits.Len(uint(max(rows, t.SparseRows, 1)-1))
}
