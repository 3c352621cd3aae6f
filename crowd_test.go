package ebb_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var crowdCalls = flag.Int("calls", 96, "how many calls each crowd makes")

// crowd runs a job once alone, and then from 32 goroutines. None of the calls may fail.
func crowd(t *testing.T, rt *ebb.Runtime, job func(s *ebb.Scope) error) {
	t.Helper()
	once := func() error {
		s := rt.Scope(t.Context())
		return errors.Join(job(s), s.Close())
	}
	must(0, once())
	calls := *crowdCalls
	if !pages.OffHeap || checking.On {
		calls = 32 // these builds are slow
	}
	var all sync.WaitGroup
	var started, failed atomic.Int64
	for range 32 {
		all.Go(func() {
			for started.Add(1) <= int64(calls) {
				if err := once(); err != nil && failed.Add(1) == 1 {
					t.Errorf("the first failure: %v", err)
				}
			}
		})
	}
	all.Wait()
	if s := rt.Stats(); failed.Load() > 0 || s.Peak > s.Budget {
		t.Errorf("%d of %d calls failed, with a peak of %d", failed.Load(), calls, s.Peak)
	}
}

func loadText(t testing.TB, rt *ebb.Runtime, text string) *ebb.Model {
	return load(t, rt, must(graphtest.Parse(text)))
}

// expectAll fails unless a tensor has count elements that are all near want.
func expectAll(x *ebb.Tensor, count int, want float64) error {
	return ebb.View(x, func(got []float32) error {
		if len(got) != count || math.Abs(float64(slices.Min(got))-want) > 1e-4 || math.Abs(float64(slices.Max(got))-want) > 1e-4 {
			return fmt.Errorf("got %v from %v to %v, want %d of %v", x, slices.Min(got), slices.Max(got), count, want)
		}
		return nil
	})
}

func TestACrowdOfRunsWhoseSizesDependOnData(t *testing.T) {
	for _, moved := range []bool{false, true} {
		rt := newRuntime(t, 32*ebb.MiB, ebb.WithWait(time.Hour))
		model, ones := ebbtest.Load(t, rt, graphtest.Filtering()), slices.Repeat([]float32{1}, 300*1000)
		crowd(t, rt, func(s *ebb.Scope) error {
			x := ebb.FromSlice(s, ones, 300, 1000)
			if moved {
				x.Move()
			}
			out, err := model.Call(s, x)
			if err != nil {
				return err
			}
			return expectAll(out[0], len(ones), math.Tanh(1))
		})
	}
}

func TestACrowdThatMovesOneModelsOutputIntoAnother(t *testing.T) {
	rt := newRuntime(t, 32*ebb.MiB, ebb.WithWait(time.Hour))
	enlarge := loadText(t, rt, `
		input x float32[1,3,32,32]
		return Resize(x, _, [1.0,1,16,16])`)
	convolve := loadText(t, rt, `
		input x float32[1,3,512,512]
		return Conv(Relu(Conv(x, weight[8,3,1,1])), weight[2,8,1,1])`)
	crowd(t, rt, func(s *ebb.Scope) error {
		large, err := enlarge.Call(s, ebb.Full[float32](s, 0, 1, 3, 32, 32))
		if err != nil {
			return err
		}
		out, err := convolve.Call(s, large[0].Move())
		if err != nil {
			return err
		}
		return expectAll(out[0], 2*512*512, 0)
	})
}

func TestACrowdOfEagerJobsThatGrowStepByStep(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB, ebb.WithWait(time.Hour))
	parameter := ebb.Full[float32](newScope(t, rt), 1, 4096)
	crowd(t, rt, func(s *ebb.Scope) error {
		x := s.Mul(ebb.Full[float32](s, 2, 64, 4096).Move(), parameter)
		return expectAll(s.Sub(s.Neg(x), s.Abs(x)), 64*4096, -4)
	})
}

