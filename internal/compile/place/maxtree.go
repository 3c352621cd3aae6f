package place

import (
	"math"
	"math/bits"
	"slices"
)

// unset is less than any value that a maxTree is asked for.
const unset = math.MinInt64

// A maxTree is a list of numbers that finds the next large one in logarithmic time. It is a binary tree in an
// array: the list is the second half, and entry i of the first half is the larger of entries 2i and 2i+1.
type maxTree []int64

// newMaxTree returns a list of at least n numbers, all unset.
func newMaxTree(n int) maxTree { return slices.Repeat(maxTree{unset}, 2<<bits.Len(uint(n))) }

func (t maxTree) set(index int, value int64) {
	i := len(t)/2 + index
	t[i] = value
	for i /= 2; i > 0; i /= 2 {
		t[i] = max(t[2*i], t[2*i+1])
	}
}

// next returns the first index, starting at from, whose number is at least threshold, or -1. from may be up to n.
func (t maxTree) next(from int, threshold int64) int {
	i := len(t)/2 + from
	for t[i] < threshold {
		// Move to the largest subtree that starts where this one ends.
		i++
		i >>= bits.TrailingZeros(uint(i))
		if i == 1 {
			return -1
		}
	}
	for i < len(t)/2 {
		i *= 2
		if t[i] < threshold {
			i++
		}
	}
	return i - len(t)/2
}
