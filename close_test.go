package ebb_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestCloseReportsALeakWithItsStack(t *testing.T) {
	rt := must(ebb.New(ebb.WithBudget(ebb.MiB), ebb.WithTracking()))
	s := rt.Scope(t.Context())
	planted := ebb.Full[float32](s, 1, 2, 8).Keep()
	must(0, s.Close())
	err := rt.Close()
	if leaks, ok := errors.AsType[*ebb.LeakError](err); !ok || leaks.Count != 1 || leaks.Bytes != 64 {
		t.Errorf("got %v, want one leak of 64 bytes", err)
	}
	expectError(t, err, "float32[2,8]", "TestCloseReportsALeakWithItsStack", "close_test.go")
	checkEmpty(t, rt)
	planted.Release()
}

func TestAForgottenScopeIsReclaimedAndReported(t *testing.T) {
	rt := must(ebb.New(ebb.WithBudget(ebb.MiB)))
	must(0, ebb.Full[float32](rt.Scope(t.Context()), 1, 1000).Err())
	ebbtest.Eventually(t, "the memory came back", func() bool {
		runtime.GC()
		return rt.Stats().Used == 0
	})
	expectError(t, rt.Close(), "never released: 1")
}

func TestCloseWaitsForAnOpenViewAndThenRefusesAll(t *testing.T) {
	rt := must(ebb.New(ebb.WithBudget(ebb.MiB)))
	s, model := rt.Scope(t.Context()), load(t, rt, graphtest.Tiling(2))
	x := ebb.Full[float32](s, 7, 10, 100)
	var closers sync.WaitGroup
	err := ebb.View(x, func(open []float32) error {
		for range 2 {
			closers.Go(func() {
				_ = rt.Close() // x is reported
				checkEmpty(t, rt)
			})
		}
		ebbtest.Eventually(t, "new work was refused", func() bool { return errors.Is(s.Neg(x).Err(), ebb.ErrClosed) })
		time.Sleep(10 * time.Millisecond)
		if open[999] != 7 || rt.Stats().Used == 0 {
			t.Error("the memory was freed under an open view")
		}
		return nil
	})
	must(0, err)
	closers.Wait()

	x.Release()
	_, runErr := model.Run(s, ebb.Inputs{"x": x})
	_, loadErr := rt.LoadFS(t.Context(), graphtest.Files(graphtest.Tiling(2)), graphtest.ModelFile)
	for _, err := range []error{x.Err(), runErr, loadErr, ebb.Full(rt.Scope(t.Context()), 1.0).Err()} {
		expectIs(t, err, ebb.ErrClosed)
	}
	if err := errors.Join(rt.Close(), model.Close()); err != nil {
		t.Errorf("closing again: %v", err)
	}
}

func TestAPanicInAViewIsTheCallersAndHoldsNothing(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	defer func() {
		if cause := recover(); cause != "mine" {
			t.Errorf("recovered %v", cause)
		}
	}()
	_ = ebb.Full(s, 1.0).ViewBytes(func([]byte) error { panic("mine") })
}
