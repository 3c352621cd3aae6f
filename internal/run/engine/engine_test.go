package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errClosed = errors.New("closed")

func newEngine(t *testing.T, workers int) *Engine {
	t.Helper()
	e := New(Config{Workers: workers, MaxQueued: 8, MaxBytes: 100, Closed: errClosed})
	t.Cleanup(e.Close)
	return e
}

func work(f func()) Work {
	return Func(func() error {
		f()
		return nil
	})
}

func push(t *testing.T, s *Stream, w Work, read, write *Var) *Instruction {
	t.Helper()
	in := &Instruction{Work: w}
	if read != nil {
		in.Read(read)
	}
	if write != nil {
		in.Write(write)
	}
	if err := s.Push(in); err != nil {
		t.Error(err)
	}
	return in
}

// A blockedCount passes on each change in the number of blocked callers.
type blockedCount chan int32

func (c blockedCount) Blocked(change int32) { c <- change }

func TestAnObserverHearsOfACallerOnlyWhileItWaits(t *testing.T) {
	changes, gate := make(blockedCount, 2), make(chan struct{})
	s := newEngine(t, 1).NewStream(t.Context(), changes)
	if err := s.Do(&Instruction{Work: Nothing}); err != nil || len(changes) != 0 {
		t.Fatalf("work that was ready counted as a wait, or failed: %v", err)
	}
	push(t, s, work(func() { <-gate }), nil, nil)
	go func() {
		if change := <-changes; change != +1 {
			t.Errorf("the wait began with a change of %d", change)
		}
		close(gate)
	}()
	if err := s.Do(&Instruction{Work: Nothing}); err != nil || <-changes != -1 {
		t.Errorf("the wait did not end, or failed: %v", err)
	}
}

func TestRandomInstructionsActInTheOrderPushed(t *testing.T) {
	for seed := range uint64(50) {
		random, e := rand.New(rand.NewPCG(seed, 0)), newEngine(t, 4)
		streams := []*Stream{e.NewStream(t.Context(), nil), e.NewStream(t.Context(), nil), e.NewStream(t.Context(), nil)}
		var vars [6]Var
		var got, want [6]uint64
		for i := range uint64(300) {
			a, b, to := random.IntN(6), random.IntN(6), random.IntN(6)
			step := func(cells *[6]uint64) { cells[to] = cells[to]*31 + cells[a]*7 + cells[b] + i }
			step(&want)
			in := &Instruction{Work: work(func() { step(&got) }), Small: random.IntN(2) == 0, Priority: Priority(random.IntN(5) / 4), Bytes: int64(random.IntN(60))}
			in.Read(&vars[a])
			in.Read(&vars[b])
			in.Write(&vars[to])
			if err := streams[random.IntN(3)].Push(in); err != nil {
				t.Fatal(err)
			}
		}
		if err := e.WaitAll(t.Context()); err != nil || got != want {
			t.Fatalf("seed %d: got %v, want %v, with error %v", seed, got, want, err)
		}
	}
}

func TestAReleaseFollowsItsUsersAndGoesBeforeReadyWork(t *testing.T) {
	for priority, want := range map[Priority]string{Top: "user release other next", Normal: "user other release next"} {
		e, gate := newEngine(t, 1), make(chan struct{})
		var order []string
		note := func(name string) Work { return work(func() { order = append(order, name) }) }
		s, v := e.NewStream(t.Context(), nil), new(Var)
		push(t, s, work(func() { <-gate; order = append(order, "user") }), v, nil)
		push(t, e.NewStream(t.Context(), nil), note("other"), nil, nil)
		push(t, s, note("next"), nil, nil)
		e.Release(v, priority, note("release"))
		close(gate)
		if err := e.WaitAll(t.Context()); err != nil || strings.Join(order, " ") != want {
			t.Errorf("got %v, want %s", order, want)
		}
	}
}

func TestAPanicReachesDependentsOnly(t *testing.T) {
	e := newEngine(t, 2)
	s, released := e.NewStream(t.Context(), nil), false
	var failed, dependent, unrelated Var
	push(t, s, work(func() { panic("planted") }), nil, &failed)
	push(t, s, work(func() { t.Error("a dependent ran") }), &failed, &dependent)
	push(t, s, Nothing, nil, &unrelated)
	for range 2 {
		if cause, ok := errors.AsType[*PanicError](e.Wait(t.Context(), &dependent)); !ok || cause.Value != "planted" {
			t.Errorf("got %v", cause)
		}
	}
	e.Release(&dependent, Top, work(func() { released = true }))
	if err := e.Wait(t.Context(), &unrelated); err != nil || !released {
		t.Errorf("unrelated work has error %v, or the release was skipped", err)
	}
}

