package text_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

// occupy takes all of the budget that can be had, until release is called.
func occupy(t *testing.T, rt *ebb.Runtime, g *text.Generator) (release func()) {
	s := rt.Scope(t.Context())
	tables := ebbtest.Must(g.Plan(t.Context(), 0)).TableBytes
	ebbtest.Check(t, ebb.Full[uint8](s, 0, int(rt.Stats().Budget-tables)).Err())
	return func() { ebbtest.Check(t, s.Close()) }
}

func awaitRequests(t *testing.T, g *text.Generator, count int) {
	ebbtest.Eventually(t, fmt.Sprint(count, " requests are under way"), func() bool {
		s := g.Stats()
		return s.Running+s.Waiting+s.Paused == count
	})
}

// together returns the answers to requests that are all waiting, in order, when the first starts.
func together(t *testing.T, rt *ebb.Runtime, g *text.Generator, requests []text.Request) []*text.Answer {
	release := occupy(t, rt, g)
	answers, errs := make([]*text.Answer, len(requests)), make([]error, len(requests))
	var callers sync.WaitGroup
	for i, r := range requests {
		callers.Go(func() { answers[i], errs[i] = g.Complete(t.Context(), r) })
		awaitRequests(t, g, i+1)
	}
	release()
	callers.Wait()
	ebbtest.Check(t, errors.Join(errs...))
	return answers
}

func expectIdle(t *testing.T, g *text.Generator) {
	t.Helper()
	awaitRequests(t, g, 0)
	if s := g.Stats(); s.PagesInUse != 0 || s.BytesInUse != 0 {
		t.Errorf("pages are left in use: %+v", s)
	}
}

func TestNeitherTheBudgetNorCompanyChangesAToken(t *testing.T) {
	skipIfShort(t)
	for _, family := range pagings(true) {
		l := newLanguage(t, family)
		var requests []text.Request
		for i := range 8 {
			requests = append(requests, seeded(uint64(i/2), 5+23*i, 20+5*i)) // pairs share a prefix
			requests[i].Echo = i%4 == 3
		}
		want := l.alone(requests...)
		for _, budget := range []int64{ampleBudget, l.budgetFor(400), l.budgetFor(100), 500 * ebb.KiB} {
			g, rt := l.open(budget, ebb.WithWait(time.Hour))
			for i, got := range together(t, rt, g, requests) {
				expectSame(t, got.Tokens, want[i].Tokens)
			}
			expectIdle(t, g)
			if s := g.Stats(); budget == ampleBudget && s.Steps*3 > s.GeneratedTokens {
				t.Errorf("%s: the requests did not share their steps: %+v", family, s)
			}
		}
	}
}

func TestTheYoungestGivesWayAndIsComputedAgain(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "llama", func(m *decodertest.Model) { m.Layers = 1 })
	requests := []text.Request{seeded(1, 10, 400), seeded(2, 10, 400), seeded(3, 10, 400)}
	want := l.alone(requests...)
	g, rt := l.open(l.budgetFor(900), ebb.WithWait(time.Hour))
	for i, got := range together(t, rt, g, requests) {
		expectSame(t, got.Tokens, want[i].Tokens)
	}
	s := g.Stats()
	if s.GaveWay == 0 || s.RecomputedTokens == 0 || s.RecomputedTokens > 400 || s.GeneratedTokens != 1200 || s.PromptTokens != 30 {
		t.Errorf("got %+v", s)
	}
	if plan := ebbtest.Must(g.Plan(t.Context(), 0)); g.ResidentBytes() < plan.WeightBytes {
		t.Errorf("pages displaced weights: %d of %d bytes are left", g.ResidentBytes(), plan.WeightBytes)
	}
}

func TestASecondTurnReadsOnlyItsNewTokens(t *testing.T) {
	skipIfShort(t)
	for _, family := range pagings(true) {
		l := newLanguage(t, family)
		g, _ := l.open(ampleBudget)
		conversations := [][]int32{{1, 5}, {1, 5}, {1, 5}} // they start alike, and take turns
		for turn, length := range []int{3, 20, 1, 64, 27, 150} {
			for i, history := range conversations {
				r := seeded(uint64(10*turn+i), length, 6+i)
				r.Tokens = slices.Concat(history, r.Tokens)
				before := g.Stats().PromptTokens
				a := complete(t, g, r)
				// The last token of an answer has not been through the model.
				if read := g.Stats().PromptTokens - before; turn > 0 && (a.Usage.CachedTokens != len(history)-1 || read != int64(length+1)) {
					t.Errorf("%s, turn %d: %d of %d tokens were cached, and %d were read", family, turn, a.Usage.CachedTokens, len(history), read)
				}
				conversations[i] = slices.Concat(r.Tokens, idsOf(a.Tokens))
				if i == 0 {
					expectSame(t, a.Tokens, l.alone(r)[0].Tokens)
				}
			}
		}
	}
}

