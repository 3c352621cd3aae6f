package text_test

import (
	"context"
	"errors"
	"flag"
	"iter"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/text"
)

var soak = flag.Duration("soak", 0, "how long the callers of TestSoak go on, beyond a few requests each")

// stall reads one token of a request, and waits until the generator has paused it. Rest reads all its tokens.
func stall(ctx context.Context, t *testing.T, g *text.Generator, r text.Request) (rest func() ([]text.Token, error)) {
	next, stop := iter.Pull2(g.Generate(ctx, r))
	t.Cleanup(stop)
	first, err, _ := next()
	ebbtest.Check(t, err)
	ebbtest.Eventually(t, "the request is paused", func() bool { return g.Stats().Paused == 1 })
	return func() ([]text.Token, error) {
		tokens := []text.Token{first}
		for {
			token, err, more := next()
			if err != nil || !more {
				return tokens, err
			}
			tokens = append(tokens, token)
		}
	}
}

func TestACallerThatStopsReadingStallsNobody(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "llama")
	slow, other := seeded(1, 200, 150), seeded(2, 300, 50)
	want := l.alone(slow, other)
	g, _ := l.open(l.budgetFor(380), ebb.WithWait(0))
	rest := stall(t.Context(), t, g, slow)
	if s := g.Stats(); s.PagesInUse != 0 || s.GeneratedTokens > 70 {
		t.Errorf("got %+v", s)
	}
	expectSame(t, complete(t, g, other).Tokens, want[1].Tokens)
	expectSame(t, ebbtest.Must(rest()), want[0].Tokens)
	if s := g.Stats(); s.RecomputedTokens == 0 {
		t.Errorf("the pages of the paused request were not evicted: %+v", s)
	}
}

func TestACallerThatLeavesFreesItsPages(t *testing.T) {
	g, rt := newLanguage(t, "llama", smallIfShort).open(ampleBudget, ebb.WithWait(time.Hour))
	for _, err := range g.Generate(t.Context(), seeded(1, 100, 900)) {
		ebbtest.Check(t, err)
		break
	}
	expectIdle(t, g)

	cause := errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	rest := stall(ctx, t, g, seeded(2, 100, 900))
	cancel(cause)
	expectIdle(t, g) // although the caller is not reading
	if tokens, err := rest(); !errors.Is(err, cause) || len(tokens) != 1 {
		t.Errorf("got %d tokens and the error %v", len(tokens), err)
	}

	defer occupy(t, rt, g)()
	ctx, cancel = context.WithCancelCause(t.Context())
	go func() {
		ebbtest.Eventually(t, "it waits for memory", func() bool { return rt.Stats().Queued == 1 })
		cancel(cause)
	}()
	if _, err := g.Complete(ctx, seeded(3, 100, 900)); !errors.Is(err, cause) {
		t.Errorf("got the error %v", err)
	}
	expectIdle(t, g)
	if s := g.Stats(); s.GeneratedTokens > 140 || rt.Stats().Queued != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestTheWaitLimitAppliesOnlyUntilTheFirstToken(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "llama")
	started := seeded(1, 600, 100)
	want := l.alone(started)[0]
	for _, limit := range []time.Duration{0, time.Millisecond} { // reading the prompt takes longer, and is no waiting
		g, rt := l.open(ampleBudget, ebb.WithWait(limit))
		rest := stall(t.Context(), t, g, started)
		release := occupy(t, rt, g)
		expectBusy := func() {
			if _, err := g.Complete(t.Context(), seeded(2, 10, 1)); !errors.Is(err, ebb.ErrBusy) {
				t.Errorf("got the error %v", err)
			}
		}
		expectBusy()
		awaitRequests(t, g, 1)
		go func() {
			defer release()
			ebbtest.Eventually(t, "it waits for memory", func() bool { return rt.Stats().Queued == 1 })
			expectBusy() // so the other has waited for longer than the limit
		}()
		expectSame(t, ebbtest.Must(rest()), want.Tokens)
	}
}

