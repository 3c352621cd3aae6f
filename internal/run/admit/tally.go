package admit

import (
	"sync/atomic"
	"time"
)

// Tally counts waits.
type Tally struct{ waiting, ended, nanoseconds atomic.Int64 }

func (t *Tally) begin() time.Time {
	t.waiting.Add(1)
	return time.Now()
}

func (t *Tally) end(began time.Time) {
	t.waiting.Add(-1)
	t.ended.Add(1)
	t.nanoseconds.Add(int64(time.Since(began)))
}

// Read returns how many are waiting, how many have waited, and for how long in all.
func (t *Tally) Read() (waiting int, ended int64, sum time.Duration) {
	return int(t.waiting.Load()), t.ended.Load(), time.Duration(t.nanoseconds.Load())
}
