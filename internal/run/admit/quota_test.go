package admit

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb/mem"
)

const mib = 1 << 20

// withQuota runs a test on a clock of its own, with a budget in MiB and a wait limit of 10 s.
func withQuota(t *testing.T, budget int64, test func(*testing.T, *Quota)) {
	t.Helper()
	pool, err := mem.New(mem.Config{Budget: budget * mib})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	synctest.Test(t, func(t *testing.T) { test(t, NewQuota(pool, 10*time.Second, new(Ledger), new(Tally))) })
}

// input gives an account that many MiB, and returns how long it had to wait for them.
func input(t *testing.T, q *Quota, a *Account, size int64) time.Duration {
	t.Helper()
	began := time.Now()
	if err := q.Take(t.Context(), a, size*mib); err != nil {
		t.Error(err)
	}
	q.ledger.Charge(a, size*mib)
	return time.Since(began)
}

func leave(q *Quota, a *Account) {
	q.ledger.Refund(a, a.Held(), 1)
	q.Return(a, false)
}

func TestABurstLeavesRoomForItsRuns(t *testing.T) {
	const budget, run = 25, 10
	for _, c := range []struct {
		table int64
		pause time.Duration
		known bool
	}{{0, time.Second, true}, {0, 600 * time.Millisecond, false}, {8, 300 * time.Millisecond, true}, {8, 0, false}} {
		withQuota(t, budget, func(t *testing.T, q *Quota) {
			if c.known {
				q.Expect(run * mib)
			}
			input(t, q, new(Account), c.table)
			time.Sleep(time.Minute)
			var all sync.WaitGroup
			for range 32 {
				all.Go(func() {
					var a Account
					input(t, q, &a, 2)
					time.Sleep(c.pause + time.Millisecond)
					if q.Expect(run * mib); q.ledger.Held() > (budget-run)*mib {
						t.Errorf("%+v: callers hold %d MiB", c, q.ledger.Held()/mib)
					}
					leave(q, &a)
				})
			}
			all.Wait()
		})
	}
}

func TestACrowdThatStaysGetsInBeforeTheLimit(t *testing.T) {
	withQuota(t, 100, func(t *testing.T, q *Quota) {
		var all sync.WaitGroup
		for range 90 {
			all.Go(func() { input(t, q, new(Account), 1) })
		}
		all.Wait()
	})
}

func TestANewTableHoldsUpABurstOnlyBriefly(t *testing.T) {
	withQuota(t, 100, func(t *testing.T, q *Quota) {
		input(t, q, new(Account), 60)
		var all sync.WaitGroup
		for range 32 {
			all.Go(func() {
				var a Account
				if waited := input(t, q, &a, 2); waited > 2*grace {
					t.Errorf("a caller waited %v", waited)
				}
				leave(q, &a)
			})
		}
		all.Wait()
	})
}

func TestALoneCallerWaitsOutOneGraceAndNoMore(t *testing.T) {
	withQuota(t, 100, func(t *testing.T, q *Quota) {
		q.Expect(90 * mib) // work that the table leaves no room for
		input(t, q, new(Account), 30)
		var waited time.Duration
		for range 20 {
			var first, second Account
			waited += input(t, q, &first, 1) + input(t, q, &second, 1)
			leave(q, &first)
			leave(q, &second)
		}
		if waited == 0 || waited > 2*grace {
			t.Errorf("it waited %v", waited)
		}
	})
}

func TestAShareOutlastsItsOwnersSlowCallButNotAnEndlessOne(t *testing.T) {
	for call, want := range map[time.Duration]time.Duration{2 * time.Second: 2 * time.Second, time.Hour: mostGrace} {
		withQuota(t, 25, func(t *testing.T, q *Quota) {
			var first, second Account
			input(t, q, &first, 10)
			first.Callers.Add(1)
			defer time.AfterFunc(call, func() { leave(q, &first) }).Stop()
			if waited := input(t, q, &second, 10); waited < want || waited > want+lookEvery {
				t.Errorf("beside a call of %v the newcomer waited %v", call, waited)
			}
		})
	}
}

func TestNewcomersDoNotTakeWhatALapsedHolderWaitsFor(t *testing.T) {
	withQuota(t, 25, func(t *testing.T, q *Quota) {
		var holder, other Account
		input(t, q, &holder, 14)
		input(t, q, &other, 2)
		leave(q, &other)
		q.Expect(10 * mib)
		time.AfterFunc(time.Second, q.Stall(&holder))
		if waited := input(t, q, &other, 2); waited != time.Second {
			t.Errorf("the newcomer waited %v for a stall of a second", waited)
		}
	})
}

func TestAScalarIsNoWayPastTheQuota(t *testing.T) {
	withQuota(t, 8, func(t *testing.T, q *Quota) {
		var first, second Account
		if err := q.Claim(t.Context(), &first, 4*mib); err != nil {
			t.Fatal(err)
		}
		q.ledger.Charge(&second, 8)
		if err := q.Take(t.Context(), &second, 4*mib); !errors.Is(err, mem.ErrBusy) {
			t.Errorf("got %v, want a busy budget", err)
		}
	})
}
