package mem

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
)

// A request asks for a block or a reservation. The first try, joining the queue and
// every free happen under one lock, and a free serves the waiters itself. So no
// wake-up is missed and no newcomer takes what was freed for a waiter.
type request struct {
	size    int64
	purpose Purpose
	reserve bool         // only promise the bytes
	from    *Reservation // the admitted work that asks, which goes before the rest

	block *Block
	err   error
	done  bool
	wake  chan struct{} // signalled when done, and on reaching the head of the queue
}

func (r *request) finish(err error) {
	r.done, r.err = true, err
	r.signal()
}

func (r *request) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// credit is the part of the request that was promised beforehand.
func (r *request) credit() int64 {
	if r.from == nil {
		return 0
	}
	return min(r.from.left, pages.Round(r.size))
}

func (p *Pool) obtain(ctx context.Context, r *request, wait bool) error {
	if r.size < 0 || r.purpose >= purposes {
		return fmt.Errorf("mem: invalid request for %d bytes of %v", r.size, r.purpose)
	}
	p.mu.Lock()
	var err error
	switch {
	case p.closed:
		err = ErrClosed
	case r.size > p.config.Budget&^(pages.Size-1):
		err = p.exhausted(ErrTooLarge, r.size)
	case p.mayPass(r) && p.try(r):
		err = r.err
	case !wait:
		err = ErrBusy
	default:
		queued := *r // keeps the fast path's request off the heap
		err = p.await(ctx, &queued)
		r.block = queued.block
	}
	p.mu.Unlock()
	return err
}

// mayPass reports whether r has no waiter ahead of it, or takes nothing from them.
func (p *Pool) mayPass(r *request) bool {
	return len(p.queue) == 0 || r.credit() >= r.size || r.from != nil && p.queue[0].from == nil
}

// try serves r if there is memory for it, and reports whether it is settled.
func (p *Pool) try(r *request) bool {
	n := pages.Span(r.size)
	if r.reserve || r.from != nil {
		n = pages.Round(r.size)
	}
	if s := p.recent; s != nil && s.size == n && !r.reserve && r.from == nil {
		r.block, p.recent = p.newBlock(s, r.size, r.purpose), nil
		return true
	}
	p.settle()
	if r.reserve {
		if n > p.spare() {
			return false
		}
		p.reserved, p.open = p.reserved+n, p.open+int(min(n, 1))
	} else {
		credit, limit := r.credit(), p.spare()
		if r.from != nil {
			limit = p.available() + credit
		}
		r.block, r.err = p.place(r.size, n, limit, r.purpose)
		if r.block == nil {
			return r.err != nil
		}
		if r.from != nil {
			r.from.drawn += n
			r.from.left -= credit
			p.reserved -= credit
		}
	}
	p.peak = max(p.peak, p.used())
	return true
}

// await queues r and returns once it is settled. The lock is held on entry and exit.
func (p *Pool) await(ctx context.Context, r *request) error {
	r.wake = make(chan struct{}, 1)
	at := len(p.queue)
	for r.from != nil && at > 0 && p.queue[at-1].from == nil {
		at--
	}
	p.queue = slices.Insert(p.queue, at, r)
	p.reclaim(r)
	if r.done {
		return r.err
	}

	p.waits++
	limit := time.NewTimer(p.config.Wait)
	defer limit.Stop()
	for expired := false; !r.done; {
		if expired {
			at := slices.Index(p.queue, r)
			p.queue = slices.Delete(p.queue, at, at+1)
			err := context.Cause(ctx)
			if err == nil {
				err = p.exhausted(ErrBusy, r.size)
			}
			p.grant()
			return err
		}
		p.mu.Unlock()
		select {
		case <-r.wake:
		case <-ctx.Done():
			expired = true
		case <-limit.C:
			expired = true
		}
		p.mu.Lock()
		p.reclaim(r)
	}
	return r.err
}

// reclaim lets the pool's owner free memory for r, if it is first in line.
func (p *Pool) reclaim(r *request) {
	if r.done || p.queue[0] != r || p.config.Reclaim == nil {
		return
	}
	short := p.shortfall()
	p.mu.Unlock()
	defer p.mu.Lock()
	p.config.Reclaim(short)
}

// grant serves waiters in order, and stops at the first that does not fit.
func (p *Pool) grant() {
	for len(p.queue) > 0 {
		head := p.queue[0]
		if !p.try(head) {
			head.signal()
			return
		}
		p.queue = slices.Delete(p.queue, 0, 1)
		head.finish(head.err)
	}
}

// Shortfall returns how many bytes the first waiting request lacks, or 0 if none waits.
func (p *Pool) Shortfall() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shortfall()
}

func (p *Pool) shortfall() int64 {
	if len(p.queue) == 0 {
		return 0
	}
	head := p.queue[0]
	return max(pages.Round(head.size)-head.credit()-p.available(), 1)
}
