package admit

import (
	"slices"
	"time"

	"github.com/ebb/ebb/mem"
)

const (
	// The line is looked over this often while anyone waits. Looking is cheap, and cannot miss an event.
	reviewEvery = 2 * time.Millisecond
	// Those who are not waiting may release their tensors at any moment. But once nothing
	// has run for this long, theirs are taken to be parameters or the like, which stay.
	patience = 250 * time.Millisecond
)

// blockedHoldings returns the bytes that cannot be released until some waiter is served or fails.
func (l *Line) blockedHoldings() (bytes int64) {
	counted := map[*Account]bool{}
	for _, w := range l.waiters {
		if bytes += w.Holds; w.Account.Callers.Load() > 0 && !counted[w.Account] {
			counted[w.Account] = true
			bytes += w.Account.Held()
		}
	}
	return bytes
}

func (w *waiter) holdings() int64 {
	if w.Account.Callers.Load() == 0 {
		return w.Holds
	}
	return w.Holds + w.Account.Held()
}

func (l *Line) review() {
	idle, blocked, stats := !l.busy(), l.blockedHoldings(), l.pool.Stats()
	others := max(stats.Used-stats.For(mem.Weights).Bytes-blocked, 0)
	if !idle {
		l.lastBusy = time.Now()
	}
	if l.settled = min(l.settled, others); time.Since(l.lastBusy) > patience {
		if l.settled = others; l.tellCrowded(stats) {
			return
		}
	}
	room := l.room() - blocked
	// If the settled bytes leave room for nobody, whoever fails, then all wait for those in order.
	if slices.ContainsFunc(l.waiters, func(w *waiter) bool { return w.Need+w.holdings() <= l.room()-l.settled }) {
		room -= l.settled
	}
	if l.markStuck(room) && idle && !l.busy() {
		for _, w := range slices.Backward(l.waiters) {
			if w.holdings() > 0 {
				w.fail(ErrDeadlock)
				return
			}
		}
	}
}

// tellCrowded ends the waits of the flexible waiters that have no room beside the settled bytes.
func (l *Line) tellCrowded(stats mem.Stats) (told bool) {
	for _, w := range l.waiters {
		if w.Flexible && l.settled > 0 && w.Need+w.holdings() > l.room()-l.settled {
			w.fail(busy(w.Need, stats, ErrCrowded))
			told = true
		}
	}
	return told
}

// markStuck sends aside the waiters that need more than room, and calls the others back.
// It reports whether all are aside, so that none can have been served meanwhile.
func (l *Line) markStuck(room int64) (allAside bool) {
	allAside = true
	for _, w := range l.waiters {
		wasStuck := w.stuck
		w.stuck = w.Need > room
		allAside = allAside && w.stuck && wasStuck && w.stepAside == nil
		if w.stuck && w.stepAside != nil {
			w.stepAside(errStepAside)
		} else if wasStuck && !w.stuck {
			select {
			case w.resume <- struct{}{}:
			default:
			}
		}
	}
	return allAside
}
