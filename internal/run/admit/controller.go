package admit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/ebb/ebb/mem"
)

// Controller is a [Machine] that is safe for concurrent use, and on which callers can wait.
// Its methods other than Acquire never wait, and are the machine's events of the same names.
type Controller struct {
	limit time.Duration
	stats func() mem.Stats

	mu      sync.Mutex
	machine *Machine
	waits   Waits
}

// Waits counts the callers who have had to wait.
type Waits struct {
	// Now is how many are waiting, Ended how many waits are over, and Total how long those took.
	Now   int
	Ended int64
	Total time.Duration
}

// NewController returns a controller in which a call waits at most limit in all. Its errors
// describe the memory with stats.
func NewController(config Config, limit time.Duration, stats func() mem.Stats) *Controller {
	config.NeverWaits = limit <= 0
	return &Controller{limit: limit, stats: stats, machine: NewMachine(config)}
}

// Call is a request, with what it takes to wait for it.
type Call struct {
	Request
	// Worker is set for a call that occupies one of a few goroutines while it runs.
	Worker interface {
		// Yield calls wait, and lets another goroutine take over meanwhile.
		Yield(wait func())
	}
	// Brief means that the work is over too soon to count as running. Acquire then finishes the request
	// as soon as it is granted, which spares the caller a second turn at the lock.
	Brief bool
	// Waited is how much of the wait limit the call has used.
	Waited time.Duration
}

// Acquire submits a request, and waits until its State is Granted, Replan or Restart, or until it
// fails with the error that it returns. Whatever happens, the caller must call Finish in the end.
func (c *Controller) Acquire(ctx context.Context, call *Call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &call.Request
	if call.Brief && c.machine.grantBrief(r) {
		return nil
	}
	c.machine.Submit(r)
	if r.State == Waiting && call.Waited < c.limit {
		c.wait(ctx, call, c.limit-call.Waited)
	}
	if r.State == Waiting && ctx.Err() == nil {
		c.machine.Expire(r)
	}
	if r.State == Waiting && ctx.Err() == nil { // it is patient
		c.wait(ctx, call, math.MaxInt64)
	}
	if r.State == Waiting {
		c.machine.Cancel(r, context.Cause(ctx))
	}
	if r.State == Failed {
		return c.explain(r)
	}
	if call.Brief && r.State == Granted {
		c.machine.Finish(r, r.Keeps)
	}
	return nil
}

// wait sleeps until the request is decided, or its context or the limit ends.
// The lock is held on entry and on return.
func (c *Controller) wait(ctx context.Context, call *Call, limit time.Duration) {
	decided, began := make(chan struct{}, 1), time.Now()
	call.decided = decided
	c.waits.Now++
	c.mu.Unlock()

	deadline := time.NewTimer(limit)
	defer deadline.Stop()
	sleep := func() {
		select {
		case <-decided:
		case <-ctx.Done():
		case <-deadline.C:
		}
	}
	if call.Worker != nil {
		call.Worker.Yield(sleep)
	} else {
		sleep()
	}

	took := time.Since(began)
	c.mu.Lock()
	call.decided = nil
	call.Waited += took
	c.waits = Waits{Now: c.waits.Now - 1, Ended: c.waits.Ended + 1, Total: c.waits.Total + took}
}

func (c *Controller) explain(r *Request) error {
	switch {
	case errors.Is(r.Err, errNeverFits):
		return &mem.Error{Kind: mem.ErrTooLarge, Need: r.MinNeed + r.Account.held - r.credit(), Stats: c.stats()}
	case errors.Is(r.Err, ErrExpired), errors.Is(r.Err, ErrDeadlock):
		return fmt.Errorf("%w (%w)", &mem.Error{Kind: mem.ErrBusy, Need: r.Need, Stats: c.stats()}, r.Err)
	}
	return r.Err
}

// Finish ends a request, and charges its account for the tensors that the call has made.
func (c *Controller) Finish(r *Request, kept int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Finish(r, kept)
}

// Charge is [Machine.Charge].
func (c *Controller) Charge(a *Account, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Charge(a, bytes)
}

// Release is [Machine.Release].
func (c *Controller) Release(a *Account, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Release(a, bytes)
}

// Freed is [Machine.Freed].
func (c *Controller) Freed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Freed()
}

// Working is [Machine.Working].
func (c *Controller) Working(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Working(change)
}

// Blocked is [Machine.Blocked].
func (c *Controller) Blocked(a *Account, change int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Blocked(a, change)
}

// CloseAccount is [Machine.CloseAccount].
func (c *Controller) CloseAccount(a *Account) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.CloseAccount(a)
}

// Close is [Machine.Close].
func (c *Controller) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine.Close()
}

// Usage returns the bytes of an account's tensors, and the most that its latest job wanted at once.
func (c *Controller) Usage(a *Account) (held, peak int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return a.held - a.claim, a.job.peak
}

// Idle is [Machine.Idle].
func (c *Controller) Idle() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.Idle()
}

// Held returns the bytes on all accounts.
func (c *Controller) Held() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.held
}

// HeldByOthers returns the bytes on all accounts but this one and the permanent ones.
func (c *Controller) HeldByOthers(a *Account) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.held - c.machine.permanent - a.held
}

// Pressed is [Machine.Pressed].
func (c *Controller) Pressed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.Pressed()
}

// Waits returns the counts so far.
func (c *Controller) Waits() Waits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waits
}
