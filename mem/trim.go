package mem

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
)

// Trim gives every idle page back to the system.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evict(0)
}

// commit backs the newly live pages [lo, hi), after dropping idle ones to make up
// for them. Under a loose budget the cache may exceed the peak by a quarter at most,
// so that changing sizes do not make it creep up to the budget.
func (p *Pool) commit(r *region, lo, hi int64) error {
	fresh := r.use(lo, hi)
	if fresh == 0 {
		return nil
	}
	need := max(p.peak, p.live)
	if limit := min(p.residentLimit(), need+need/4) - fresh; p.resident > limit {
		p.evict(limit)
	}
	if err := r.commit(lo, hi); err != nil {
		return fmt.Errorf("mem: %w to commit %d bytes: %w", ErrRefused, fresh, err)
	}
	p.resident += fresh
	return nil
}

// residentLimit returns the most that live and idle pages may add up to, unless the live ones alone are more.
func (p *Pool) residentLimit() int64 { return p.config.Budget - p.config.Slack - p.external }

// evict drops idle pages until at most limit bytes are resident, and unmaps regions
// that are left with nothing. It starts with the largest spans, which best fit uses last.
func (p *Pool) evict(limit int64) {
	p.settle()
	for _, h := range [...]*heap{&p.paged, &p.shared} {
		for c := classes - 1; c >= classOf(pages.Size) && p.resident > limit; c-- {
			for s := h.lists[c]; s != nil && p.resident > limit; s = s.next {
				lo, hi := s.wholePages()
				p.resident -= s.region.decommit(lo, hi, p.resident-limit)
			}
		}
		h.regions = slices.DeleteFunc(h.regions, func(r *region) bool {
			size := int64(len(r.data))
			if !r.first.free || r.first.size != size {
				return false
			}
			left := r.count(0, size)
			if left > 0 && limit > 0 || r.memory.Release(r.data) != nil {
				return false
			}
			p.resident -= left
			h.unlink(r.first)
			return true
		})
	}
}

func (p *Pool) armQuietTimer() {
	p.armed, p.active = true, false
	if p.quiet == nil {
		p.quiet = time.AfterFunc(p.config.Quiet, p.tick)
	} else {
		p.quiet.Reset(p.config.Quiet)
	}
}

// A pool in use is swept at every second tick of the quiet timer. A page goes back at the second
// sweep that finds it idle, so work that repeats within two ticks never faults its pages in again.
const ticksPerSweep = 2

// tick trims a pool that was not used since the last tick, and sweeps one that was.
func (p *Pool) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.active || p.closed {
		p.armed = false
		p.evict(0)
		return
	}
	p.ticks++
	if p.ticks%ticksPerSweep == 0 {
		p.sweep()
	}
	p.armQuietTimer()
}

// sweep gives back the pages that have been idle since the sweep before.
func (p *Pool) sweep() {
	p.settle()
	for _, h := range [...]*heap{&p.paged, &p.shared} {
		for c := h.nextClass(classOf(pages.Size)); c < classes; c = h.nextClass(c + 1) {
			for s := h.lists[c]; s != nil; s = s.next {
				p.resident -= s.region.sweep(s.wholePages())
			}
		}
	}
}
