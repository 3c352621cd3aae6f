// Package place gives offsets to buffers whose lifetimes are known, so that they fit a small arena.
package place

import (
	"cmp"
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

// byStart returns the buffers' indices in the order that they come into use.
func byStart(buffers []Buffer) []int {
	order := tensor.Axes(len(buffers))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(buffers[a].First, buffers[b].First) })
	return order
}

// sweep calls visit for each buffer, with the earlier ones that are still in use when it starts.
func sweep(buffers []Buffer, visit func(i int, live []int)) {
	var live []int
	for _, i := range byStart(buffers) {
		live = slices.DeleteFunc(live, func(other int) bool { return buffers[other].Last < buffers[i].First })
		visit(i, live)
		live = append(live, i)
	}
}

// LowerBound returns the most bytes that are in use at once. No placement needs less.
func LowerBound(buffers []Buffer) (peak int64) {
	sweep(buffers, func(i int, live []int) {
		total := buffers[i].Size
		for _, other := range live {
			total = sum(total, buffers[other].Size)
		}
		peak = max(peak, total)
	})
	return peak
}

// Greedy sets offsets at which no two buffers in use together overlap, and returns the
// size of the whole. It takes the largest first, each into the lowest gap that fits, and
// tries other orders if that wastes more than 1%.
func Greedy(buffers []Buffer) int64 {
	area := func(b Buffer) float64 { return float64(b.Size) * (float64(b.Last) - float64(b.First) + 1) }
	placeInOrder(buffers, func(a, b Buffer) int { return cmp.Compare(b.Size, a.Size) })
	enough := LowerBound(buffers)
	enough += enough / 100
	for _, first := range []func(a, b Buffer) int{
		func(a, b Buffer) int { return cmp.Compare(area(b), area(a)) },
		func(a, b Buffer) int { return cmp.Or(cmp.Compare(b.Last, a.Last), cmp.Compare(a.First, b.First)) },
		func(a, b Buffer) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) },
	} {
		if Size(buffers) <= enough {
			break
		}
		other := slices.Clone(buffers)
		placeInOrder(other, first)
		if Size(other) < Size(buffers) {
			copy(buffers, other)
		}
	}
	return Size(buffers)
}

// placeInOrder sorts the buffers by first, and puts each in turn into the lowest gap that fits.
func placeInOrder(buffers []Buffer, first func(a, b Buffer) int) {
	order := tensor.Axes(len(buffers))
	slices.SortStableFunc(order, func(a, b int) int { return first(buffers[a], buffers[b]) })
	rank := make([]int, len(buffers))
	for at, i := range order {
		rank[i] = at
	}
	before := make([][]int, len(buffers)) // those placed earlier that it must avoid
	sweep(buffers, func(i int, live []int) {
		for _, other := range live {
			if rank[other] < rank[i] {
				before[i] = append(before[i], other)
			} else {
				before[other] = append(before[other], i)
			}
		}
	})
	for _, i := range order {
		b := &buffers[i]
		b.Offset = 0
		slices.SortFunc(before[i], func(x, y int) int { return cmp.Compare(buffers[x].Offset, buffers[y].Offset) })
		for _, other := range before[i] {
			if buffers[other].Offset-b.Offset >= b.Size {
				break
			}
			b.Offset = max(b.Offset, sum(buffers[other].Offset, buffers[other].Size))
		}
	}
}

// sum adds sizes, and stops far above any budget rather than overflow.
func sum(a, b int64) int64 { return min(a+b, 1<<61) }
