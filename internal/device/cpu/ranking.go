package cpu

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Up to maxInserted candidates are put in order by insertion, which is cheaper than partitioning them.
const maxInserted = 12

// A candidate is an element that may be among the best. Candidates are ordered by key, the smallest
// first, and then by index. No two are equal, so the result does not depend on how they are sorted.
type candidate struct {
	key   uint64
	index int
}

// candidateElements is the size of a candidate in the 4-byte elements that scratch is counted in.
const candidateElements = 4

// precedes returns 1 if c comes before other, and otherwise 0. It has no branch, since one would be
// mispredicted half of the time.
func (c candidate) precedes(other candidate) int {
	_, borrow := bits.Sub64(uint64(c.index), uint64(other.index), 0)
	_, borrow = bits.Sub64(c.key, other.key, borrow)
	return int(borrow)
}

func (c candidate) before(other candidate) bool { return c.precedes(other) != 0 }

// sortKey maps numbers to integers with the same order. The two zeros are equal, and NaN is the largest.
func sortKey[T tensor.Number](x T) uint64 {
	const signBit = 1 << 63
	switch one := T(1); {
	case one/2 == 0 && -one > 0: // unsigned
		return uint64(x)
	case one/2 == 0:
		return uint64(int64(x)) ^ signBit
	case math.IsNaN(float64(x)):
		return math.MaxUint64
	case x == 0:
		return signBit
	}
	b := math.Float64bits(float64(x))
	return b ^ (uint64(int64(b)>>63) | signBit)
}

// partition moves the median of three candidates to its place in the order, with all that precede it
// in front of it, and returns that place.
func partition(all []candidate) int {
	last := len(all) - 1
	low, middle, high := last/4, last/2, last-last/4
	if all[middle].before(all[low]) {
		low, middle = middle, low
	}
	if all[high].before(all[middle]) {
		middle = high
		if all[high].before(all[low]) {
			middle = low
		}
	}
	all[middle], all[last] = all[last], all[middle]
	pivot, place := all[last], 0
	for i, c := range all[:last] {
		all[i], all[place] = all[place], c
		place += c.precedes(pivot)
	}
	all[place], all[last] = all[last], all[place]
	return place
}

// sortRange puts into all[first:end] the candidates that a full sort would, and leaves those that precede
// them in front and the others behind, in any order. It takes time in proportion to len(all), plus that
// of sorting the range.
func sortRange(all []candidate, first, end int) {
	quicksort(all, first, end, 3*bits.Len(uint(len(all))))
}

func quicksort(all []candidate, first, end, depth int) {
	for ; first < len(all) && end > 0; depth-- {
		if len(all) <= maxInserted {
			for i, c := range all {
				insertSorted(all[:i+1], c)
			}
			return
		}
		if depth == 0 { // the pivots have been poor, and the library's sort is never quadratic
			slices.SortFunc(all, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.key, b.key), a.index-b.index) })
			return
		}
		place := partition(all)
		quicksort(all[:place], first, end, depth-1)
		all, first, end = all[place+1:], first-place-1, end-place-1
	}
}

// insertSorted puts c into a sorted list, whose last candidate it drops.
func insertSorted(sorted []candidate, c candidate) {
	at := len(sorted) - 1
	for ; at > 0 && c.before(sorted[at-1]); at-- {
		sorted[at] = sorted[at-1]
	}
	sorted[at] = c
}

// skipAtMost returns the first i in [from, n) for which in[start+i*step] is above the bound or NaN, or else n.
func skipAtMost[T tensor.Number](in []T, start, step, from, n int, bound T) int {
	for ; step == 1 && from+8 <= n; from += 8 {
		x := (*[8]T)(in[start+from:])
		allWithin := x[0] <= bound && x[1] <= bound && x[2] <= bound && x[3] <= bound && x[4] <= bound && x[5] <= bound && x[6] <= bound && x[7] <= bound // false for NaN
		if !allWithin {
			break
		}
	}
	for from < n && in[start+from*step] <= bound {
		from++
	}
	return from
}

// skipAtLeast is like skipAtMost, but looks for an element below the bound.
func skipAtLeast[T tensor.Number](in []T, start, step, from, n int, bound T) int {
	for ; step == 1 && from+8 <= n; from += 8 {
		x := (*[8]T)(in[start+from:])
		allWithin := x[0] >= bound && x[1] >= bound && x[2] >= bound && x[3] >= bound && x[4] >= bound && x[5] >= bound && x[6] >= bound && x[7] >= bound // false for NaN
		if !allWithin {
			break
		}
	}
	for from < n && in[start+from*step] >= bound {
		from++
	}
	return from
}

// A ranking orders the elements of a line, the best first. NaN is the largest.
type ranking struct{ largest, lastWins bool }

// bufferLength returns how many candidates best needs to find k of n elements.
func bufferLength(n, k int) int {
	if k <= maxInserted {
		return k
	}
	return min(2*k+16, n)
}

// best stores the best k of n elements, in order, at the front of a buffer of bufferLength candidates.
// Once the buffer has been filled, its k-th best is a bound that rules out most elements with one comparison.
func (typed[T]) best(buffer []candidate, src strided, n, k int, order ranking) {
	if k == 0 {
		return
	}
	in, start, step, flip := tensor.As[T](src.data), 0, src.step, uint64(0)
	if order.lastWins { // read backwards, so that a tie always goes to the element that was read first
		start, step = (n-1)*step, -step
	}
	if order.largest {
		flip = math.MaxUint64
	}
	held := min(len(buffer), n)
	for i := range held {
		buffer[i] = candidate{sortKey(in[start+i*step]) ^ flip, i}
	}
	if k <= maxInserted {
		sortRange(buffer[:held], 0, k)
	}
	for i := held; i < n; i++ {
		if k > maxInserted && held == len(buffer) {
			sortRange(buffer, k-1, k)
			held = k
		}
		if bound := in[start+buffer[k-1].index*step]; order.largest {
			i = skipAtMost(in, start, step, i, n, bound)
		} else {
			i = skipAtLeast(in, start, step, i, n, bound)
		}
		if i == n {
			break
		}
		switch c := (candidate{sortKey(in[start+i*step]) ^ flip, i}); {
		case c.key >= buffer[k-1].key: // only a NaN let it through
		case k <= maxInserted:
			insertSorted(buffer[:k], c)
		default:
			buffer[held] = c
			held++
		}
	}
	if k > maxInserted {
		sortRange(buffer[:held], 0, k)
	}
	for i := 0; order.lastWins && i < k; i++ {
		buffer[i].index = n - 1 - buffer[i].index
	}
}

// bestIndex returns the index of the best of n elements. It is quicker than best on short lines.
func (typed[T]) bestIndex(src strided, n int, order ranking) int {
	in, start, step := tensor.As[T](src.data), 0, src.step
	if order.lastWins {
		start, step = (n-1)*step, -step
	}
	found := 0
	for i := 1; i < n; i++ {
		bound := in[start+found*step]
		if order.largest {
			if math.IsNaN(float64(bound)) {
				break
			}
			i = skipAtMost(in, start, step, i, n, bound)
		} else {
			i = skipAtLeast(in, start, step, i, n, bound)
		}
		if i < n && (order.largest || !math.IsNaN(float64(in[start+i*step]))) {
			found = i
		}
	}
	if order.lastWins {
		return n - 1 - found
	}
	return found
}

func (p scratchArea) candidates(c *target.Call, slot int) []candidate {
	return tensor.As[candidate](p.bytes(c, slot))
}
