package mem

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
)

func TestWhatCanNeverFitFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8*pages.Size + 100})
		start := time.Now()
		for _, size := range []int64{8*pages.Size + 1, 1<<63 - 1} {
			_, err := p.Alloc(t.Context(), size, Scratch)
			var detail *Error
			if !errors.Is(err, ErrTooLarge) || errors.Is(err, ErrBusy) || !errors.As(err, &detail) || detail.Need != size {
				t.Errorf("%d bytes: %v", size, err)
			}
		}
		if time.Since(start) != 0 {
			t.Error("it waited first")
		}
	})
}

func TestWaitEndsWithLimitContextOrClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8 * pages.Size})
		defer mustAlloc(t, p, 8*pages.Size).Free()

		start := time.Now()
		_, err := p.Alloc(t.Context(), 1, Scratch)
		if !errors.Is(err, ErrBusy) || time.Since(start) != DefaultWait || !strings.Contains(err.Error(), "held by activations") {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := p.Reserve(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a deadline: %v", err)
		}
		time.AfterFunc(time.Second, p.Close)
		if _, err := p.Alloc(t.Context(), 1, Scratch); !errors.Is(err, ErrClosed) {
			t.Errorf("closed meanwhile: %v", err)
		}
	})
}

func TestSmallRequestsDoNotOvertakeALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8 * pages.Size})
		held := mustAlloc(t, p, 4*pages.Size)
		served := make(chan int64, 2)
		for _, n := range []int64{8, 1} {
			go func() {
				b, err := p.Alloc(t.Context(), n*pages.Size, Scratch)
				if err != nil {
					t.Error(err)
					return
				}
				served <- n
				b.Free()
			}()
			synctest.Wait()
		}
		if len(served) != 0 || p.Shortfall() != 4*pages.Size {
			t.Fatalf("%d served early, with a shortfall of %d", len(served), p.Shortfall())
		}
		held.Free()
		if got := []int64{<-served, <-served}; !slices.Equal(got, []int64{8, 1}) {
			t.Errorf("served in the order %v", got)
		}
		synctest.Wait()
	})
}

func TestAWaiterThatLeavesLetsTheNextOneIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8 * pages.Size})
		defer mustAlloc(t, p, 4*pages.Size).Free()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() { _, _ = p.Alloc(ctx, 8*pages.Size, Scratch) }()
		synctest.Wait()
		start := time.Now()
		b, err := p.Alloc(t.Context(), 1, Scratch)
		if err != nil || time.Since(start) != time.Second {
			t.Fatalf("after %v: %v", time.Since(start), err)
		}
		b.Free()
	})
}

func TestNoWakeUpIsMissed(t *testing.T) {
	p := newPool(t, Config{Budget: 8 * pages.Size, Wait: time.Minute})
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 2))
			for range 2000 {
				b, err := p.Alloc(t.Context(), 1+rng.Int64N(8*pages.Size), Scratch)
				if err != nil {
					t.Error(err)
					return
				}
				b.Free()
			}
		})
	}
	wg.Wait()
	if s := p.Stats(); s.Peak > s.Budget {
		t.Errorf("peak %d is over the budget", s.Peak)
	}
}

func TestAdmittedWorkGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8 * pages.Size})
		r, err := p.Reserve(t.Context(), 4*pages.Size)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if next, err := p.Reserve(t.Context(), 8*pages.Size); err != nil {
				t.Error(err)
			} else {
				next.Release()
			}
		}()
		synctest.Wait()
		for _, n := range []int64{4, 6, 3} { // the second outgrows the promise
			b, err := r.Alloc(t.Context(), n*pages.Size, Activations)
			if err != nil {
				t.Fatal(err)
			}
			r.Free(b)
			if s := p.Stats(); s.Used != 4*pages.Size || s.Waiting != 1 {
				t.Fatalf("the promise did not last: %+v", s)
			}
		}
		r.Release()
		synctest.Wait()
	})
}

func TestReclaimRunsBeforeWaiting(t *testing.T) {
	var cached *Block
	var asked int64
	p := newPool(t, Config{Budget: 8 * pages.Size, Wait: -1, Reclaim: func(n int64) {
		asked = n
		cached.Free()
	}})
	cached = mustAlloc(t, p, 6*pages.Size)
	b, err := p.Alloc(t.Context(), 5*pages.Size, Scratch)
	if err != nil || asked != 3*pages.Size {
		t.Fatalf("asked to reclaim %d: %v", asked, err)
	}
	b.Free()
}

func TestSlackIsOnlyForWorkThatNeedsItAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 8 * pages.Size, Slack: 2 * pages.Size})
		first, err := p.TryReserve(4 * pages.Size)
		if _, second := p.TryReserve(3 * pages.Size); err != nil || !errors.Is(second, ErrBusy) {
			t.Fatalf("the first got %v, and the second %v", err, second)
		}
		time.AfterFunc(time.Second, first.Release)
		whole, err := p.Reserve(t.Context(), 8*pages.Size)
		if err != nil {
			t.Fatal(err)
		}
		whole.Release()
	})
}