func TestAPromptSharesWhatItHasInCommonWithAnother(t *testing.T) {
	skipIfShort(t)
	for _, family := range pagings(true) {
		l := newLanguage(t, family)
		g, _ := l.open(ampleBudget)
		for _, common := range []int{1, 31, 32, 33, 64, 100, 127, 128} {
			first := seeded(uint64(common), 128, 1)
			second := seeded(0, 0, 4)
			second.Tokens = append(slices.Clone(first.Tokens[:common]), 0, 0, 0)
			complete(t, g, first)
			a := complete(t, g, second)
			expectSame(t, a.Tokens, l.alone(second)[0].Tokens)
			// A window has freed the pages that earlier positions would see.
			if cached := a.Usage.CachedTokens; cached > common || cached < common && (family == "llama" || common >= 96) {
				t.Errorf("%s: %d of %d common tokens were cached", family, cached, common)
			}
			if again := complete(t, g, first); family == "llama" && again.Usage.CachedTokens != 127 {
				t.Errorf("the second prompt took tokens from the first: %+v", again.Usage)
			}
		}
	}
}

func TestPromptsThatArriveTogetherShareTheirStart(t *testing.T) {
	skipIfShort(t)
	g, rt := newLanguage(t, "llama").open(ampleBudget, ebb.WithWait(time.Hour))
	var requests []text.Request
	for i := range 6 {
		requests = append(requests, seeded(1, 320+i, 5))
	}
	together(t, rt, g, requests)
	if s := g.Stats(); s.PromptTokens > 320+6*6 {
		t.Errorf("got %+v", s)
	}
}

func TestALongPromptHoldsUpNobody(t *testing.T) {
	skipIfShort(t)
	g, rt := newLanguage(t, "llama").open(ampleBudget, ebb.WithWait(time.Hour))
	// The prompt takes eight steps or more, in which the short request must come to its end.
	together(t, rt, g, []text.Request{seeded(1, 1000, 1), seeded(2, 10, 5)})
	if s := g.Stats(); s.Steps > 9 {
		t.Errorf("got %+v", s)
	}
}

func TestTheCacheHasLimitsOfSizeAndAge(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "llama")
	g, rt := l.open(ampleBudget)
	pageBytes := ebbtest.Must(g.Plan(t.Context(), 0)).TokenBytes * pageTokens
	g = l.load(rt, text.WithPromptCache(5*pageBytes, time.Hour))
	for seed := range uint64(6) {
		complete(t, g, seeded(seed, 60, 2))
	}
	if s := g.Stats(); s.PagesCached != 5 || s.BytesCached != 5*pageBytes {
		t.Errorf("got %+v", s)
	}
	if latest, first := complete(t, g, seeded(5, 60, 2)), complete(t, g, seeded(0, 60, 2)); latest.Usage.CachedTokens != 59 || first.Usage.CachedTokens > 1 {
		t.Errorf("got %+v for the latest and %+v for the first", latest.Usage, first.Usage)
	}

	g = l.load(rt, text.WithPromptCache(ampleBudget, time.Millisecond))
	complete(t, g, seeded(1, 60, 2))
	ebbtest.Eventually(t, "the cache expires", func() bool { return g.Stats().PagesCached == 0 })
}

func TestPressureEvictsFinishedPromptsFirst(t *testing.T) {
	skipIfShort(t)
	g, rt := newLanguage(t, "llama").open(4 * ebb.MiB)
	complete(t, g, seeded(1, 640, 1))
	before, resident := g.Stats(), g.ResidentBytes()
	s := rt.Scope(t.Context())
	ebbtest.Check(t, ebb.Full[uint8](s, 0, int(4*ebb.MiB-rt.Stats().Used+before.BytesCached/2)).Err())
	ebbtest.Check(t, s.Close())
	if after := g.Stats(); before.PagesCached != 20 || after.PagesCached != 10 || g.ResidentBytes() != resident {
		t.Errorf("%d of %d pages are left, and %d of %d bytes of weights", after.PagesCached, before.PagesCached, g.ResidentBytes(), resident)
	}
	if a := complete(t, g, seeded(1, 640, 1)); a.Usage.CachedTokens != 320 {
		t.Errorf("the start of the prompt was not kept: %+v", a.Usage)
	}
}

