package place

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// Outcome is how a search ended.
type Outcome int

// The outcomes.
const (
	Found Outcome = iota
	Impossible
	GaveUp
)

// Search looks for offsets within a capacity, and sets them if it finds some. It is exact, but gives up
// after about work units of effort, or when ctx ends.
//
// It follows the method of MiniMalloc (Moffitt, ASPLOS 2023). Buffers are placed from the bottom up, each
// on top of those below it, so that every packing is visited only once. A branch is pruned as soon as the
// unplaced buffers of some section cannot fit, and groups of buffers whose lifetimes do not overlap are
// solved separately. The search tries three heuristics for which buffer to place first, and doubles its
// limit on work after each round of the three.
func Search(ctx context.Context, buffers []Buffer, capacity, work int64) Outcome {
	if LowerBound(buffers) > capacity {
		return Impossible
	}
	s := newSearch(buffers, capacity)
	for limit := int64(1 << 16); work > 0 && ctx.Err() == nil; limit = min(2*limit, 1<<29) {
		for _, s.preference = range preferences {
			s.work = min(limit, work)
			work -= s.work
			outcome := s.solveGroups(s.all)
			for i := 0; outcome == Found && i < len(buffers); i++ {
				buffers[i].Offset = s.items[i].floor
			}
			if outcome != GaveUp {
				return outcome
			}
		}
	}
	return GaveUp
}

// Tighten improves a placement by a binary search on its size, with at most work units of effort in all.
func Tighten(ctx context.Context, buffers []Buffer, work int64) {
	const tries = 8
	low := LowerBound(buffers)
	for try, goal := 0, low; try < tries && low < Size(buffers); try, goal = try+1, low+(Size(buffers)-low)/2 {
		if Search(ctx, buffers, goal, work/tries) != Found {
			low = goal + 1
		}
	}
}

// An item is a buffer during the search. Time is divided into sections, each a maximal set of buffers that
// are in use together.
type item struct {
	first, end int // its sections
	size       int64
	floor      int64 // the lowest offset that it can still have, and finally its offset
	steps      float64
	pressure   int64 // the most unplaced bytes in any of its sections
	rank       int
}

type search struct {
	capacity, work int64
	items          []item
	all            []*item
	unplaced       []int64 // bytes by section
	lowest         []int64 // scratch for mayFit, by section
	preference     func(a, b *item) int
	raised         []floorChange
}

type floorChange struct {
	item *item
	from int64
}

func longer(a, b *item) int { return cmp.Compare(b.steps, a.steps) }
func larger(a, b *item) int { return cmp.Compare(b.steps*float64(b.size), a.steps*float64(a.size)) }
func busier(a, b *item) int { return cmp.Compare(b.pressure, a.pressure) }

var preferences = []func(a, b *item) int{
	func(a, b *item) int { return cmp.Or(longer(a, b), larger(a, b), busier(a, b)) },
	func(a, b *item) int { return cmp.Or(busier(a, b), larger(a, b), longer(a, b)) },
	func(a, b *item) int { return cmp.Or(busier(a, b), longer(a, b), larger(a, b)) },
}

func newSearch(buffers []Buffer, capacity int64) *search {
	s := &search{capacity: capacity, items: make([]item, len(buffers))}
	section, someEnded := 0, false
	for i, starting := range events(buffers, byStart(buffers)) {
		if !starting {
			s.items[i].end, someEnded = section+1, true
			continue
		}
		if someEnded {
			section, someEnded = section+1, false
		}
		b := buffers[i]
		s.items[i] = item{first: section, size: b.Size, steps: float64(b.Last) - float64(b.First) + 1}
		s.all = append(s.all, &s.items[i])
	}
	for _, it := range s.all {
		it.end = cmp.Or(it.end, section+1) // it is still in use when the last one starts
	}
	s.unplaced, s.lowest = make([]int64, section+1), make([]int64, section+1)
	for _, it := range s.all {
		s.count(it, it.size)
	}
	return s
}

func (s *search) count(it *item, bytes int64) {
	for m := it.first; m < it.end; m++ {
		s.unplaced[m] += bytes
	}
}

