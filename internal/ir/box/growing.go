package box

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Position checks a position among count items, of which last is the largest that is valid, and returns it
// counted from the start. A negative one counts from the end.
func Position(at, count, last int) (int, error) {
	if at < -count || at > last || last < 0 {
		return 0, fmt.Errorf("position %d is out of range for a sequence of %d", at, count)
	}
	if at < 0 {
		at += count
	}
	return at, nil
}

// Capacity describes the unused space of a sequence that grows in place. Such a sequence has spare offsets
// before its first item and spare bytes after its last. It is read like any other.
type Capacity struct {
	offsets   int // how many offsets are spare
	end, size int // the bytes from end to size are spare
}

// ItemBytes returns the size of an item's encoding.
func ItemBytes(item Item) int { return putItem(nil, 0, item) }

// Holds reports whether there is space for that many more items, which take that many bytes.
func (c *Capacity) Holds(items, bytes int) bool {
	return c.size > 0 && items <= c.offsets && bytes <= c.size-c.end
}

// Grow copies s into dst, with space for that many more items and bytes and then half as much again, and
// returns the size of the copy. If dst is nil, it only computes the size.
func (c *Capacity) Grow(dst []byte, s Sequence, items, bytes int) int {
	count := s.Len()
	offsets := (count + items) * 3 / 2
	end := putItems(dst, offsets, count, s.At)
	size := end + bytes + ((end-intSize*(1+offsets)+bytes)/2)&^(intSize-1)
	if dst != nil {
		clear(dst[intSize*(1+count) : intSize*(1+offsets)])
		clear(dst[end:size])
		*c = Capacity{offsets - count, end, size}
	}
	return size
}

// Insert adds an item at a position of the sequence that Grow wrote, which must have space for it.
func (c *Capacity) Insert(s Sequence, at int, item Item) {
	ints, count := tensor.As[int](s), s.Len()
	copy(ints[2+at:], ints[1+at:1+count])
	ints[0], ints[1+at] = count+1, c.end
	c.offsets, c.end = c.offsets-1, putItem(s, c.end, item)
}
