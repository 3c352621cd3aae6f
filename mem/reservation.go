package mem

import (
	"context"

	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/pages"
)

// Reservation is a promise of memory to one piece of work. Work that reserves its
// peak at once never waits while it holds a part, and so cannot deadlock.
type Reservation struct {
	pool  *Pool
	size  int64
	drawn int64 // in blocks, which may add up to more than size
	left  int64 // promised and not drawn
}

// Reserve charges the budget for size bytes, rounded up to pages, without committing
// them. It waits and fails as [Pool.Alloc] does.
func (p *Pool) Reserve(ctx context.Context, size int64) (*Reservation, error) {
	return p.reserve(ctx, size, true)
}

// TryReserve is like Reserve, but returns [ErrBusy] itself instead of waiting.
func (p *Pool) TryReserve(size int64) (*Reservation, error) {
	return p.reserve(context.Background(), size, false)
}

func (p *Pool) reserve(ctx context.Context, size int64, wait bool) (*Reservation, error) {
	if err := p.obtain(ctx, &request{size: size, reserve: true}, wait); err != nil {
		return nil, err
	}
	size = pages.Round(size)
	return &Reservation{pool: p, size: size, left: size}, nil
}

// Alloc draws a block, at the cost of its size rounded up to pages. What the
// reservation does not cover comes from the pool, ahead of work not yet admitted.
func (r *Reservation) Alloc(ctx context.Context, size int64, purpose Purpose) (*Block, error) {
	q := request{size: size, purpose: purpose, from: r}
	err := r.pool.obtain(ctx, &q, true)
	return q.block, err
}

// TryAlloc is like Alloc, but returns [ErrBusy] itself instead of waiting.
func (r *Reservation) TryAlloc(size int64, purpose Purpose) (*Block, error) {
	q := request{size: size, purpose: purpose, from: r}
	err := r.pool.obtain(context.Background(), &q, false)
	return q.block, err
}

// Drawn returns the bytes of the pages that r's blocks hold.
func (r *Reservation) Drawn() int64 {
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	return r.drawn
}

// Free frees a block that r drew, and keeps its pages promised.
func (r *Reservation) Free(b *Block) { r.Cut(b, 0) }

// Cut is like [Block.Shrink] for a block that r drew, and keeps its pages promised.
func (r *Reservation) Cut(b *Block, size int64) {
	if checking.On {
		b.check()
	}
	p := r.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := b.cut(size)
	r.drawn -= idle
	back := min(idle, max(r.size-r.drawn-r.left, 0))
	r.left += back
	p.reserved += back
	p.freed()
}

// Shrink lowers the promise to size bytes, those already drawn included. Blocks stay valid.
func (r *Reservation) Shrink(size int64) {
	p := r.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	ends := r.size > 0 && size <= 0
	r.size = min(r.size, pages.Round(max(size, 0)))
	if ends {
		p.open--
	}
	if excess := max(r.left-max(r.size-r.drawn, 0), 0); excess > 0 || ends {
		r.left -= excess
		p.reserved -= excess
		p.freed()
	}
}

// Release gives back all that was not drawn. Releasing twice is harmless.
func (r *Reservation) Release() { r.Shrink(0) }
