package data_test

import (
	"errors"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// numbers is a data set in which each example is its own index.
type numbers struct {
	count, last, reads, rewinds, broken int
	sequential                          bool
}

func (n *numbers) Info() data.Info {
	return data.Info{Examples: n.count, Sequential: n.sequential, Columns: []data.Column{{Name: "n", Type: ebb.Int64}}}
}

func (n *numbers) Read(example int, columns [][]byte) error {
	n.reads++
	if example < n.last {
		n.rewinds++
	}
	n.last, tensor.As[int64](columns[0])[0] = example, int64(example)
	if n.broken > 0 && example == n.broken {
		return errors.New("a bad sector")
	}
	return nil
}

func (*numbers) Close() error { return nil }

func epoch(l *data.Loader) (order []int64) {
	for range l.Batches() {
		order = append(order, ebbtest.Must(ebb.ToSlice[int64](ebbtest.Must(l.Next())[0]))...)
	}
	return order
}

func TestEachEpochHasEveryExampleOnce(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	for _, count := range []int{1, 7, 64, 80, 81, 333, 1000} {
		for _, sequential := range []bool{false, true} {
			set := &numbers{count: count, sequential: sequential}
			l := ebbtest.Must(data.NewLoader(s, set, data.Config{Batch: 16, Shuffle: true, Window: 80}))
			first, second := epoch(l), epoch(l)
			l.Seek(l.Batches())
			if again := epoch(l); !slices.Equal(again, second) || count > 7 && (slices.Equal(first, second) || slices.IsSorted(first)) {
				t.Errorf("%d examples: the epochs are %v, %v and again %v", count, first, second, again)
			}
			l.Close()
			if sequential && set.rewinds > 5*8 {
				t.Errorf("%d examples: the file was read %d times", count, set.rewinds)
			}
			slices.Sort(first)
			first = slices.Compact(first)
			if len(first) != count || first[0] != 0 || first[count-1] != int64(count-1) {
				t.Errorf("%d examples: got %v", count, first)
			}
		}
	}
}

func TestALoaderIsChargedTheSameForAnySize(t *testing.T) {
	used := func(count int) int64 {
		rt, s := ebbtest.Open(t, ebb.MiB)
		l := ebbtest.Must(data.NewLoader(s, &numbers{count: count, sequential: true}, data.Config{Batch: 4096, Shuffle: true, Window: 64 * ebb.KiB}))
		defer l.Close()
		epoch(l)
		return rt.Stats().Peak
	}
	if small, large := used(10000), used(100000); small != large || small < 128*ebb.KiB {
		t.Errorf("the peaks are %d and %d", small, large)
	}
	_, s := ebbtest.Open(t, ebb.MiB)
	if _, err := data.NewLoader(s, &numbers{count: 1 << 20}, data.Config{Batch: 1 << 20}); !errors.Is(err, ebb.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestAFaultComesWithItsBatch(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	l := ebbtest.Must(data.NewLoader(s, &numbers{count: 8, broken: 5}, data.Config{Batch: 4}))
	defer l.Close()
	ebbtest.Must(l.Next())
	_, err := l.Next()
	ebbtest.Says(t, err, "a bad sector")
}

func TestSplit(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	train, test := data.Split(&numbers{count: 8}, 3)
	for i, want := range [][]int64{{0, 1, 3, 4, 6, 7}, {2, 5}} {
		l := ebbtest.Must(data.NewLoader(s, []data.Dataset{train, test}[i], data.Config{Batch: 4}))
		if got := epoch(l); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		l.Close()
	}
}

func TestPartsOfABatchMakeTheWholeAndReadNothingElse(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	for _, sequential := range []bool{false, true} {
		config := data.Config{Batch: 7, Shuffle: true, Seed: 3, Window: 80}
		whole := ebbtest.Must(data.NewLoader(s, &numbers{count: 100, sequential: sequential}, config))
		want, got := epoch(whole), make([]int64, 100)
		whole.Close()
		config.Parts = 3 // the last batch has 2 examples, so one part of it is empty
		for config.Part = range config.Parts {
			set := &numbers{count: 100, sequential: sequential}
			l := ebbtest.Must(data.NewLoader(s, set, config))
			for batch := range l.Batches() {
				rows := ebbtest.Must(ebb.ToSlice[int64](ebbtest.Must(l.Next())[0]))
				first, count, total := l.Rows()
				if count != len(rows) || total != min(7, 100-7*batch) {
					t.Errorf("batch %d has %d rows, and Rows gives %d of %d", batch, len(rows), count, total)
				}
				copy(got[7*batch+first:], rows)
			}
			l.Close()
			if set.reads > 50 { // at most 43, and what was prefetched
				t.Errorf("part %d read %d examples", config.Part, set.reads)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the parts make %v, want %v", got, want)
		}
	}
}

func TestHoldoutTakesItsFractionFromEverywhere(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	all := func(set data.Dataset) []int64 {
		l := ebbtest.Must(data.NewLoader(s, set, data.Config{Batch: 64}))
		defer l.Close()
		return epoch(l)
	}
	for _, c := range []struct {
		count, want int
		fraction    float64
	}{{100, 20, 0.2}, {101, 71, 0.7}, {2, 1, 0.01}, {5, 4, 0.99}} {
		train, validation := data.Holdout(&numbers{count: c.count}, c.fraction, 1)
		kept, aside := all(train), all(validation)
		both := slices.Compact(slices.Sorted(slices.Values(slices.Concat(kept, aside))))
		if len(aside) != c.want || len(both) != c.count || len(kept) != c.count-c.want || !slices.IsSorted(kept) || !slices.IsSorted(aside) {
			t.Errorf("%+v: got %v and %v", c, kept, aside)
		}
	}
	_, one := data.Holdout(&numbers{count: 100}, 0.2, 1)
	_, other := data.Holdout(&numbers{count: 100}, 0.2, 2)
	if aside := all(one); slices.Equal(aside, all(other)) || aside[9] >= 50 || aside[10] < 50 {
		t.Errorf("got %v and %v", aside, all(other))
	}
}