func TestClosingEndsRequestsAndLeavesNothing(t *testing.T) {
	l := newLanguage(t, "gemma3_text", smallIfShort)
	budget, goroutines := l.budgetFor(400), runtime.NumGoroutine()
	for round := range 8 {
		rt := ebbtest.Must(ebb.New(ebb.WithBudget(budget), ebb.WithThreads(2), ebb.WithWait(time.Hour)))
		g := l.load(rt)
		var callers sync.WaitGroup
		for i := range 6 {
			callers.Go(func() {
				var err error
				for err == nil {
					_, err = g.Complete(t.Context(), seeded(uint64(i), 10*i+1, 200))
				}
				if !errors.Is(err, ebb.ErrClosed) {
					t.Errorf("got the error %v", err)
				}
			})
		}
		ebbtest.Eventually(t, "some steps have run", func() bool { return g.Stats().Steps >= int64(2*round) })
		if round%2 == 0 {
			ebbtest.Check(t, g.Close())
			if used := rt.Stats().Used; used != 0 {
				t.Errorf("the generator left %d bytes", used)
			}
		}
		ebbtest.Check(t, errors.Join(rt.Close(), g.Close()))
		callers.Wait()
		if s := rt.Stats(); s.Used != 0 || s.Mapped != 0 {
			t.Errorf("got %+v", s)
		}
	}
	ebbtest.Eventually(t, "the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines })
}

func TestAFailedAllocationFailsOnlyItsOwnRequest(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "gemma3_text")
	r := seeded(1, 40, 3)
	want, fault := l.alone(r)[0], errors.New("no memory")
	var left atomic.Int64
	g, _ := l.open(ampleBudget, func(s *settings.Settings) {
		s.Fault = func() error {
			if left.Add(-1) == 0 {
				return fault
			}
			return nil
		}
	})
	for before := int64(1); ; before++ {
		left.Store(before)
		a, err := g.Complete(t.Context(), r)
		if err == nil {
			expectSame(t, a.Tokens, want.Tokens)
			return
		}
		if !errors.Is(err, fault) {
			t.Fatalf("got the error %v", err)
		}
		expectIdle(t, g)
	}
}

// TestSoak has callers leave and stall at random, in a budget that holds few of them, while an encoder and an ONNX
// model compete for it. Each token must be the one that its request gets alone, and nobody may fail.
func TestSoak(t *testing.T) {
	for _, family := range pagings(*soak > 0) {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			soakFamily(t, newLanguage(t, family, smallIfShort))
		})
	}
}

func soakFamily(t *testing.T, l *language) {
	var requests []text.Request
	for i := range 12 {
		requests = append(requests, seeded(uint64(i/3), 1+19*i, 10+i*i*2))
		requests[i].Echo = i%5 == 4
	}
	tokens := 700
	if testing.Short() {
		requests, tokens = requests[:7], 200
	}
	want, budget := l.alone(requests...), l.budgetFor(tokens)
	g, rt := l.open(budget, ebb.WithWait(time.Hour))
	encoder := ebbtest.Must(text.Load(t.Context(), rt, newFixture(t, "bert", noHead, 16).folder))
	model := ebbtest.Load(t, rt, graphtest.Counting())

	var callers, neighbours sync.WaitGroup
	var done atomic.Bool
	repeat := func(work func() error) {
		neighbours.Go(func() {
			for first := true; first || !done.Load(); first = false {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 2 {
		repeat(func() error {
			_, err := encoder.Embed(t.Context(), []string{"a b c", "d e f g h"})
			return err
		})
		repeat(func() error { // this needs so much that it has to wait for pages to be freed
			s := rt.Scope(t.Context())
			err := s.Admit(budget/4, budget/2)
			if err == nil {
				// The loop needs two copies of its input and a page, which must be within what was declared.
				_, err = model.Call(s, ebb.Full[float32](s, 0, int(budget/5/4)), ebb.Full[int64](s, 2))
			}
			return errors.Join(err, s.Close())
		})
	}
	end := time.Now().Add(*soak)
	for seed := range uint64(8) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 2))
			for round := 0; (round < 3 || time.Now().Before(end)) && !t.Failed(); round++ {
				i := random.IntN(len(requests))
				callAtRandom(t, g, random, requests[i], want[i].Tokens)
			}
		})
	}
	callers.Wait()
	done.Store(true)
	neighbours.Wait()
	expectIdle(t, g)
	t.Logf("%+v", g.Stats())

	ebbtest.Check(t, encoder.Close())
	occupy(t, rt, g)()
	if s := g.Stats(); s.PagesCached != 0 {
		t.Errorf("%d pages could not be evicted", s.PagesCached)
	}
}

func callAtRandom(t *testing.T, g *text.Generator, random *rand.Rand, r text.Request, want []text.Token) {
	const (
		stays = iota
		breaks
		cancels
		stalls
		cancelsEarly
		ways
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	way, at := random.IntN(ways), random.IntN(len(want))
	if way == cancelsEarly {
		defer time.AfterFunc(time.Duration(random.IntN(5000))*time.Microsecond, cancel).Stop()
	}
	var got []text.Token
	for token, err := range g.Generate(ctx, r) {
		if err != nil {
			if ctx.Err() == nil {
				t.Error(err)
			}
			break
		}
		got = append(got, token)
		if len(got) != at {
			continue
		}
		if way == breaks {
			break
		}
		if way == cancels {
			cancel()
		}
		if way == stalls { // for as long as another request takes
			_, _ = g.Complete(ctx, seeded(9, 1, 80))
		}
	}
	if way != stays && way != stalls {
		want = want[:min(len(got), len(want))]
	}
	expectSame(t, got, want)
}
