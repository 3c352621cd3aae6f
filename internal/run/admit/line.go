// Package admit keeps those who wait for memory from waiting for each other.
package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Account is one caller's share of the memory.
type Account struct {
	// Callers counts the goroutines that wait for its work or run it, and so cannot release anything.
	Callers atomic.Int32

	held     atomic.Int64
	waits    atomic.Int32
	hasShare atomic.Bool // of a quota, even if it has lapsed
}

// Held returns the bytes of its tensors.
func (a *Account) Held() int64 { return a.held.Load() }

// Line watches those who wait in a pool's queue. A waiter is stuck if it cannot be served
// before another waiter lets go of something. Stuck waiters step out of the queue, so that
// they do not hold up those who can finish. If all are stuck, the youngest that holds memory fails.
type Line struct {
	pool  *mem.Pool
	limit time.Duration
	busy  func() bool
	tally *Tally

	mu      sync.Mutex
	waiters []*waiter
	timer   *time.Timer
	closed  bool
	// lastBusy is when work last ran, and settled the bytes that nobody is expected to release.
	lastBusy time.Time
	settled  int64
}

// Request is a wait for memory.
type Request struct {
	Account *Account
	// Need is what it waits for, and Holds what it has besides its account's tensors.
	Need, Holds int64
	// Flexible asks for [ErrCrowded], since it may be able to do with less.
	Flexible bool
	// Try waits in the pool until its context ends. It is called again if that was to step aside.
	Try func(context.Context) error
}

type waiter struct {
	Request
	fail      context.CancelCauseFunc
	stepAside context.CancelCauseFunc // nil while it is aside
	resume    chan struct{}
	stuck     bool
}

var (
	errStepAside = errors.New("stepping aside")
	errExpired   = errors.New("the wait limit has passed")
)

// ErrDeadlock is in the error of a waiter that was failed so that others can go on.
var ErrDeadlock = errors.New("nothing is running, and all who hold memory are waiting for more")

// ErrCrowded tells a flexible waiter that tensors which nobody is about to release leave it no room.
var ErrCrowded = errors.New("long-lived tensors are in the way")

// NewLine returns a line in which a wait lasts at most limit, or not at all if that is
// negative. Busy reports whether any work is running.
func NewLine(pool *mem.Pool, limit time.Duration, busy func() bool, tally *Tally) *Line {
	return &Line{pool: pool, limit: limit, busy: busy, tally: tally}
}

// Wait returns when the request is served, or cannot be.
func (l *Line) Wait(ctx context.Context, r Request) error {
	if l.limit < 0 {
		return r.Try(ctx)
	}
	ctx, stop := context.WithTimeoutCause(ctx, l.limit, errExpired)
	defer stop()
	w := &waiter{Request: r, resume: make(chan struct{}, 1)}
	ctx, w.fail = context.WithCancelCause(ctx)
	defer w.fail(nil)
	l.join(w)
	defer l.leave(w)
	defer l.tally.end(l.tally.begin())

	err := errStepAside
	for errors.Is(err, errStepAside) {
		if turn := l.turn(ctx, w); turn != nil {
			err = r.Try(turn)
			continue
		}
		select {
		case <-w.resume:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if total := r.Need + r.Holds + r.Account.Held(); errors.Is(err, ErrDeadlock) && total > l.room() {
		return &mem.Error{Kind: mem.ErrTooLarge, Need: total, Stats: l.pool.Stats()} // nobody else is to blame
	}
	if errors.Is(err, errExpired) || errors.Is(err, ErrDeadlock) {
		return busy(r.Need, l.pool.Stats(), err)
	}
	return err
}

func busy(need int64, stats mem.Stats, why error) error {
	return fmt.Errorf("%w (%w)", &mem.Error{Kind: mem.ErrBusy, Need: need, Stats: stats}, why)
}

func (l *Line) room() int64 { return l.pool.Budget() &^ (pages.Size - 1) }

func (l *Line) join(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.Account.waits.Add(1)
	if l.waiters = append(l.waiters, w); l.closed {
		w.fail(mem.ErrClosed)
	}
	if l.timer == nil {
		l.timer, l.lastBusy, l.settled = time.AfterFunc(reviewEvery, l.tick), time.Now(), 0
	}
}

func (l *Line) leave(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.Account.waits.Add(-1)
	if l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w }); len(l.waiters) == 0 {
		l.timer.Stop()
		l.timer = nil
	}
}

// turn returns the context for a wait in the pool, or nil if w is to stay aside.
func (l *Line) turn(ctx context.Context, w *waiter) (turn context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.stepAside = nil; !w.stuck {
		turn, w.stepAside = context.WithCancelCause(ctx)
	}
	return turn
}

func (l *Line) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.review()
		l.timer.Reset(reviewEvery)
	}
}

// Close fails all waiters, now and later, with [mem.ErrClosed].
func (l *Line) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, w := range l.waiters {
		w.fail(mem.ErrClosed)
	}
}
