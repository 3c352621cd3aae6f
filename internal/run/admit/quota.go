package admit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Quota limits the inputs that callers hold before their work is admitted, so that they
// leave room for it. Only a caller who holds next to nothing is ever delayed.
type Quota struct {
	pool   *mem.Pool
	limit  time.Duration
	tally  *Tally
	ledger *Ledger

	mu      sync.Mutex
	shares  map[*Account]share
	taken   int64
	largest int64 // the most that any work has needed
	// typical is what callers have lately come to hold, when that made them wait. Eager work
	// takes its memory step by step, so under pressure each share counts as that much.
	typical int64
	stalled int // the waits for memory by those who hold some
	queue   []chan struct{}
	burst   burst
	closed  bool
}

// A share lasts from an account's first input until it holds nothing.
type share struct {
	size  int64
	since time.Time
	idle  time.Duration // for which it was seen to be
	// Claimed is what its owner announced. Such a share counts until it is returned.
	claimed int64
}

// NewQuota returns a quota for a pool, in which a wait lasts at most limit.
func NewQuota(pool *mem.Pool, limit time.Duration, ledger *Ledger, tally *Tally) *Quota {
	return &Quota{pool: pool, limit: limit, ledger: ledger, tally: tally, shares: map[*Account]share{}}
}

// Expect notes that some work needs that much besides its inputs.
func (q *Quota) Expect(need int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if need <= q.pool.Budget() {
		q.largest = max(q.largest, need)
	}
}

// Outgrew notes that an account has to wait for that much more.
func (q *Quota) Outgrew(a *Account, more int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, counts := q.shares[a]; counts {
		q.typical = max(q.typical, min(a.Held()+more, q.pool.Budget()))
	}
}

// Stall notes that an account waits for memory, until the result is called.
func (q *Quota) Stall(a *Account) (over func()) {
	if a.Held() == 0 {
		return func() {}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stalled++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.stalled--
		q.wakeFirst()
	}
}

// fits lets a lone caller in whatever its size, unless that would take what a holder is waiting for.
func (q *Quota) fits(size int64) bool {
	return q.taken == 0 && q.stalled == 0 ||
		q.fitsIn(q.pool.Budget()-q.ledger.Held(), size) || // which spares most callers the sum in free
		q.fitsIn(q.free(), size)
}

func (q *Quota) fitsIn(free, size int64) bool {
	most := min(free/2, free-q.largest)
	if q.largest == 0 {
		most = free / 4 // nothing is known of the work yet
	}
	return size <= most-q.taken && int64(len(q.shares)+1)*q.typical <= free
}

// free returns what the tensors outside all shares leave of the budget.
func (q *Quota) free() int64 {
	outside := q.ledger.Held()
	for a := range q.shares {
		outside -= a.Held()
	}
	return q.pool.Budget() - max(outside, 0)
}

// Take waits, first come first served, until an input of that size fits.
func (q *Quota) Take(ctx context.Context, a *Account, size int64) error {
	return q.take(ctx, a, size, 0)
}

// Claim is like Take for all the inputs to come, however slowly they do.
func (q *Quota) Claim(ctx context.Context, a *Account, size int64) error {
	size = pages.Round(max(size, 1))
	return q.take(ctx, a, size, size)
}

func (q *Quota) take(ctx context.Context, a *Account, size, claimed int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limit < 0 || size > q.pool.Budget() {
		return nil // the pool will say no, if anyone does
	}
	if !a.hasShare.Load() && a.Held() <= pages.Size && (len(q.queue) > 0 || !q.fits(size)) {
		if err := q.await(ctx, size); err != nil {
			return err
		}
	}
	if !a.hasShare.Swap(true) {
		q.shares[a] = share{since: time.Now()}
	}
	if s, counts := q.shares[a]; counts {
		before := s.size
		s.claimed = max(claimed, s.claimed)
		s.size = max(a.Held()+size, s.claimed)
		q.shares[a], q.taken = s, q.taken+s.size-before
	}
	return nil
}

func (q *Quota) await(ctx context.Context, size int64) error {
	wake, deadline := make(chan struct{}, 1), time.Now().Add(q.limit)
	if len(q.queue) == 0 {
		q.burst = burst{moved: time.Now(), looked: time.Now()}
	}
	q.queue = append(q.queue, wake)
	q.burst.crowd = max(q.burst.crowd, len(q.queue))
	defer q.tally.end(q.tally.begin())
	defer func() {
		q.queue = slices.DeleteFunc(q.queue, func(other chan struct{}) bool { return other == wake })
		q.wakeFirst()
	}()
	for {
		pause := time.Until(deadline)
		if q.queue[0] == wake {
			if q.forgetOld(); q.fits(size) {
				return nil
			}
			pause = min(pause, lookEvery)
		}
		switch {
		case q.closed:
			return mem.ErrClosed
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case pause <= 0:
			return &mem.Error{Kind: mem.ErrBusy, Need: size, Stats: q.pool.Stats()}
		}
		q.mu.Unlock()
		select {
		case <-wake:
		case <-ctx.Done():
		case <-time.After(pause):
		}
		q.mu.Lock()
	}
}

func (q *Quota) drop(a *Account) {
	q.taken -= q.shares[a].size
	delete(q.shares, a)
}

func (q *Quota) wakeFirst() {
	if len(q.queue) > 0 {
		select {
		case q.queue[0] <- struct{}{}:
		default:
		}
	}
}

// Return gives back an account's share, if it has one. One that was claimed goes back only for good.
func (q *Quota) Return(a *Account, forGood bool) {
	if !a.hasShare.Load() {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shares[a].claimed > 0 && !forGood {
		return
	}
	if a.hasShare.Store(false); len(q.queue) == 0 {
		q.typical -= q.typical / 4
	} else {
		q.burst.moved = time.Now()
	}
	q.drop(a)
	q.wakeFirst()
}

// Close fails all waiters with [mem.ErrClosed].
func (q *Quota) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.wakeFirst()
}