func TestAnUndeclaredDependencyIsCaught(t *testing.T) {
	e := newEngine(t, 1)
	var read, other Var
	for _, c := range []struct {
		v             *Var
		write, caught bool
	}{{&read, false, false}, {&read, true, true}, {&other, false, true}} {
		in := &Instruction{}
		in.Work = work(func() { in.Check(c.v, c.write) })
		in.Read(&read)
		if err := e.Do(t.Context(), in); (err != nil) != c.caught {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestBackPressureCountsInstructionsAndBytes(t *testing.T) {
	for bytes, fit := range map[int64]int32{1: 8, 30: 3, 1000: 1} {
		synctest.Test(t, func(t *testing.T) {
			s, gate := newEngine(t, 1).NewStream(t.Context(), nil), make(chan struct{})
			var pushed atomic.Int32
			go func() {
				for range 20 {
					if s.Push(&Instruction{Work: work(func() { <-gate }), Bytes: bytes}) == nil {
						pushed.Add(1)
					}
				}
			}()
			synctest.Wait()
			if pushed.Load() != fit {
				t.Errorf("%d instructions of %d bytes were queued, want %d", pushed.Load(), bytes, fit)
			}
			close(gate)
			synctest.Wait()
			if pushed.Load() != 20 {
				t.Errorf("only %d were pushed in the end", pushed.Load())
			}
		})
	}
}

func TestAWaiterGivesUpItsWorker(t *testing.T) {
	e, freed := newEngine(t, 1), make(chan struct{})
	waiter := &Instruction{}
	waiter.Work = work(func() { e.Yield(func() { <-freed }) })
	if err := e.NewStream(t.Context(), nil).Push(waiter); err != nil {
		t.Fatal(err)
	}
	push(t, e.NewStream(t.Context(), nil), work(func() { close(freed) }), nil, nil)
	if err := e.WaitAll(t.Context()); err != nil {
		t.Errorf("got %v, or the engine is still busy", err)
	}
}

func TestAnEventOrdersTwoStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, gate := newEngine(t, 2), make(chan struct{})
		first, second := e.NewStream(t.Context(), nil), e.NewStream(t.Context(), nil)
		var ran atomic.Bool
		push(t, first, work(func() { <-gate }), nil, nil)
		push(t, second, work(func() { ran.Store(true) }), first.Record(), nil)
		synctest.Wait()
		if ran.Load() {
			t.Error("it ran before the event")
		}
		close(gate)
		second.Drain()
		if !ran.Load() {
			t.Error("it never ran")
		}
	})
}

func TestACancelledWaitLeavesTheVariableUsable(t *testing.T) {
	e, gate, v := newEngine(t, 1), make(chan struct{}), new(Var)
	push(t, e.NewStream(t.Context(), nil), work(func() { <-gate }), nil, v)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := e.Wait(ctx, v); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(gate)
	if err := e.Wait(t.Context(), v); err != nil {
		t.Error(err)
	}
}

func TestCloseSkipsComputeButRunsEveryRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, gate, v := newEngine(t, 1), make(chan struct{}), new(Var)
		s := e.NewStream(t.Context(), nil)
		var order []string
		push(t, s, work(func() { <-gate; order = append(order, "running") }), nil, v)
		push(t, s, work(func() { order = append(order, "queued") }), nil, v)
		e.Release(v, Normal, work(func() { order = append(order, "release") }))
		synctest.Wait()
		var closers sync.WaitGroup
		closers.Go(e.Close)
		closers.Go(e.Close)
		synctest.Wait()
		if !errors.Is(s.Push(&Instruction{Work: Nothing}), errClosed) {
			t.Error("new work was not refused")
		}
		close(gate)
		closers.Wait()
		e.Release(new(Var), Normal, work(func() { order = append(order, "late release") }))
		if want := []string{"running", "release", "late release"}; !slices.Equal(order, want) {
			t.Errorf("got %v, want %v", order, want)
		}
	})
}
