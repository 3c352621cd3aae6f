package mem

import (
	"fmt"

	"github.com/ebb/ebb/internal/sys/pages"
)

// TryCharge charges the budget for size bytes, rounded up to pages, of memory that is not the
// pool's, such as a mapped file or a part of Go's heap. The pool drops idle pages to make up for
// them. It fails as [Pool.TryAlloc] does.
func (p *Pool) TryCharge(size int64) error {
	if size < 0 {
		return fmt.Errorf("mem: invalid charge of %d bytes", size)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	switch {
	case p.closed:
		return ErrClosed
	case size > p.config.Budget&^(pages.Size-1):
		return p.exhausted(ErrTooLarge, size)
	case len(p.queue) > 0 || pages.Round(size) > p.spare():
		return ErrBusy
	}
	p.external += pages.Round(size)
	p.peak = max(p.peak, p.used())
	if p.resident > p.residentLimit() {
		p.evict(p.residentLimit())
	}
	return nil
}

// Refund gives back what TryCharge charged for that size.
func (p *Pool) Refund(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.external -= min(pages.Round(max(size, 0)), p.external)
	p.freed()
}
