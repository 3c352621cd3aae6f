package mem

import (
	"math/bits"
	"unsafe"

	"github.com/ebb/ebb/internal/sys/pages"
)

var pageShift = bits.TrailingZeros64(uint64(pages.Size))

// A region is one mapping, with a record of which of its pages are resident.
type region struct {
	memory   Memory
	data     []byte
	resident []uint64 // a bit per page
	stale    []uint64 // a bit per page that was free at the last sweep, and has not been used since
	first    *span
}

// own is the process's memory.
type own struct{}

func (own) Reserve(size int64) ([]byte, error) { return pages.Reserve(size) }
func (own) Release(data []byte) error          { return pages.Release(data) }
func (own) Commit(data []byte) error           { return pages.Commit(data) }
func (own) Decommit(data []byte) error         { return pages.Decommit(data) }

func newRegion(size int64, from Memory) (*region, error) {
	if from == nil {
		from = own{}
	}
	data, err := from.Reserve(size)
	if err != nil {
		return nil, err
	}
	words := size>>pageShift/64 + 1
	return &region{memory: from, data: data, resident: make([]uint64, words), stale: make([]uint64, words)}, nil
}

// maskAt returns the bits of page's word from page up to end, and the page after them.
func maskAt(page, end int64) (mask uint64, next int64) {
	next = min(end, page|63+1)
	return ^uint64(0) >> (64 - (next - page)) << (page & 63), next
}

// count returns the resident bytes among the whole pages [lo, hi).
func (r *region) count(lo, hi int64) int64 {
	n := 0
	for page, end := lo>>pageShift, hi>>pageShift; page < end; {
		mask, next := maskAt(page, end)
		n += bits.OnesCount64(r.resident[page>>6] & mask)
		page = next
	}
	return int64(n) << pageShift
}

// use records that the whole pages [lo, hi) are in use, and returns the bytes among them that are
// not resident. It is on the path of every allocation, so it does both in one pass.
func (r *region) use(lo, hi int64) int64 {
	n := 0
	for page, end := lo>>pageShift, hi>>pageShift; page < end; {
		mask, next := maskAt(page, end)
		if missing := mask &^ r.resident[page>>6]; missing != 0 {
			n += bits.OnesCount64(missing)
		}
		r.stale[page>>6] &^= mask
		page = next
	}
	return int64(n) << pageShift
}

// sweep decommits the stale pages among the free pages [lo, hi), and returns their bytes.
// The other pages become stale, so the next sweep takes them unless they are used first.
func (r *region) sweep(lo, hi int64) (got int64) {
	first, end := lo>>pageShift, hi>>pageShift
	for page := first; page < end; {
		from := findPage(r.stale, page, end, true)
		page = findPage(r.stale, from, end, false)
		got += r.decommit(from<<pageShift, page<<pageShift, hi-lo)
	}
	for page := first; page < end; {
		mask, next := maskAt(page, end)
		r.stale[page>>6] |= mask
		page = next
	}
	return got
}

// findPage returns the first page in [page, end) whose bit has the given value, or else end.
func findPage(bitmap []uint64, page, end int64, set bool) int64 {
	for page < end {
		mask, next := maskAt(page, end)
		word := bitmap[page>>6]
		if !set {
			word = ^word
		}
		if word&mask != 0 {
			return page&^63 + int64(bits.TrailingZeros64(word&mask))
		}
		page = next
	}
	return end
}

func (r *region) mark(lo, hi int64, resident bool) {
	for page, end := lo>>pageShift, hi>>pageShift; page < end; {
		mask, next := maskAt(page, end)
		if resident {
			r.resident[page>>6] |= mask
		} else {
			r.resident[page>>6] &^= mask
		}
		page = next
	}
}

// hugeCover widens [lo, hi) to huge-page boundaries, which may lie outside the region.
func (r *region) hugeCover(lo, hi int64) (from, to int64) {
	skew := int64(uintptr(unsafe.Pointer(&r.data[0])) % pages.HugeSize)
	return (lo+skew)&^(pages.HugeSize-1) - skew, (hi+skew+pages.HugeSize-1)&^(pages.HugeSize-1) - skew
}

// commit makes [lo, hi) resident. Only huge pages that are wholly charged are
// allowed, since the kernel would fill the rest behind the budget's back.
func (r *region) commit(lo, hi int64) error {
	if err := r.memory.Commit(r.data[lo:hi]); err != nil {
		return err
	}
	r.mark(lo, hi, true)
	whole := func(at int64) bool {
		return at >= 0 && at+pages.HugeSize <= int64(len(r.data)) && r.count(at, at+pages.HugeSize) == pages.HugeSize
	}
	from, to := r.hugeCover(lo, hi)
	if !whole(from) {
		from += pages.HugeSize
	}
	if !whole(to - pages.HugeSize) {
		to -= pages.HugeSize
	}
	if from < to {
		r.setHuge(from, to, true)
	}
	return nil
}

func (r *region) setHuge(from, to int64, on bool) {
	if _, is := r.memory.(own); is {
		pages.SetHuge(r.data[from:to], on)
	}
}

// decommit returns up to want resident bytes from the top of [lo, hi), and says how many.
func (r *region) decommit(lo, hi, want int64) int64 {
	if hi <= lo {
		return 0
	}
	got := r.count(lo, hi)
	if got == 0 {
		return 0
	}
	if got > want {
		lo, got = r.topBytes(hi, want)
	}
	from, to := r.hugeCover(lo, hi)
	r.setHuge(max(from, 0), min(to, int64(len(r.data))), false)
	if r.memory.Decommit(r.data[lo:hi]) != nil {
		return 0 // locked memory stays resident, and so stays counted
	}
	r.mark(lo, hi, false)
	return got
}

// topBytes finds where the last want resident bytes before hi begin, a word of pages at a time.
func (r *region) topBytes(hi, want int64) (lo, got int64) {
	for lo = hi; got < want; {
		step := pages.Size
		if word := 64 * pages.Size; lo >= word && got+r.count(lo-word, lo) < want {
			step = word
		}
		got += r.count(lo-step, lo)
		lo -= step
	}
	return lo, got
}
