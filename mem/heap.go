package mem

import (
	"fmt"
	"math/bits"

	"github.com/ebb/ebb/internal/sys/pages"
)

// A span is a run of a region that is either one block or free. Free spans never
// touch, so a page is unused exactly when it lies inside one of them.
type span struct {
	region      *region
	start, size int64
	free        bool
	left, right *span // neighbours by address
	prev, next  *span // neighbours in a size class, while free
}

// wholePages returns the byte range of the pages that lie inside s.
func (s *span) wholePages() (lo, hi int64) {
	return pages.Round(s.start), (s.start + s.size) &^ (pages.Size - 1)
}

// ownPages returns the pages inside s that the bytes [from, to) touch.
func (s *span) ownPages(from, to int64) (lo, hi int64) {
	lo, hi = s.wholePages()
	lo = max(lo, from&^(pages.Size-1))
	return lo, max(lo, min(hi, pages.Round(to)))
}

const (
	classBits = 3 // each power of two is split into 1<<classBits size classes
	classes   = 64 << classBits
)

// classOf grows with size, so every span of a later class is larger.
func classOf(size int64) int {
	top := bits.Len64(uint64(size)) - 1
	return top<<classBits | int(size>>(top-classBits))&(1<<classBits-1)
}

// A heap finds the best fit among the free spans of its regions.
type heap struct {
	regions  []*region
	lists    [classes]*span
	occupied [classes / 64]uint64
	spare    *span // recycled nodes, linked by next
}

func (h *heap) bestFit(n int64) *span {
	for c := h.nextClass(classOf(n)); c < classes; c = h.nextClass(c + 1) {
		var best *span
		for s := h.lists[c]; s != nil; s = s.next {
			if s.size == n {
				return s
			}
			if s.size > n && (best == nil || s.size < best.size) {
				best = s
			}
		}
		if best != nil {
			return best
		}
	}
	return nil
}

// nextClass returns the first class from c on that has a span.
func (h *heap) nextClass(c int) int {
	for ; c < classes; c = (c | 63) + 1 {
		if word := h.occupied[c/64] >> (c % 64); word != 0 {
			return c + bits.TrailingZeros64(word)
		}
	}
	return classes
}

// grow maps a region for n bytes, of the preferred size if the system allows.
func (h *heap) grow(n, preferred int64, from Memory) (*span, error) {
	n = pages.Round(n)
	r, err := newRegion(max(n, preferred), from)
	if err != nil && preferred > n {
		r, err = newRegion(n, from)
	}
	if err != nil {
		return nil, fmt.Errorf("mem: %w to map %d bytes: %w", ErrRefused, n, err)
	}
	r.first = &span{region: r, size: int64(len(r.data))}
	h.regions = append(h.regions, r)
	h.link(r.first)
	return r.first, nil
}

// take turns the first n bytes of the free span s into a block.
func (h *heap) take(s *span, n int64) *span {
	h.unlink(s)
	if s.size > n {
		h.link(h.split(s, n))
	}
	return s
}

// split cuts the unlinked span s after n bytes and returns the rest.
func (h *heap) split(s *span, n int64) *span {
	rest := h.spare
	if rest == nil {
		rest = new(span)
	}
	h.spare = rest.next
	rest.region, rest.start, rest.size = s.region, s.start+n, s.size-n
	rest.left, rest.right = s, s.right
	if s.right != nil {
		s.right.left = rest
	}
	s.size, s.right = n, rest
	return rest
}

// give frees s and returns the bytes of the pages that fell idle.
func (h *heap) give(s *span) int64 {
	from, to := s.start, s.start+s.size
	if right := s.right; right != nil && right.free {
		h.unlink(right)
		h.absorbRight(s)
	}
	if left := s.left; left != nil && left.free {
		h.unlink(left)
		h.absorbRight(left)
		s = left
	}
	h.link(s)
	lo, hi := s.ownPages(from, to)
	return hi - lo
}

func (h *heap) absorbRight(s *span) {
	right := s.right
	s.size += right.size
	s.right = right.right
	if s.right != nil {
		s.right.left = s
	}
	right.region, right.next, h.spare = nil, h.spare, right
}

func (h *heap) link(s *span) {
	c := classOf(s.size)
	s.free, s.prev, s.next = true, nil, h.lists[c]
	if s.next != nil {
		s.next.prev = s
	}
	h.lists[c] = s
	h.occupied[c/64] |= 1 << (c % 64)
}

func (h *heap) unlink(s *span) {
	s.free = false
	if s.next != nil {
		s.next.prev = s.prev
	}
	if s.prev != nil {
		s.prev.next = s.next
		return
	}
	c := classOf(s.size)
	h.lists[c] = s.next
	if s.next == nil {
		h.occupied[c/64] &^= 1 << (c % 64)
	}
}
