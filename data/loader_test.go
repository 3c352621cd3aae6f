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
	count, last, rewinds, broken int
	sequential                   bool
}

func (n *numbers) Info() data.Info {
	return data.Info{Examples: n.count, Sequential: n.sequential, Columns: []data.Column{{Name: "n", Type: ebb.Int64}}}
}

func (n *numbers) Read(example int, columns [][]byte) error {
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