// The clock is synctest's, so the pauses are exact and take no time.
func TestACrowdThatPausesBetweenItsInputsAndItsRuns(t *testing.T) {
	for _, tableMiB := range []int{0, 8} {
		synctest.Test(t, func(t *testing.T) {
			rt := newRuntime(t, 25*ebb.MiB, ebb.WithWait(time.Hour), ebb.WithThreads(1))
			must(0, ebb.Full[float32](newScope(t, rt), 0, tableMiB*floatsPerMiB).Err())
			model := load(t, rt, graphtest.Tiling(5))
			crowd(t, rt, func(s *ebb.Scope) error {
				x := ebb.Full[float32](s, 1, 1<<10, 1<<9)
				time.Sleep(10 * time.Second)
				_, err := model.Call(s, x)
				return err
			})
		})
	}
}

func TestACrowdWhoseJobsHoldOneScopeWhileTheyWorkInOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := newRuntime(t, 8*ebb.MiB, ebb.WithWait(time.Hour), ebb.WithThreads(1))
		began := time.Now()
		crowd(t, rt, func(page *ebb.Scope) error {
			err := ebb.Full[float32](page, 1, floatsPerMiB).Err()
			for range 3 {
				line := rt.Scope(t.Context())
				err = errors.Join(err, expectAll(line.Neg(ebb.Full[float32](line, 2, 2*floatsPerMiB)), 2*floatsPerMiB, -2), line.Close())
			}
			return err
		})
		if stalled := time.Since(began); stalled > 0 {
			t.Errorf("all the callers waited for %v", stalled)
		}
	})
}

func TestARunStartsAgainWithTheSameResultWhenOthersHoldItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := newRuntime(t, 16*ebb.MiB, ebb.WithWait(time.Hour), ebb.WithThreads(1))
		model, s := ebbtest.Load(t, rt, graphtest.Filtering()), newScope(t, rt)
		x, table := ebb.Full[float32](s, 1, 300, 1000), ebb.Full[float32](newScope(t, rt), 0, 10*floatsPerMiB)
		must(0, errors.Join(x.Err(), table.Err()))
		before := rt.Stats().Used
		go func() {
			synctest.Wait()
			if waiting := rt.Stats(); waiting.Queued != 1 || waiting.Used != before {
				t.Errorf("%d calls wait and hold %d bytes, want one that holds only its input", waiting.Queued, waiting.Used-before)
			}
			table.Release()
		}()
		must(0, expectAll(must(model.Call(s, x.Move()))[0], 300*1000, math.Tanh(1)))
		expectIs(t, x.Err(), ebb.ErrReleased)
	})
}

// Alone, such a run grows far past its plan without asking. The crowd's inputs must leave room for what it really took.
func TestACrowdLeavesRoomForWhatAnEarlierRunGrewTo(t *testing.T) {
	onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		const count = 75_000
		model, ones := loadText(t, rt, `
			input x float32[75,1000]
			return Tanh(GatherND(x, Transpose(NonZero(Greater(x, 0.0)))))`), slices.Repeat([]float32{1}, count)
		crowd(t, rt, func(s *ebb.Scope) error {
			x := ebb.FromSlice(s, ones, 75, 1000)
			time.Sleep(time.Millisecond) // on the fake clock, so every input that is admitted comes before any run
			out, err := model.Call(s, x)
			if err != nil {
				return err
			}
			return expectAll(out[0], count, math.Tanh(1))
		})
	})
}

func TestACrowdLeavesRoomForWeightsAfterADataDependentSize(t *testing.T) {
	const budget, inputBytes, weightBytes = 6 * ebb.MiB, 256 * ebb.KiB, 2 * ebb.MiB
	onFakeClock(t, budget, func(t *testing.T, rt *ebb.Runtime) {
		model := loadText(t, rt, filterOf(256)+"return MatMul(Slice(kept, [0], [1]), weight[256,2048])")
		var inputs atomic.Int64
		crowd(t, rt, func(s *ebb.Scope) error {
			x := ebb.Full[float32](s, 1, 256, 256)
			err := x.Err()
			defer inputs.Add(-1)
			if n := inputs.Add(1); err != nil || n*inputBytes+weightBytes > budget {
				return errors.Join(err, fmt.Errorf("%d inputs leave too little for a run", n))
			}
			time.Sleep(time.Millisecond) // on the fake clock, so every input that is admitted comes before any run
			_, err = model.Call(s, x)
			return err
		})
	})
}
