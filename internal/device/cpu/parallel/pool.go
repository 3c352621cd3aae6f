// Package parallel splits one kernel across cores. Waking a parked goroutine takes
// longer than most kernels, so workers spin between kernels and park once idle.
// They stop spinning while the machine is too busy for that to pay.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/device/cpu/kernel"
)

// How long an idle worker spins before it parks.
const (
	spinDuringRun = 2 * time.Millisecond
	spinAfterRun  = 100 * time.Microsecond
	spinsPerCheck = 256
)

// Pool is a set of worker goroutines. They help the calling goroutine, which also runs tasks.
type Pool struct {
	workers []worker
	runs    atomic.Int32 // teams between Join and Leave
	closed  atomic.Bool
	stopped sync.WaitGroup
	payoff  payoff
}

type worker struct {
	mailbox atomic.Pointer[assignment] // nil when idle, taken while working
	parked  atomic.Bool
	started sync.Once
	wake    chan struct{}
	_       [64]byte // keeps mailboxes on separate cache lines
}

var taken = new(assignment)

// New returns a pool for that many threads, the caller's included. Workers start on first use.
func New(threads int) *Pool {
	p := &Pool{workers: make([]worker, max(threads-1, 0))}
	for i := range p.workers {
		p.workers[i].wake = make(chan struct{}, 1)
	}
	return p
}

// Threads returns the maximum number of threads that one call can use.
func (p *Pool) Threads() int { return len(p.workers) + 1 }

// Close stops the workers and waits for them. No call may be running.
func (p *Pool) Close() {
	p.closed.Store(true)
	for i := range p.workers {
		signal(p.workers[i].wake)
	}
	p.stopped.Wait()
}

// threadsPerRun returns how many threads one run may use now.
func (p *Pool) threadsPerRun(procs int) int {
	return max(min(p.Threads(), procs)/max(int(p.runs.Load()), 1), 1)
}

// signal wakes the goroutine that is parked on a channel, or the next one to park there.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// offer posts an assignment to w if it is idle.
func (p *Pool) offer(w *worker, s *assignment) bool {
	if w.mailbox.Load() != nil || !w.mailbox.CompareAndSwap(nil, s) {
		return false
	}
	w.started.Do(func() { p.stopped.Go(func() { p.serve(w) }) })
	if w.parked.Load() {
		signal(w.wake)
	}
	return true
}

func (p *Pool) serve(w *worker) {
	for !p.closed.Load() {
		s := p.spin(w)
		if s == nil {
			w.parked.Store(true)
			if w.mailbox.Load() == nil && !p.closed.Load() {
				<-w.wake
			}
			w.parked.Store(false)
		} else if w.mailbox.CompareAndSwap(s, taken) {
			team := s.team
			team.work(s.slot)
			w.mailbox.Store(nil)
			team.helperDone()
		}
	}
}

// spin waits for an assignment, and returns nil when it is time to park.
func (p *Pool) spin(w *worker) *assignment {
	var began time.Duration
	for {
		for range spinsPerCheck {
			if s := w.mailbox.Load(); s != nil {
				return s
			}
			kernel.Pause()
		}
		now := clock()
		if began == 0 {
			began = now
		}
		limit, runs := spinDuringRun, int(p.runs.Load())
		if runs == 0 {
			limit = spinAfterRun
		}
		if 2*runs > p.Threads() || now-began > limit || p.payoff.suspended(now) || p.closed.Load() {
			return nil
		}
		runtime.Gosched()
	}
}
