package place

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func randomBuffers(seed uint64, count, steps int, size int64) []Buffer {
	random := rand.New(rand.NewPCG(seed, 0))
	buffers := make([]Buffer, count)
	for i := range buffers {
		first := random.IntN(steps)
		buffers[i] = Buffer{First: first, Last: first + random.IntN(1+steps/2), Size: 1 + random.Int64N(size)}
	}
	return buffers
}

func clash(a, b Buffer) bool {
	return a.First <= b.Last && b.First <= a.Last && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
}

func checkValid(t *testing.T, seed uint64, buffers []Buffer, size int64) {
	t.Helper()
	for i, a := range buffers {
		if a.Offset < 0 || a.Offset+a.Size > size || slices.ContainsFunc(buffers[:i], func(b Buffer) bool { return clash(a, b) }) {
			t.Fatalf("seed %d: buffer %d is misplaced in %d bytes: %v", seed, i, size, buffers)
		}
	}
}

func TestPlacedBuffersNeverOverlap(t *testing.T) {
	improved := 0
	for seed := range uint64(100) {
		buffers := randomBuffers(seed, int(seed%50), 30, 100)
		size := Greedy(buffers)
		checkValid(t, seed, buffers, size)
		Tighten(t.Context(), buffers, 1<<21)
		checkValid(t, seed, buffers, size)
		if Size(buffers) < size {
			improved++
		}
	}
	if improved < 10 {
		t.Errorf("the search improved only %d placements", improved)
	}
}

// fitsSomehow tries every offset for every buffer.
func fitsSomehow(buffers []Buffer, placed int, capacity int64) bool {
	if placed == len(buffers) {
		return true
	}
	b := &buffers[placed]
	for b.Offset = 0; b.Offset+b.Size <= capacity; b.Offset++ {
		if !slices.ContainsFunc(buffers[:placed], func(other Buffer) bool { return clash(*b, other) }) && fitsSomehow(buffers, placed+1, capacity) {
			return true
		}
	}
	return false
}

// filled returns buffers that use exactly capacity bytes at every step, which often cannot be placed in that.
func filled(seed uint64, capacity int64) (buffers []Buffer) {
	random := rand.New(rand.NewPCG(seed, 1))
	for step := range 7 {
		free := capacity
		for i := range buffers {
			if b := &buffers[i]; b.Last == step-1 && random.IntN(3) > 0 {
				b.Last, free = step, free-b.Size
			}
		}
		for ; free > 0; free -= buffers[len(buffers)-1].Size {
			buffers = append(buffers, Buffer{First: step, Last: step, Size: 1 + random.Int64N(min(free, 3))})
		}
	}
	return buffers
}

func TestTheSearchIsExact(t *testing.T) {
	outcomes := map[Outcome]int{}
	for seed := range uint64(20_000) {
		const capacity = 5
		buffers := filled(seed, capacity)
		outcome := Search(t.Context(), buffers, capacity, 1<<30)
		outcomes[outcome]++
		if outcome == Found {
			checkValid(t, seed, buffers, capacity)
		} else if fitsSomehow(buffers, 0, capacity) {
			t.Fatalf("seed %d: the search missed %v", seed, buffers)
		}
	}
	if outcomes[Impossible] == 0 || outcomes[GaveUp] > 0 {
		t.Errorf("the outcomes were %v", outcomes)
	}
}

func TestTheSearchGivesUpAtItsLimit(t *testing.T) {
	buffers := randomBuffers(1, 300, 100, 1000)
	if outcome := Search(t.Context(), buffers, LowerBound(buffers), 1000); outcome != GaveUp {
		t.Errorf("got %v", outcome)
	}
}
