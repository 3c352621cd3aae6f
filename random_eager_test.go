package ebb_test

import (
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// oracle runs a program synchronously, and returns its results, its peak and how often it allocated.
func oracle(t *testing.T, seed uint64) (want []*tensor.Dense, peak int64, allocations int64) {
	t.Helper()
	rt := newRuntime(t, ebb.GiB, ebb.WithSynchronous(), func(s *settings.Settings) {
		s.Fault = func() error {
			allocations++
			return nil
		}
	})
	want = must(ebbtest.RandomProgram(t, rt, seed, func(int) {}))
	return want, rt.Stats().Peak, allocations
}

func TestRandomProgramsMatchTheSynchronousEngine(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		want, peak, _ := oracle(t, seed)
		for _, budget := range []int64{peak, peak + 3*pages.Size, ebb.GiB} {
			rt := newRuntime(t, budget, ebb.WithBatchedRelease(int64(seed%2)*ebb.MiB))
			if got, err := ebbtest.RandomProgram(t, rt, seed, func(int) {}); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("in %d bytes, where the peak is %d: other results, or error %v", budget, peak, err)
			}
		}
		_, err := ebbtest.RandomProgram(t, newRuntime(t, peak/2, ebb.WithWait(time.Hour)), seed, func(int) {})
		expectIs(t, err, ebb.ErrOutOfMemory)
	})
}

func TestRandomProgramsSurviveAFailureOfEachAllocation(t *testing.T) {
	errInjected := errors.New("injected")
	for seed := range max(seeds()/20, 2) {
		_, _, allocations := oracle(t, seed)
		for failing := range allocations {
			var count atomic.Int64
			rt := newRuntime(t, ebb.GiB, func(s *settings.Settings) {
				s.Fault = func() error {
					if count.Add(1)-1 == failing {
						return errInjected
					}
					return nil
				}
			})
			_, err := ebbtest.RandomProgram(t, rt, seed, func(int) {})
			if !errors.Is(err, errInjected) || rt.Stats().Used != 0 {
				t.Fatalf("seed %d, allocation %d: error %v, with %d bytes left", seed, failing, err, rt.Stats().Used)
			}
			closeClean(t, rt)
		}
	}
}

func TestRandomProgramsSurviveCloseAtAnyMoment(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		want, peak, _ := oracle(t, seed/4)
		rt := must(ebb.New(ebb.WithBudget(peak), ebb.WithThreads(2)))
		var closer sync.WaitGroup
		got, err := ebbtest.RandomProgram(t, rt, seed/4, func(step int) {
			if step == int(seed*7%24) {
				closer.Go(func() {
					time.Sleep(time.Duration(seed%5) * 40 * time.Microsecond)
					_ = rt.Close() // it reports the tensors that are still in use
					checkEmpty(t, rt)
				})
			}
		})
		closer.Wait()
		if !errors.Is(err, ebb.ErrClosed) && (err != nil || !reflect.DeepEqual(got, want)) {
			t.Errorf("neither the results nor ErrClosed: %v", err)
		}
		checkEmpty(t, rt)
	})
}
