package tensor

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// offsets is the oracle for layouts: where each element lies, in row-major order, by plain nested loops.
func offsets(l Layout) []int {
	all := []int{0}
	for axis, size := range l.Shape {
		var next []int
		for _, outer := range all {
			for i := range size {
				next = append(next, outer+i*l.Strides[axis])
			}
		}
		all = next
	}
	return all
}

// coordinates returns the position along each axis of the element with a row-major index.
func coordinates(shape Shape, index int) []int {
	position := make([]int, len(shape))
	for axis := len(shape) - 1; axis >= 0; axis-- {
		position[axis], index = index%shape[axis], index/shape[axis]
	}
	return position
}

func randomShape(random *rand.Rand) Shape {
	shape := make(Shape, random.IntN(5))
	for axis := range shape {
		shape[axis] = 1 + random.IntN(4)
	}
	return shape
}

// randomLayout returns a view as transposing, slicing and broadcasting make them.
func randomLayout(random *rand.Rand, shape Shape) Layout {
	strides, stride, order := make([]int, len(shape)), 1, Axes(len(shape))
	if random.IntN(2) == 0 {
		order = random.Perm(len(shape))
	}
	for _, axis := range slices.Backward(order) {
		switch random.IntN(8) {
		case 0: // broadcast
			continue
		case 1: // sliced
			stride *= 2
		}
		strides[axis] = stride
		stride *= shape[axis]
	}
	return Layout{shape, strides}
}

func forRandomLayouts(check func(random *rand.Rand, l Layout)) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		check(random, randomLayout(random, randomShape(random)))
	}
}

func TestLayoutQueriesMatchTheOffsets(t *testing.T) {
	forRandomLayouts(func(random *rand.Rand, l Layout) {
		want := offsets(l)
		evenlySpaced := true
		for i, offset := range want {
			if got := l.Offset(i); got != offset {
				t.Fatalf("%v: element %d is at %d, want %d", l, i, got, offset)
			}
			evenlySpaced = evenlySpaced && (i == 0 || offset == i*want[1])
		}
		if step, ok := l.Step(); ok != evenlySpaced || ok && len(want) > 1 && step != want[1] {
			t.Fatalf("%v: Step gives %d, %v for offsets %v", l, step, ok, want)
		}
		if l.Span() != slices.Max(want)+1 {
			t.Fatalf("%v: Span gives %d for offsets %v", l, l.Span(), want)
		}
		if l.IsRowMajor() != slices.Equal(want, Axes(len(want))) {
			t.Fatalf("%v: IsRowMajor gives %v for offsets %v", l, l.IsRowMajor(), want)
		}
		if distinct := slices.Compact(slices.Sorted(slices.Values(want))); l.Repeats() != (len(distinct) < len(want)) {
			t.Fatalf("%v: Repeats gives %v for offsets %v", l, l.Repeats(), want)
		}
		if other := randomLayout(random, l.Shape); l.Same(other) != slices.Equal(want, offsets(other)) {
			t.Fatalf("%v: Same gives %v for %v", l, l.Same(other), other)
		}
	})
}

func TestAnEmptyLayoutTakesNoMemory(t *testing.T) {
	if l := (Layout{Shape{3, 0, 2}, []int{0, 7, 5}}); l.Span() != 0 || !l.IsRowMajor() || l.Repeats() {
		t.Errorf("Span gives %d, IsRowMajor %v and Repeats %v", l.Span(), l.IsRowMajor(), l.Repeats())
	}
}

func TestDenseLayoutsAreConsecutiveInTheirOrder(t *testing.T) {
	forRandomLayouts(func(random *rand.Rand, l Layout) {
		order := random.Perm(len(l.Shape))
		ordered := Ordered(l.Shape, order)
		for _, dense := range []Layout{RowMajor(l.Shape), ordered.Permute(order), ordered.Permute(ordered.Order())} {
			if got := offsets(dense); !slices.Equal(got, Axes(l.Shape.Len())) {
				t.Fatalf("shape %v in order %v: %v has offsets %v", l.Shape, order, dense, got)
			}
		}
	})
}

func TestPermuteAndBroadcastKeepEachElementInPlace(t *testing.T) {
	forRandomLayouts(func(random *rand.Rand, l Layout) {
		order := random.Perm(len(l.Shape))
		permuted := l.Permute(order)
		for i, got := range offsets(permuted) {
			want := 0
			for axis, at := range coordinates(permuted.Shape, i) {
				want += at * l.Strides[order[axis]]
			}
			if got != want {
				t.Fatalf("%v in order %v: element %d is at %d, want %d", l, order, i, got, want)
			}
		}

		larger := Shape{2}
		for _, size := range l.Shape {
			if size == 1 {
				size += random.IntN(3)
			}
			larger = append(larger, size)
		}
		for i, got := range offsets(l.Broadcast(larger)) {
			want := 0
			for axis, at := range coordinates(larger, i)[1:] {
				want += at % l.Shape[axis] * l.Strides[axis]
			}
			if got != want {
				t.Fatalf("%v broadcast to %v: element %d is at %d, want %d", l, larger, i, got, want)
			}
		}
	})
}

func TestReshapeSucceedsExactlyWhenStridesCanExpressIt(t *testing.T) {
	forRandomLayouts(func(random *rand.Rand, l Layout) {
		shape := Shape{}
		for rest := l.Shape.Len(); rest > 1; {
			if size := 1 + random.IntN(rest); rest%size == 0 {
				shape, rest = append(shape, size), rest/size
			}
		}
		// The only strides that can work are the offsets of the second element along each axis.
		want, candidate := offsets(l), Layout{shape, make([]int, len(shape))}
		for axis, size := range shape {
			if size > 1 {
				candidate.Strides[axis] = want[shape[axis+1:].Len()]
			}
		}
		got, ok := l.Reshape(shape)
		if ok != slices.Equal(offsets(candidate), want) || ok && !slices.Equal(offsets(got), want) {
			t.Fatalf("%v as %v gives %v, %v", l, shape, got, ok)
		}
	})
}

func TestCollapseKeepsTheOffsetsOfEveryOperand(t *testing.T) {
	forRandomLayouts(func(random *rand.Rand, l Layout) {
		other := randomLayout(random, l.Shape)
		shape, strides := Collapse(l.Shape, l.Strides, other.Strides)
		for i, operand := range []Layout{l, other} {
			if !slices.Equal(offsets(Layout{shape, strides[i]}), offsets(operand)) {
				t.Fatalf("%v and %v collapse to %v with strides %v", l, other, shape, strides)
			}
		}
		if shape, _ := Collapse(l.Shape, RowMajor(l.Shape).Strides); !shape.Equal(Shape{l.Shape.Len()}) {
			t.Fatalf("row-major %v collapses to %v, want one axis", l.Shape, shape)
		}
	})
}