// groups splits items, which are in the order of their first sections, where no lifetime joins them.
func groups(items []*item) (parts [][]*item) {
	start, end := 0, 0
	for i, it := range items {
		if i > start && it.first >= end {
			parts, start = append(parts, items[start:i]), i
		}
		end = max(end, it.end)
	}
	if len(items) > 0 {
		parts = append(parts, items[start:])
	}
	return parts
}

// solveGroups places each group of items on its own. On failure it leaves all as it was.
func (s *search) solveGroups(items []*item) Outcome {
	saved := make([]item, len(items))
	for i, it := range items {
		saved[i] = *it
	}
	for _, group := range groups(items) {
		for _, it := range group {
			it.pressure = slices.Max(s.unplaced[it.first:it.end])
		}
		for rank, it := range slices.SortedStableFunc(slices.Values(group), s.preference) {
			it.rank = rank
		}
		s.work -= 32 * int64(len(group))
		if outcome := s.solve(group, 0, 0); outcome != Found {
			for i, it := range items {
				*it = saved[i]
			}
			return outcome
		}
	}
	return Found
}

// solve places one group. The item placed before it has the given offset and rank.
func (s *search) solve(items []*item, offset int64, rank int) Outcome {
	// Nothing need start above the top of an item that would fit below it.
	ceiling := int64(math.MaxInt64)
	for _, it := range items {
		ceiling = min(ceiling, it.floor+it.size)
	}
	var choices []*item
	for _, it := range items {
		if it.floor < ceiling && (it.floor > offset || it.floor == offset && it.rank >= rank) {
			choices = append(choices, it)
		}
	}
	slices.SortFunc(choices, func(a, b *item) int { return cmp.Or(cmp.Compare(a.floor, b.floor), cmp.Compare(a.rank, b.rank)) })
	rest := make([]*item, 0, len(items)-1)
	for _, it := range choices {
		rest = rest[:0]
		for _, other := range items {
			if other != it {
				rest = append(rest, other)
			}
		}
		if outcome, raisedAny := s.try(it, rest); outcome != Impossible || !raisedAny {
			return outcome // an item that raises no other is never better off later
		}
	}
	return Impossible
}

// try puts an item on its floor, solves the rest, and reports whether it raised any of their floors.
func (s *search) try(it *item, rest []*item) (outcome Outcome, raisedAny bool) {
	if s.work <= 0 {
		return GaveUp, true
	}
	mark, top := len(s.raised), it.floor+it.size
	for _, other := range rest {
		if other.first < it.end && it.first < other.end && other.floor < top {
			s.raised, other.floor = append(s.raised, floorChange{other, other.floor}), top
		}
	}
	s.count(it, -it.size)
	switch {
	case top > s.capacity || !s.mayFit(rest, it.floor):
		outcome = Impossible
	case len(groups(rest)) == 1:
		outcome = s.solve(rest, it.floor, it.rank)
	default:
		outcome = s.solveGroups(rest)
	}
	s.count(it, it.size)
	for _, r := range s.raised[mark:] {
		if outcome != Found {
			r.item.floor = r.from
		}
	}
	raisedAny, s.raised = len(s.raised) > mark, s.raised[:mark]
	return outcome, raisedAny
}

// mayFit reports whether the unplaced items of each section fit between the capacity and the lowest offset
// that any of them can have, which is at least offset.
func (s *search) mayFit(items []*item, offset int64) bool {
	if len(items) == 0 {
		return true
	}
	end := items[0].first
	for _, it := range items {
		for ; end < it.end; end++ {
			s.lowest[end] = math.MaxInt64
		}
		lowest := s.lowest[it.first:it.end]
		for m := range lowest {
			lowest[m] = min(lowest[m], it.floor)
		}
		s.work -= int64(8 + len(lowest))
	}
	for m := items[0].first; m < end; m++ {
		if s.lowest[m] != math.MaxInt64 && max(s.lowest[m], offset)+s.unplaced[m] > s.capacity {
			return false
		}
	}
	return true
}
