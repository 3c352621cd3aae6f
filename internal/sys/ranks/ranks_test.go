package ranks

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// onRanks calls rank on each of some ranks, leaves with its error, and returns what leaving returned.
func onRanks(t *testing.T, size int, rank func(*Group) error) []error {
	return onRanksWithin(t, 0, size, rank)
}

func onRanksWithin(t *testing.T, timeout time.Duration, size int, rank func(*Group) error) []error {
	errs := make([]error, size)
	var all sync.WaitGroup
	for i, transport := range InProcess(size) {
		all.Go(func() {
			g, err := Join(transport, timeout)
			if err != nil {
				t.Error(err)
				return
			}
			errs[i] = g.Leave(rank(g))
		})
	}
	all.Wait()
	return errs
}

func checkAllSay(t *testing.T, errs []error, words string) {
	t.Helper()
	for rank, err := range errs {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("rank %d should say %q, and says: %v", rank, words, err)
		}
	}
}

// onFakeClock runs a test whose timeouts pass as soon as all ranks wait.
func onFakeClock(t *testing.T, test func(t *testing.T)) {
	defer func(before func(time.Duration)) { pause = before }(pause)
	pause = func(time.Duration) { time.Sleep(100 * time.Millisecond) }
	synctest.Test(t, test)
}

func TestSumTakesMoreNumbersThanOneMeetingHolds(t *testing.T) {
	if err := errors.Join(onRanks(t, 3, func(g *Group) error {
		values := make([]float64, 1000)
		for i := range values {
			values[i] = float64(i * (g.Rank() + 1))
		}
		err := g.Sum(values)
		for i, x := range values {
			if x != float64(6*i) {
				return fmt.Errorf("sum %d is %v", i, x)
			}
		}
		return err
	})...); err != nil {
		t.Error(err)
	}
}

func TestMatchNamesWhatDiffers(t *testing.T) {
	long := strings.Repeat("é", 3000)
	for words, other := range map[string]map[string]string{
		`rank 2 has "b: 3"`:    {"a": long, "b": "3"},
		`rank 2 has "c: 1"`:    {"a": long, "b": "2", "c": "1"},
		`rank 2 has "nothing"`: {"a": long},
		`rank 2 has "a: éé`:    {"a": long + "!", "b": "2"},
	} {
		checkAllSay(t, onRanks(t, 3, func(g *Group) error {
			if g.Rank() == 2 {
				return g.Match(other)
			}
			return g.Match(map[string]string{"a": long, "b": "2"})
		}), words)
	}
}

func TestAnErrorReachesRanksWhereverTheyAre(t *testing.T) {
	checkAllSay(t, onRanks(t, 4, func(g *Group) error {
		switch g.Rank() {
		case 0:
			return nil
		case 1:
			return g.Sum([]float64{1})
		case 2:
			return g.WriteShards(io.Discard, []int{4}, make([]byte, 4))
		}
		return errors.New("the disk is full" + strings.Repeat("!", 2*MaxPayload))
	}), "the disk is full")
}

func TestShardsCoverATensorEvenly(t *testing.T) {
	for size := 1; size < 70; size += 3 {
		g := &Group{size: size}
		for _, shape := range [][]int{{}, {0, 3}, {2}, {5, 7}, {100, 3}, {1500, 2, 2}, {2000, 0}} {
			elements, at := 1, 0
			for _, d := range shape {
				elements *= d
			}
			for rank := range size {
				first, end := g.Shard(shape, rank)
				if first != at || end-first > elements/size*17/16+4 {
					t.Fatalf("shard %d of %d of %v is from %d to %d", rank, size, shape, first, end)
				}
				at = end
			}
			if at != elements {
				t.Errorf("%d shards of %v end at %d", size, shape, at)
			}
		}
	}
}

func TestASilentRankIsNamedWithinTheTimeout(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		errs := onRanksWithin(t, time.Second, 3, func(g *Group) error {
			if g.Rank() == 1 {
				return g.Break(errors.New("unplugged"))
			}
			began, err := time.Now(), g.Sum([]float64{1})
			if took := time.Since(began); took < time.Second || took > 3*time.Second {
				t.Errorf("rank %d gave up after %v", g.Rank(), took)
			}
			return err
		})
		checkAllSay(t, errs[2:], "rank 1 has not answered for 1s")
		if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, ErrBroken) }) {
			t.Error(errs)
		}
	})
}

func TestASlowRankIsWaitedForButNotForEver(t *testing.T) {
	for delay, fails := range map[time.Duration]bool{19 * time.Second: false, 21 * time.Second: true} {
		onFakeClock(t, func(t *testing.T) {
			errs := onRanksWithin(t, time.Second, 2, func(g *Group) error {
				time.Sleep(time.Duration(g.Rank()) * delay)
				return g.Sum([]float64{1})
			})
			if fails {
				checkAllSay(t, errs[:1], "rank 1 has kept rank 0 waiting for 20s")
			} else if err := errors.Join(errs...); err != nil {
				t.Error(err)
			}
		})
	}
}
