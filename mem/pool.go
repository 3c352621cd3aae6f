// Package mem allocates memory outside the Go heap, within a budget of resident bytes.
//
// A [Pool] charges its budget for every page that a live [Block] touches, and for
// open reservations. Pages that fall idle stay resident for reuse, and go back to
// the system under pressure, on [Pool.Trim] and once they have gone unused for a
// while (see [Config.Quiet]). So holes between live blocks never fail a request.
//
// A request that fits the budget but not right now waits, first come first served.
// Blocks must not hold Go pointers, and their contents start out undefined.
package mem

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/pages"
)

const (
	// Alignment is the least alignment of every block, in bytes.
	Alignment = pages.Alignment
	// DefaultWait is how long a request waits unless [Config.Wait] says otherwise.
	DefaultWait = 10 * time.Second

	defaultQuiet = 5 * time.Second
	blocksAtOnce = 8
)

// Config describes a pool.
type Config struct {
	// Budget is the most that the pool keeps resident, in bytes.
	Budget int64
	// Wait bounds the wait for memory. Zero means DefaultWait; negative means never wait.
	Wait time.Duration
	// Slack is a part of the budget that idle pages never take, nor any request that can
	// wait for an open reservation to end. So only work that needs it alone does.
	Slack int64
	// Quiet is how long the pool must go unused before it trims itself. Zero means 5 s.
	// While the pool is in use, each page goes back once it has been idle for two to four times as long.
	Quiet time.Duration
	// Memory, if set, is where the pages come from, in place of the process's own.
	Memory Memory
	// Reclaim, if set, is asked to free about that many bytes whenever the first
	// request in line lacks them. It runs on the waiting goroutine and must not wait.
	Reclaim func(bytes int64)
}

// Memory is an address space whose pages are committed one by one, such as a GPU's.
// A pool never reads or writes it.
type Memory interface {
	// Reserve returns addresses, none of them committed, and Release gives them back with their pages.
	Reserve(size int64) ([]byte, error)
	Release(reserved []byte) error
	// Commit and Decommit take whole pages, some of which may be in that state already.
	Commit(pages []byte) error
	Decommit(pages []byte) error
}

// Pool is a budgeted allocator. It is safe for concurrent use.
type Pool struct {
	config Config

	mu       sync.Mutex
	shared   heap  // blocks that share pages
	paged    heap  // blocks of whole pages
	recent   *span // freed last, and kept whole in case the next request is for the same size
	live     int64 // bytes of pages that blocks touch
	reserved int64 // bytes promised to reservations and not yet drawn
	external int64 // bytes charged for memory that is not the pool's
	resident int64 // bytes of committed pages, live or idle
	peak     int64
	blocks   int
	open     int // reservations
	uses     [purposes]Usage
	fresh    []Block // never used, and never used again, so that freeing twice is harmless
	queue    []*request
	waits    int64
	closed   bool

	quiet  *time.Timer
	armed  bool
	active bool // something was freed since the quiet timer last fired
	ticks  int  // how often the quiet timer has found the pool in use
}

// New returns an empty pool. It maps nothing until the first request.
func New(config Config) (*Pool, error) {
	if config.Budget <= 0 {
		return nil, fmt.Errorf("mem: the budget must be positive, not %d", config.Budget)
	}
	if config.Wait == 0 {
		config.Wait = DefaultWait
	}
	if config.Quiet <= 0 {
		config.Quiet = defaultQuiet
	}
	return &Pool{config: config}, nil
}

// Budget returns the pool's limit in bytes.
func (p *Pool) Budget() int64 { return p.config.Budget }

// Alloc returns a block of size bytes. If there is too little memory it waits its turn, until
// ctx ends or the wait limit passes ([ErrBusy]). A size that the budget could never
// hold fails at once ([ErrTooLarge]).
func (p *Pool) Alloc(ctx context.Context, size int64, purpose Purpose) (*Block, error) {
	r := request{size: size, purpose: purpose}
	err := p.obtain(ctx, &r, true)
	return r.block, err
}

// TryAlloc is like Alloc, but returns [ErrBusy] itself instead of waiting.
func (p *Pool) TryAlloc(size int64, purpose Purpose) (*Block, error) {
	r := request{size: size, purpose: purpose}
	err := p.obtain(context.Background(), &r, false)
	return r.block, err
}

// available returns how many more bytes may be charged.
func (p *Pool) available() int64 { return p.config.Budget - p.used() }

func (p *Pool) used() int64 { return p.live + p.reserved + p.external }

// spare returns the bytes available to work that has not been admitted.
func (p *Pool) spare() int64 {
	if p.open > 0 {
		return max(p.available()-p.config.Slack, 0)
	}
	return p.available()
}

// place carves a block of n bytes, if its new pages cost at most limit.
// It returns neither block nor error when they cost more.
func (p *Pool) place(size, n, limit int64, purpose Purpose) (*Block, error) {
	if n == 0 {
		return &Block{pool: p}, nil
	}
	h := p.heapFor(n)
	s := h.bestFit(n)
	if s == nil {
		if pages.Round(n) > limit {
			return nil, nil
		}
		var err error
		if s, err = h.grow(n, p.regionSize(h), p.config.Memory); err != nil {
			return nil, err
		}
	}
	lo, hi := s.ownPages(s.start, s.start+n)
	if hi-lo > limit {
		return nil, nil
	}
	s = h.take(s, n)
	if hi > lo {
		p.live += hi - lo
		if err := p.commit(s.region, lo, hi); err != nil {
			p.live -= h.give(s)
			return nil, err
		}
	}
	return p.newBlock(s, size, purpose), nil
}

func (p *Pool) newBlock(s *span, size int64, purpose Purpose) *Block {
	if len(p.fresh) == 0 {
		p.fresh = make([]Block, blocksAtOnce)
	}
	b := &p.fresh[0]
	b.pool, b.span, b.data, b.purpose, p.fresh = p, s, s.region.data[s.start:s.start+size:s.start+size], purpose, p.fresh[1:]
	if checking.On && p.config.Memory == nil {
		b.guard, b.data = newGuarded(size)
	}
	p.blocks++
	p.uses[purpose].add(s.size)
	return b
}

func (p *Pool) heapFor(n int64) *heap {
	if n%pages.Size == 0 {
		return &p.paged
	}
	return &p.shared
}

// regionSize is generous, since address space is free and one region coalesces best.
func (p *Pool) regionSize(h *heap) int64 {
	switch {
	case !pages.OffHeap && p.config.Memory == nil:
		return 256 << 10
	case h == &p.shared:
		return 16 << 20
	}
	return pages.Round(2 * min(p.config.Budget, 1<<30))
}

// Close refuses new requests, fails the waiting ones with [ErrClosed] and unmaps
// what is idle. Blocks that are still out stay valid, and their memory is unmapped
// when the last of them is freed. Closing twice is harmless.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.quiet != nil {
		p.quiet.Stop()
	}
	for _, r := range p.queue {
		r.finish(ErrClosed)
	}
	p.queue = nil
	p.evict(0)
}
