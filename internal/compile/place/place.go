// Package place gives offsets to buffers whose lifetimes are known, so that they fit a small arena.
package place

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Buffer is memory that is in use from one step to another, both included.
type Buffer struct {
	First, Last  int
	Size, Offset int64
}

// Size returns the size of the arena that placed buffers need.
func Size(buffers []Buffer) (size int64) {
	for _, b := range buffers {
		size = max(size, sum(b.Offset, b.Size))
	}
	return size
}

// sortedBy returns the buffers' indices in the order that compare gives. Equal buffers keep their order.
func sortedBy(buffers []Buffer, compare func(a, b *Buffer) int) []int {
	order := tensor.Axes(len(buffers))
	slices.SortFunc(order, func(a, b int) int {
		if c := compare(&buffers[a], &buffers[b]); c != 0 {
			return c
		}
		return a - b
	})
	return order
}

// byStart returns the buffers' indices in the order that they come into use.
func byStart(buffers []Buffer) []int {
	return sortedBy(buffers, func(a, b *Buffer) int { return cmp.Compare(a.First, b.First) })
}

func largestFirst(a, b *Buffer) int { return cmp.Compare(b.Size, a.Size) }

// events goes through time, and yields each buffer's index twice: with true when it comes into use, and with
// false once it no longer is. It stops after the last start. starts lists the buffers in order of First.
func events(buffers []Buffer, starts []int) iter.Seq2[int, bool] {
	return func(yield func(int, bool) bool) {
		ends := sortedBy(buffers, func(a, b *Buffer) int { return cmp.Compare(a.Last, b.Last) })
		for _, i := range starts {
			for ; buffers[ends[0]].Last < buffers[i].First; ends = ends[1:] {
				if !yield(ends[0], false) {
					return
				}
			}
			if !yield(i, true) {
				return
			}
		}
	}
}

// LowerBound returns the most bytes that are in use at once. No placement needs less.
func LowerBound(buffers []Buffer) int64 {
	peak, _ := congestion(buffers)
	return peak
}

// congestion returns the most bytes that are in use at once, and how many pairs of buffers are in use together.
func congestion(buffers []Buffer) (peak, pairs int64) {
	var bytes, count int64
	for i, starts := range events(buffers, byStart(buffers)) {
		if starts {
			bytes, pairs, count = sum(bytes, buffers[i].Size), pairs+count, count+1
		} else {
			bytes, count = bytes-buffers[i].Size, count-1
		}
		peak = max(peak, bytes)
	}
	return peak, pairs
}

// maxPairs is how many pairs of buffers that are in use together may be compared. Its fixed part is ample for
// the training step of a large transformer.
func maxPairs(buffers int) int64 { return 1<<20 + 16*int64(buffers) }

// Greedy sets offsets at which no two buffers in use together overlap, and returns the size of the whole. It
// tries several methods until one wastes at most 1%, and keeps the best. Its time is about n log n in the
// number of buffers, and its memory is linear.
func Greedy(buffers []Buffer) int64 {
	peak, pairs := congestion(buffers)
	if pairs > maxPairs(len(buffers)) {
		return bestOf(buffers, peak, sweepForwards, sweepBackwards, splitBySize)
	}
	area := func(b *Buffer) float64 { return float64(b.Size) * (float64(b.Last) - float64(b.First) + 1) }
	return bestOf(buffers, peak,
		firstFit(largestFirst),
		firstFit(func(a, b *Buffer) int { return cmp.Compare(area(b), area(a)) }),
		firstFit(func(a, b *Buffer) int { return cmp.Or(cmp.Compare(b.Last, a.Last), cmp.Compare(a.First, b.First)) }),
		firstFit(func(a, b *Buffer) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) }),
	)
}

// A method sets the offset of every buffer.
type method func(buffers []Buffer)

// bestOf tries methods until one comes within 1% of the lower bound. It keeps the smallest placement, and returns its size.
func bestOf(buffers []Buffer, lowerBound int64, methods ...method) int64 {
	methods[0](buffers)
	var other []Buffer
	for _, place := range methods[1:] {
		if Size(buffers) <= lowerBound+lowerBound/100 {
			break
		}
		other = append(other[:0], buffers...)
		place(other)
		if Size(other) < Size(buffers) {
			copy(buffers, other)
		}
	}
	return Size(buffers)
}

// firstFit returns the method that sorts the buffers by compare, and puts each in turn into the lowest gap that
// fits. Its time grows with the number of pairs of buffers that are in use together.
func firstFit(compare func(a, b *Buffer) int) method {
	type span struct{ offset, size int64 }
	return func(buffers []Buffer) {
		starts, position := byStart(buffers), make([]int, len(buffers))
		for at, i := range starts {
			position[i] = at
		}
		lasts := newMaxTree(len(buffers)) // the last step of each placed buffer, by its position in starts
		var taken []span
		for _, i := range sortedBy(buffers, compare) {
			b := &buffers[i]
			taken = taken[:0]
			for at := lasts.next(0, int64(b.First)); at >= 0 && buffers[starts[at]].First <= b.Last; at = lasts.next(at+1, int64(b.First)) {
				taken = append(taken, span{buffers[starts[at]].Offset, buffers[starts[at]].Size})
			}
			slices.SortFunc(taken, func(x, y span) int { return cmp.Compare(x.offset, y.offset) })
			b.Offset = 0
			for _, other := range taken {
				if other.offset-b.Offset >= b.Size {
					break
				}
				b.Offset = max(b.Offset, sum(other.offset, other.size))
			}
			lasts.set(position[i], int64(b.Last))
		}
	}
}

// sum adds sizes, and stops far above any budget rather than overflow.
func sum(a, b int64) int64 { return min(a+b, 1<<61) }
