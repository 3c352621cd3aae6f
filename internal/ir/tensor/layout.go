package tensor

import "slices"

// Layout places a shape in memory: element i of axis a is i*Strides[a] elements
// from the first. Strides are never negative, and 0 repeats an element.
type Layout struct {
	Shape   Shape
	Strides []int
}

// RowMajor returns the dense layout in which the last axis is contiguous.
func RowMajor(shape Shape) Layout {
	strides := make([]int, len(shape))
	for i, n := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = n
		n *= shape[i]
	}
	return Layout{shape, strides}
}

// Ordered returns the dense layout whose axes lie in memory in the given order, outermost first.
func Ordered(shape Shape, order []int) Layout {
	strides := make([]int, len(shape))
	for i, n := len(order)-1, 1; i >= 0; i-- {
		strides[order[i]] = n
		n *= shape[order[i]]
	}
	return Layout{shape, strides}
}

// LastOrder returns the axis order that is row-major but for one axis, which is innermost.
func LastOrder(rank, axis int) []int {
	return append(slices.Delete(Axes(rank), axis, axis+1), axis)
}

// Order returns the axes from outermost to innermost in memory. An axis of size 1 or stride 0 has no such
// position, and keeps its place in the list.
func (l Layout) Order() []int {
	order := Axes(len(l.Shape))
	moves := func(axis int) bool { return l.Shape[axis] > 1 && l.Strides[axis] > 0 }
	for i := range order {
		for j := i + 1; j < len(order) && moves(order[i]); j++ {
			if moves(order[j]) && l.Strides[order[j]] > l.Strides[order[i]] {
				order[i], order[j] = order[j], order[i]
			}
		}
	}
	return order
}

// Span returns how many elements of memory lie from the layout's first element to its last, both included.
func (l Layout) Span() int {
	n := 1
	for i, d := range l.Shape {
		if d == 0 {
			return 0
		}
		n += (d - 1) * l.Strides[i]
	}
	return n
}

// IsRowMajor reports whether l puts its elements where RowMajor would.
func (l Layout) IsRowMajor() bool {
	for i, n := len(l.Shape)-1, 1; i >= 0; i-- {
		if l.Shape[i] > 1 && l.Strides[i] != n {
			return l.Shape.Len() == 0
		}
		n *= l.Shape[i]
	}
	return true
}

// Same reports whether both layouts put every element in the same place.
func (l Layout) Same(other Layout) bool {
	if !l.Shape.Equal(other.Shape) {
		return false
	}
	for i, d := range l.Shape {
		if d > 1 && l.Strides[i] != other.Strides[i] {
			return false
		}
	}
	return true
}

// Contiguous reports whether neighbours along an axis are neighbours in memory.
func (l Layout) Contiguous(axis int) bool { return l.Shape[axis] <= 1 || l.Strides[axis] == 1 }

// Repeats reports whether some elements share their memory.
func (l Layout) Repeats() bool {
	for i, d := range l.Shape {
		if d > 1 && l.Strides[i] == 0 {
			return l.Shape.Len() > 0
		}
	}
	return false
}

// Permute returns the same memory with the axes in another order.
func (l Layout) Permute(order []int) Layout {
	return Layout{Permute(l.Shape, order), Permute(l.Strides, order)}
}

// Sub returns the layout of axes [from, to).
func (l Layout) Sub(from, to int) Layout { return Layout{l.Shape[from:to], l.Strides[from:to]} }

// Broadcast returns the same memory repeated to a shape that covers l's.
func (l Layout) Broadcast(shape Shape) Layout {
	strides := make([]int, len(shape))
	for i, d := range l.Shape {
		if d != 1 {
			strides[len(shape)-len(l.Shape)+i] = l.Strides[i]
		}
	}
	return Layout{shape, strides}
}

// Reshape returns the same memory under another shape, if strides can express it.
func (l Layout) Reshape(shape Shape) (Layout, bool) {
	if l.IsRowMajor() {
		return RowMajor(shape), true
	}
	// Each run of evenly spaced elements can be split into new axes, but no new axis can span two runs.
	sizes, from := Collapse(l.Shape, l.Strides)
	strides := make([]int, len(shape))
	run, used := len(sizes)-1, 1
	for i := len(shape) - 1; i >= 0; i-- {
		if used == sizes[run] && shape[i] > 1 {
			run, used = run-1, 1
		}
		strides[i] = from[0][run] * used
		used *= shape[i]
		if sizes[run]%used != 0 {
			return Layout{}, false
		}
	}
	return Layout{shape, strides}, true
}

// Step returns the distance between consecutive elements in row-major order, if it is constant.
func (l Layout) Step() (int, bool) {
	step, next, first := 1, 0, true
	for i := len(l.Shape) - 1; i >= 0; i-- {
		switch {
		case l.Shape[i] <= 1:
			continue
		case first:
			step, first = l.Strides[i], false
		case l.Strides[i] != next:
			return 0, false
		}
		next = l.Strides[i] * l.Shape[i]
	}
	return step, true
}

// Offset returns where the element with this row-major index lies.
func (l Layout) Offset(index int) int {
	offset := 0
	for i := len(l.Shape) - 1; i > 0; i-- {
		offset += index % l.Shape[i] * l.Strides[i]
		index /= l.Shape[i]
	}
	if len(l.Shape) > 0 {
		offset += index * l.Strides[0]
	}
	return offset
}

// Collapse simplifies a shape and the strides that several operands have for it. It drops axes of size 1, and
// merges neighbouring axes whose elements are evenly spaced in every operand. At least one axis is left.
func Collapse(shape Shape, strides ...[]int) (Shape, [][]int) {
	capacity := len(shape) + 1
	store := make([]int, capacity*(len(strides)+1))
	sizes, out := Shape(store[:0:capacity]), make([][]int, len(strides))
	for k := range out {
		out[k] = store[(k+1)*capacity : (k+1)*capacity : (k+2)*capacity]
	}
	for axis, d := range shape {
		if d == 1 {
			continue
		}
		last := len(sizes) - 1
		merges := last >= 0
		for k := 0; merges && k < len(out); k++ {
			merges = out[k][last] == strides[k][axis]*d
		}
		if merges {
			d *= sizes[last]
			last--
		}
		sizes = append(sizes[:last+1], d)
		for k := range out {
			out[k] = append(out[k][:last+1], strides[k][axis])
		}
	}
	if len(sizes) == 0 {
		sizes = append(sizes, 1)
		for k := range out {
			out[k] = append(out[k], 1)
		}
	}
	return sizes, out
}
