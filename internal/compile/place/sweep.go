package place

import "cmp"

// The methods in this file take n log n time however many buffers are in use together.

// sweepForwards places buffers in the order that they come into use, as an allocator would. Each goes directly
// above the oldest live buffer that has a large enough gap above it, or else on top of them all.
func sweepForwards(buffers []Buffer) {
	starts := sortedBy(buffers, func(a, b *Buffer) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last)) })

	// The live buffers form a circular list in order of offset. Its entries are numbered by age, and entry 0
	// is an empty one at offset 0.
	type entry struct {
		below, above int
		offset, end  int64
	}
	list, entryOf := make([]entry, 1, len(buffers)+1), make([]int, len(buffers))
	gaps := newMaxTree(len(buffers) + 1) // the free bytes above each entry, unless it is the top one
	link := func(below, above int) {
		list[below].above, list[above].below = above, below
		if above == 0 {
			gaps.set(below, unset)
		} else {
			gaps.set(below, list[above].offset-list[below].end)
		}
	}
	for i, starting := range events(buffers, starts) {
		if !starting {
			e := entryOf[i]
			gaps.set(e, unset)
			link(list[e].below, list[e].above)
			continue
		}
		b, e := &buffers[i], len(list)
		below := gaps.next(0, b.Size)
		if below < 0 {
			below = list[0].below
		}
		b.Offset, entryOf[i] = list[below].end, e
		list = append(list, entry{offset: b.Offset, end: sum(b.Offset, b.Size)})
		link(e, list[below].above)
		link(below, e)
	}
}

// sweepBackwards is sweepForwards with time reversed.
func sweepBackwards(buffers []Buffer) {
	reverse := func() {
		for i, b := range buffers {
			buffers[i].First, buffers[i].Last = -b.Last, -b.First
		}
	}
	reverse()
	sweepForwards(buffers)
	reverse()
}

// splitBySize places the large buffers and the small ones in separate parts of the arena. A sweep of them all
// wastes the most when small, long-lived buffers break up the gaps that large ones need.
func splitBySize(buffers []Buffer) {
	order := sortedBy(buffers, largestFirst)
	sorted := make([]Buffer, len(buffers))
	for at, i := range order {
		sorted[at] = buffers[i]
	}
	// Take about as many large buffers as Greedy can compare in pairs.
	large := len(sorted)
	for {
		large /= 2
		if _, pairs := congestion(sorted[:large]); pairs <= maxPairs(large) {
			break
		}
	}
	base, small := Greedy(sorted[:large]), sorted[large:]
	bestOf(small, LowerBound(small), sweepForwards, sweepBackwards)
	for at, i := range order {
		buffers[i].Offset = sorted[at].Offset
		if at >= large {
			buffers[i].Offset = sum(base, sorted[at].Offset)
		}
	}
}
