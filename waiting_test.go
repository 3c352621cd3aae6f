package ebb_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// onFakeClock runs a test in which time passes only when every goroutine waits. So a call that took
// no time has not waited for anything, however busy the machine is.
func onFakeClock(t *testing.T, budget int64, test func(t *testing.T, rt *ebb.Runtime), options ...ebb.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, newRuntime(t, budget, append(options, ebb.WithWait(time.Minute), ebb.WithThreads(1))...))
	})
}

func expectTime(t *testing.T, want time.Duration, do func()) {
	t.Helper()
	began := time.Now()
	do()
	if took := time.Since(began); took != want {
		t.Errorf("it took %v, want %v", took, want)
	}
}

func TestALargeScopeThatHasClosedDelaysNobody(t *testing.T) {
	for name, take := range map[string]func(*ebb.Scope, int) error{
		"declared":  func(s *ebb.Scope, mib int) error { return s.Admit(int64(mib)*ebb.MiB, 0) },
		"with runs": func(s *ebb.Scope, mib int) error { return s.Admit(ebb.MiB, int64(mib-1)*ebb.MiB) },
		"allocated": func(s *ebb.Scope, mib int) error { return ebb.Full[uint8](s, 0, mib*ebb.MiB).Err() },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, 100*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
				large := rt.Scope(t.Context())
				must(0, errors.Join(take(large, 99), large.Close()))
				expectTime(t, 0, func() {
					for range 5 {
						must(0, take(newScope(t, rt), 1))
					}
				})
			})
		})
	}
}

func TestAnOpenCallbackDoesNotHideADeadlock(t *testing.T) {
	for name, open := range map[string]func(s *ebb.Scope, block func([]byte) error){
		"Make": func(s *ebb.Scope, block func([]byte) error) { s.Make(ebb.Uint8, []int{64}, block) },
		"View": func(s *ebb.Scope, block func([]byte) error) { _ = ebb.Full[uint8](s, 0, 64).ViewBytes(block) },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
				done := make(chan struct{})
				defer close(done)
				go open(newScope(t, rt), func([]byte) error { <-done; return nil })
				synctest.Wait()
				var pair sync.WaitGroup
				errs := make([]error, 2)
				scopes := []*ebb.Scope{rt.Scope(t.Context()), rt.Scope(t.Context())}
				held := []*ebb.Tensor{nil, nil}
				for i, s := range scopes {
					held[i] = ebb.Full[float32](s, 1, 3*floatsPerMiB)
					must(0, held[i].Err())
				}
				for i, s := range scopes {
					pair.Go(func() { errs[i] = errors.Join(s.Neg(held[i]).Err(), s.Close()) })
				}
				expectTime(t, 0, pair.Wait)
				if errs[0] != nil || !errors.Is(errs[1], ebb.ErrBusy) {
					t.Errorf("want only the younger to fail, got %v", errs)
				}
			})
		})
	}
}

func TestClosingAScopeEndsItsWaitingAdmit(t *testing.T) {
	onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		first, second := rt.Scope(t.Context()), rt.Scope(t.Context())
		must(0, first.Admit(6*ebb.MiB, 0))
		go func() {
			synctest.Wait()
			must(0, second.Close())
		}()
		expectTime(t, 0, func() {
			expectIs(t, second.Admit(6*ebb.MiB, 0), ebb.ErrClosed)
			must(0, errors.Join(first.Close(), newScope(t, rt).Admit(8*ebb.MiB, 0)))
		})
	})
}

func TestASecondAdmitWaitsLikeTheFirst(t *testing.T) {
	onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		other, s := rt.Scope(t.Context()), newScope(t, rt)
		must(0, errors.Join(other.Admit(4*ebb.MiB, 0), s.Admit(ebb.MiB, 0)))
		expectTime(t, time.Minute, func() { expectIs(t, s.Admit(6*ebb.MiB, 0), ebb.ErrBusy) })
		time.AfterFunc(time.Second, func() { must(0, other.Close()) })
		expectTime(t, time.Second, func() { must(0, s.Admit(6*ebb.MiB, 0)) })
	})
}

func TestACancelledCopyLeavesItsDestinationAlone(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	dst := ebb.Full[float32](newScope(t, rt), 1, 2)
	for _, computed := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		s := rt.Scope(ctx)
		src := ebb.Full[float32](s, 2, 2)
		must(0, src.Err())
		cancel()
		if !computed {
			src = ebb.Full[float32](s, 3, 2)
		}
		expectIs(t, errors.Join(s.CopyTo(dst, src), s.Close()), context.Canceled)
		expect[float32](t, dst, []int{2}, 1, 1)
	}
}