func TestAWindowFreesThePagesThatItHasPassed(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "mistral")
	g, _ := l.open(l.budgetFor(300))
	if plan := ebbtest.Must(g.Plan(t.Context(), 0)); plan.ResidentTokens != l.Positions {
		t.Errorf("got %+v", plan)
	}
	complete(t, g, seeded(1, 900, 100))
	if s := g.Stats(); s.PagesCached > 3 || s.RecomputedTokens != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestNoTokenNeedsANewPlan(t *testing.T) {
	skipIfShort(t)
	g, rt := newLanguage(t, "llama").open(ampleBudget)
	complete(t, g, seeded(1, 128, 2))
	before := rt.Stats().PlanMisses
	complete(t, g, seeded(2, 512, 300))
	if misses := rt.Stats().PlanMisses - before; misses != 0 {
		t.Errorf("%d plans were made", misses)
	}
}

func TestTablesTakeWhatThePlanSays(t *testing.T) {
	g, rt := newLanguage(t, "llama", smallIfShort).open(ampleBudget)
	if used, planned := rt.Stats().Used, ebbtest.Must(g.Plan(t.Context(), 0)).TableBytes; used != planned {
		t.Errorf("the tables take %d bytes, and the plan says %d", used, planned)
	}
}

func TestABudgetThatCannotHoldTheTablesIsRefusedAtOnce(t *testing.T) {
	l := newLanguage(t, "llama", smallIfShort)
	g, _ := l.open(ampleBudget)
	tables := ebbtest.Must(g.Plan(t.Context(), 0)).TableBytes
	for budget := pages.Size; budget < tables; budget += pages.Size {
		rt, _ := ebbtest.Open(t, budget)
		if _, err := text.LoadGenerator(t.Context(), rt, l.folder); !errors.Is(err, ebb.ErrTooLarge) || rt.Stats().Delays != 0 {
			t.Fatalf("in %d bytes: got the error %v", budget, err)
		}
	}
	l.open(tables)
}

func TestABudgetHoldsExactlyWhatItsPlanSays(t *testing.T) {
	skipIfShort(t)
	for _, family := range []string{"llama", "gemma3_text"} {
		l := newLanguage(t, family, func(m *decodertest.Model) { m.Positions = 4096 })
		g, _ := l.open(ampleBudget)
		least := ebbtest.Must(g.Plan(t.Context(), 0)).MinBudget
		if plan := ebbtest.Must(g.Plan(t.Context(), least-1)); plan.MaxTokens != 0 || ebbtest.Must(g.Warning(t.Context())) != "" {
			t.Errorf("below the least budget: got %+v", plan)
		}
		for _, budget := range []int64{least, least + 100*ebb.KiB} {
			g, rt := l.open(budget)
			plan := ebbtest.Must(g.Plan(t.Context(), 0))
			if plan.MaxTokens < pageTokens || plan.ResidentTokens != 0 || plan.StreamedBytes == 0 || plan.Warning() != ebbtest.Must(g.Warning(t.Context())) {
				t.Fatalf("%s: got %+v", family, plan)
			}
			r := seeded(1, plan.MaxTokens-4, 4)
			want := l.alone(r)[0].Tokens
			expectSame(t, complete(t, g, r).Tokens, want)

			r.MaxTokens, want[3].Finish = 0, text.FinishBudget
			expectSame(t, complete(t, g, r).Tokens, want)

			steps := g.Stats().Steps
			for _, r := range []text.Request{seeded(1, plan.MaxTokens-4, 5), seeded(1, plan.MaxTokens+1, 1)} {
				_, err := g.Complete(t.Context(), r)
				ebbtest.Says(t, err, fmt.Sprint("it has ", len(r.Tokens), " tokens"))
				ebbtest.Says(t, err, fmt.Sprint("budget holds ", plan.MaxTokens, " tokens"))
				if !errors.Is(err, ebb.ErrTooLarge) || !errors.Is(err, text.ErrTooLong) || g.Stats().Steps != steps || rt.Stats().Waits != 0 {
					t.Errorf("got the error %v", err)
				}
			}
		}
	}
}
