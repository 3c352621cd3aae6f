package mem

import (
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/pages"
)

// Block is a piece of memory from a [Pool]. It stays valid until it is freed,
// even if its pool is closed first.
type Block struct {
	pool    *Pool
	span    *span // nil once freed, and for an empty block
	data    []byte
	guard   *guarded
	purpose Purpose
}

// Bytes returns the block's memory, which must not be used after Free.
func (b *Block) Bytes() []byte { return b.data }

// Free gives the block back and wakes the requests that now fit. It never waits.
// Freeing twice is harmless.
func (b *Block) Free() { b.Shrink(0) }

// detach ends a block that has a span, and returns that, whose pages still count as live.
func (b *Block) detach() *span {
	if checking.On && b.guard != nil {
		fillPoison(b.data)
	}
	s := b.span
	b.span, b.data = nil, nil
	b.pool.blocks--
	b.pool.uses[b.purpose].add(-s.size)
	return s
}

// Shrink gives back the whole pages beyond the first size bytes. A block that
// shares its pages with others keeps its size.
func (b *Block) Shrink(size int64) {
	if checking.On {
		b.check()
	}
	p := b.pool
	p.mu.Lock()
	if size <= 0 && b.span != nil && len(p.queue) == 0 && !p.closed {
		p.settle()
		p.recent = b.detach()
	} else {
		b.cut(size)
	}
	p.freed()
	p.mu.Unlock()
}

// cut returns the bytes of pages that the block no longer holds.
func (b *Block) cut(size int64) int64 {
	p, s, keep := b.pool, b.span, pages.Round(max(size, 0))
	switch {
	case s == nil:
		return 0
	case keep == 0:
		return p.give(p.heapFor(s.size), b.detach())
	case s.size%pages.Size != 0 || keep >= s.size:
		return 0
	}
	if checking.On && b.guard != nil {
		fillPoison(b.data[keep:])
	}
	b.data = b.data[:keep:keep]
	p.uses[b.purpose].add(keep - s.size)
	return p.give(&p.paged, p.paged.split(s, keep))
}

// settle gives the span that was freed last back to its heap. Whatever counts the free bytes does this first.
func (p *Pool) settle() {
	if s := p.recent; s != nil {
		p.recent = nil
		p.give(p.heapFor(s.size), s)
	}
}

func (p *Pool) give(h *heap, s *span) int64 {
	idle := h.give(s)
	p.live -= idle
	return idle
}

// freed follows everything that frees memory.
func (p *Pool) freed() {
	if p.closed {
		p.evict(0)
		return
	}
	if len(p.queue) > 0 {
		p.grant()
	}
	p.active = true
	if !p.armed {
		p.armQuietTimer()
	}
}
