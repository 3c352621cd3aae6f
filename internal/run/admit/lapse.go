package admit

import "time"

// An input whose owner has been away for its grace is no longer about to be run: it is a
// parameter or the like, and its share lapses. So does one that is older than mostGrace.
const (
	grace     = 250 * time.Millisecond
	mostGrace = 5 * time.Second
	lookEvery = grace / 4
)

// A burst is what has happened since a quota's queue was last empty.
type burst struct {
	crowd  int       // the queue's greatest length
	moved  time.Time // when a share last came back
	looked time.Time
	lapsed bool
}

// mostIdle returns how long a share may be idle. In a crowd, those who got in first are more
// likely slow than there to stay, unless none ever leaves or there is only one.
func (q *Quota) mostIdle(oldest time.Duration) time.Duration {
	long := min(grace*time.Duration(q.burst.crowd), oldest)
	if time.Since(q.burst.moved) > long || len(q.shares) == 1 && !q.burst.lapsed {
		return grace
	}
	return long
}

// forgetOld lets shares lapse. If a look comes late, the owners were probably not let run either.
func (q *Quota) forgetOld() {
	now, oldest, before := time.Now(), max(min(q.limit/2, mostGrace), grace), len(q.shares)
	mostIdle, passed := q.mostIdle(oldest), min(now.Sub(q.burst.looked), lookEvery)
	q.burst.looked = now
	for a, s := range q.shares {
		if a.waits.Load() > 0 || s.claimed > 0 {
			s.since, s.idle = now, 0
		} else if a.Callers.Load() == 0 {
			s.idle += min(passed, now.Sub(s.since))
		}
		if q.shares[a] = s; s.idle >= mostIdle || now.Sub(s.since) > oldest {
			q.drop(a)
		}
	}
	if len(q.shares) == before {
		return
	}
	if q.burst.lapsed = true; q.stalled == 0 && max(q.largest, q.typical) > q.free() {
		q.largest, q.typical = 0, 0 // no delay can bring that room back, and the next work says what it needs
	}
}
