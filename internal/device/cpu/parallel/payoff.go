package parallel

import (
	"sync/atomic"
	"time"
)

const (
	// maxCredit is how much time workers that have been useful may lose before they are suspended. It lets
	// a quiet machine ride out an occasional interruption.
	maxCredit = 12 * time.Millisecond
	// trialCredit is the credit after a suspension. It covers waking the workers.
	trialCredit = time.Millisecond
	// maxEntry limits what one call's estimate counts for, since a caller that was itself preempted
	// overestimates how long its tasks take.
	maxEntry = 200 * time.Microsecond
	// minStall is less than an operating system's time slice.
	minStall = 500 * time.Microsecond
	// A suspension doubles from minSuspension each time that the workers fail to earn maxCredit after it.
	minSuspension = 25 * time.Millisecond
	maxDoublings  = 5
	// minLongCall is the least remaining work for which suspended workers are still woken.
	minLongCall = 4 * time.Millisecond
)

var epoch = time.Now()

// clock returns a monotonic time. It costs half as much as time.Now.
func clock() time.Duration { return time.Since(epoch) }

// A payoff tracks whether workers save more time than they cost. When other programs keep the cores
// busy, a worker is preempted in the middle of a task and the caller waits a whole time slice for it, or
// it spins on the core that the caller needs. Workers are then suspended for a while: they do not spin,
// and only long calls use them. Concurrent callers may lose each other's updates, which does no harm.
type payoff struct {
	debt      atomic.Int64 // maxCredit minus the credit, so that the zero value has full credit
	until     atomic.Int64 // when the suspension ends
	doublings atomic.Int32
}

func (p *payoff) suspended(now time.Duration) bool { return int64(now) < p.until.Load() }

// An outcome describes a call that was offered to workers, as its caller saw it.
type outcome struct {
	tasks, callerTasks int
	worked, waited     time.Duration
}

// stallLimit returns the longest wait that tasks of unequal length would plausibly explain.
func (o *outcome) stallLimit() time.Duration { return max(minStall, 8*o.worked) }

// gain estimates how much time the workers saved. It is negative if they cost time.
func (o *outcome) gain() time.Duration {
	switch {
	case o.callerTasks == o.tasks && o.waited < minStall:
		return -min(o.worked, maxEntry)
	case o.waited > o.stallLimit():
		return -min(o.waited, maxCredit/2)
	}
	saved := o.worked / time.Duration(max(o.callerTasks, 1)) * time.Duration(o.tasks-o.callerTasks)
	return min(max(saved-o.waited, 0), maxEntry)
}

func (p *payoff) record(gain, now time.Duration) {
	before := time.Duration(p.debt.Load())
	switch debt := max(before-gain, 0); {
	case debt == before: // the usual case on a quiet machine, which writes nothing that workers read
	case debt > maxCredit:
		doublings := p.doublings.Load()
		p.until.Store(int64(now + minSuspension<<doublings))
		p.doublings.Store(min(doublings+1, maxDoublings))
		p.debt.Store(int64(maxCredit - trialCredit))
	default:
		p.debt.Store(int64(debt))
		if debt == 0 {
			p.doublings.Store(0)
		}
	}
}
