package card

import (
	"slices"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

// One event covers work on up to this many spans, unless another stream needs to wait for it sooner.
const spansPerEvent = 64

// A stream records which memory its unfinished work uses. The allocator reuses a freed block at once,
// and a plan reuses its arena, while kernels that use that memory are still queued. This is safe
// within one stream, which runs in order. Work on another stream must first wait for the event that
// follows the last such kernel.
type stream struct {
	id     int
	handle driver.Handle
	// pending holds the batches that may not have run yet, and open the spans used since the last batch.
	pending []batch
	open    []span
	closed  int // batches so far
	// Awaited is, for each other stream, how many of its batches this one runs after.
	awaited [3]int
}

type batch struct {
	event driver.Handle
	spans []span
}

func anyOverlap(a, b []span) bool {
	return slices.ContainsFunc(a, func(s span) bool { return slices.ContainsFunc(b, s.overlaps) })
}

// claim makes the next work on s wait for other streams' work on the same spans. The caller holds
// c.mu.
func (c *Card) claim(s *stream, spans []span) error {
	for _, other := range c.streams() {
		if other == s || c.config.NoReuseWait && s == &c.up {
			continue
		}
		if anyOverlap(other.open, spans) {
			if err := c.mark(other); err != nil {
				return err
			}
		}
		forgotten := other.closed - len(other.pending)
		for i := len(other.pending) - 1; i >= max(s.awaited[other.id]-forgotten, 0); i-- {
			if !anyOverlap(other.pending[i].spans, spans) {
				continue
			}
			// What came before gets its own event, so that the next copy need not wait for this work too.
			if err := c.mark(s); err != nil {
				return err
			}
			s.awaited[other.id] = forgotten + i + 1
			if err := c.cuda.Check("order its streams", c.cuda.StreamWaitEvent(s.handle, other.pending[i].event, 0)); err != nil {
				return err
			}
		}
	}
	if len(s.open) >= spansPerEvent {
		if err := c.mark(s); err != nil {
			return err
		}
	}
	s.open = append(s.open, spans...)
	return nil
}

// mark closes a stream's open work with an event, and forgets the batches that have run.
func (c *Card) mark(s *stream) error {
	if len(s.open) == 0 {
		return nil
	}
	for len(s.pending) > 0 {
		status := c.cuda.QueryEvent(s.pending[0].event)
		if status == driver.NotReady {
			break
		} else if status != 0 {
			return c.cuda.Check("run its work", status)
		}
		c.idle, s.pending = append(c.idle, s.pending[0].event), s.pending[1:]
	}
	event, err := c.newEvent()
	if err != nil {
		return err
	}
	s.pending, s.open, s.closed = append(s.pending, batch{event, s.open}), nil, s.closed+1
	return c.cuda.Check("record an event", c.cuda.RecordEvent(event, s.handle))
}

func (c *Card) newEvent() (event driver.Handle, err error) {
	if last := len(c.idle) - 1; last >= 0 {
		event, c.idle = c.idle[last], c.idle[:last]
		return event, nil
	}
	err = c.cuda.Check("make an event", c.cuda.CreateEvent(&event, driver.EventWithoutTiming))
	if err == nil {
		c.events = append(c.events, event)
	}
	return event, err
}

// locked runs calls that queue work.
func (c *Card) locked(calls func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.withContext(calls)
}
