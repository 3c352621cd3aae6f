package tensor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Limits on any tensor. They keep size arithmetic far from overflow.
const (
	MaxRank     = 32
	MaxElements = 1 << 44
)

// Shape is the size of each axis, outermost first.
type Shape []int

// Len returns the number of elements.
func (s Shape) Len() int {
	n := 1
	for _, d := range s {
		n *= d
	}
	return n
}

// Equal reports whether the shapes are the same.
func (s Shape) Equal(other Shape) bool { return slices.Equal(s, other) }

func (s Shape) String() string {
	parts := make([]string, len(s))
	for i, d := range s {
		parts[i] = strconv.Itoa(d)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// Check refuses negative sizes and shapes past the limits.
func (s Shape) Check() error {
	if len(s) > MaxRank {
		return fmt.Errorf("rank %d is over the limit of %d", len(s), MaxRank)
	}
	n := 1
	for _, d := range s {
		if d < 0 {
			return fmt.Errorf("shape %v has a negative size", s)
		}
		if d > MaxElements/n {
			return fmt.Errorf("shape %v is over the limit of 2^44 elements", s)
		}
		n *= max(d, 1)
	}
	return nil
}

// Broadcast returns the shape that a and b broadcast to, by NumPy's rules.
func Broadcast(a, b Shape) (Shape, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	if Covers(a, b) {
		return a, true
	}
	out := slices.Clone(a)
	for i, d := range b {
		switch at := &out[len(a)-len(b)+i]; {
		case *at == 1:
			*at = d
		case d != 1 && d != *at:
			return nil, false
		}
	}
	return out, true
}

// Covers reports whether small broadcasts to exactly large.
func Covers(large, small Shape) bool {
	if len(small) > len(large) {
		return false
	}
	for i, d := range small {
		if d != 1 && d != large[len(large)-len(small)+i] {
			return false
		}
	}
	return true
}

// Permute returns s with its axes in the given order.
func Permute[S ~[]int](s S, order []int) S {
	out := make(S, len(order))
	for i, axis := range order {
		out[i] = s[axis]
	}
	return out
}

// Axes returns 0, 1, … rank-1.
func Axes(rank int) []int {
	order := make([]int, rank)
	for i := range order {
		order[i] = i
	}
	return order
}
