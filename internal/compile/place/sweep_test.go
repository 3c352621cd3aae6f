package place

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

func TestEveryMethodAvoidsOverlaps(t *testing.T) {
	for seed := range uint64(200) {
		for _, place := range []method{sweepForwards, sweepBackwards, splitBySize} {
			buffers := randomBuffers(seed, int(seed%70), 40, 100)
			place(buffers)
			checkValid(t, seed, buffers, Size(buffers))
		}
	}
}

func TestFirstFitTakesTheLowestOffset(t *testing.T) {
	for seed := range uint64(200) {
		got := randomBuffers(seed, int(seed%70), 40, 20)
		slices.SortStableFunc(got, func(a, b Buffer) int { return cmp.Compare(b.Size, a.Size) })
		want := slices.Clone(got)
		for i := range want {
			for slices.ContainsFunc(want[:i], func(other Buffer) bool { return clash(want[i], other) }) {
				want[i].Offset++
			}
		}
		firstFit(largestFirst)(got)
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

// In each pattern, thousands of buffers are in use at once.
func TestManyLiveBuffersTakeLinearMemoryAndWasteLittle(t *testing.T) {
	const n = 4000
	random := rand.New(rand.NewPCG(1, 1))
	size := func() int64 { return 64 * (1 + random.Int64N(16)) }
	for name, pair := range map[string]func(i int) []Buffer{
		"fan":                 func(i int) []Buffer { return []Buffer{{2 * i, 2*i + 1, size(), 0}, {2*i + 1, 2 * n, size(), 0}} },
		"stack":               func(i int) []Buffer { return []Buffer{{i, 2*n - i, size(), 0}, {2*n - i, 2*n - i + 1, size(), 0}} },
		"queue":               func(i int) []Buffer { return []Buffer{{i, i + n/2, size(), 0}, {i, i + 1, size(), 0}} },
		"growing among small": func(i int) []Buffer { return []Buffer{{i, n, 64, 0}, {i, i + 1, int64(4096 * (i + 1)), 0}} },
	} {
		var buffers []Buffer
		for i := range n {
			buffers = append(buffers, pair(i)...)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		arena := Greedy(buffers)
		runtime.ReadMemStats(&after)
		if each := (after.TotalAlloc - before.TotalAlloc) / (2 * n); each > 2000 {
			t.Errorf("%s: placing allocated %d bytes for each buffer", name, each)
		}
		if bound := LowerBound(buffers); arena > bound+bound/8 {
			t.Errorf("%s: the arena has %d bytes, and %d are in use at once", name, arena, bound)
		}
		if !testing.Short() {
			checkValid(t, 0, buffers, arena)
		}
	}
}