func TestACallThatGetsErrBusyCanBeRetriedWithItsMovedInputs(t *testing.T) {
	for name, call := range map[string]func(*testing.T, *ebb.Runtime, *ebb.Scope, *ebb.Tensor) (*ebb.Tensor, error){
		"model": func(t *testing.T, rt *ebb.Runtime, s *ebb.Scope, x *ebb.Tensor) (*ebb.Tensor, error) {
			out, err := load(t, rt, graphtest.Tiling(2)).Run(s, ebb.Inputs{"x": x})
			return out["y0"], err
		},
		"operation": func(_ *testing.T, _ *ebb.Runtime, s *ebb.Scope, x *ebb.Tensor) (*ebb.Tensor, error) {
			y := s.Concat(0, x, x)
			return y, y.Err()
		},
		"copy": func(_ *testing.T, _ *ebb.Runtime, s *ebb.Scope, x *ebb.Tensor) (*ebb.Tensor, error) {
			y := s.Clone(x)
			return y, y.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
				s := rt.Scope(t.Context())
				x, table := ebb.Full[float32](s, 3, 1<<10, 1<<9), ebb.Full[float32](newScope(t, rt), 0, 5*floatsPerMiB)
				must(0, errors.Join(x.Err(), table.Err()))
				for range 2 {
					expectTime(t, time.Minute, func() {
						_, err := call(t, rt, s, x.Move())
						expectIs(t, err, ebb.ErrBusy)
					})
					must(0, expectAll(x, 1<<19, 3))
				}
				table.Release()
				y := must(call(t, rt, s, x.Move()))
				must(0, expectAll(s.Mean(y), 1, 3))
				expectIs(t, x.Err(), ebb.ErrReleased)
				if err := s.Close(); err != nil || rt.Stats().Used != 0 {
					t.Errorf("%d bytes are left, with error %v", rt.Stats().Used, err)
				}
			})
		})
	}
}

func TestARefusedCallLeavesItsMovedInputsToTheirScope(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	model, s := load(t, rt, graphtest.Tiling(2)), rt.Scope(t.Context())
	x := ebb.Full[float32](s, 3, 2, 2)
	_, err := model.Run(s, ebb.Inputs{"typo": x.Move()})
	expectError(t, err, "typo")
	expectError(t, s.Add(x.Move(), ebb.Full[float32](s, 1, 3)).Err(), "Add")
	for range 2 { // so it is no longer marked as moved
		expect[float32](t, x, []int{2, 2}, 3, 3, 3, 3)
	}
	if err := s.Close(); err != nil || rt.Stats().Used != 0 {
		t.Errorf("%d bytes are left, with error %v", rt.Stats().Used, err)
	}
}

// slowPlanner makes the planning of large graphs last until its context ends.
func slowPlanner(s *settings.Settings) {
	s.Adjust = func(rt *run.Runtime) {
		rt.MakePlan = func(d target.Target, r plan.Request) (*plan.Plan, error) {
			if len(r.Program.Graph.Nodes) > 100 {
				<-r.Context.Done()
			}
			return plan.Make(d, r)
		}
	}
}

func TestPlanningCanBeCancelledAndHoldsUpNoOtherModel(t *testing.T) {
	onFakeClock(t, 4*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var large sync.WaitGroup
		model := load(t, rt, chain(1200))
		for i := range 6 { // two of them wait for each plan
			large.Go(func() {
				_, err := model.PlanContext(ctx, map[string]ebb.Spec{"x": {Shape: []int{1 + i/2}}})
				expectIs(t, err, context.DeadlineExceeded)
			})
		}
		synctest.Wait()
		expectTime(t, 0, func() {
			s := newScope(t, rt)
			expect[float32](t, must(ebbtest.Load(t, rt, graphtest.Echo(ebb.Float32)).Call(s, s.Relu(ebb.Full[float32](s, 1, 7))))[0], []int{7}, 1, 1, 1, 1, 1, 1, 1)
		})
		expectTime(t, time.Second, large.Wait)
	}, slowPlanner)
}

func TestAnEstimateOnlyDelaysAndOnlyOnce(t *testing.T) {
	onFakeClock(t, 8*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		begin := func(s *ebb.Scope) error { return ebb.Full[float32](s, 1, floatsPerMiB).Err() }
		job := rt.Scope(t.Context())
		must(0, errors.Join(begin(job), ebb.Full[float32](job, 1, 7*floatsPerMiB).Err(), job.Close()))
		must(0, begin(newScope(t, rt))) // it begins like that job, and never goes on
		for _, wait := range []time.Duration{time.Minute, 0} {
			expectTime(t, wait, func() {
				s := rt.Scope(t.Context())
				must(0, errors.Join(begin(s), s.Close()))
			})
		}
	})
}
