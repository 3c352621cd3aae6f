package mem

import "fmt"

// Purpose says what a block is for.
type Purpose uint8

// The purposes that a pool counts apart.
const (
	Weights     Purpose = iota // a model's constants
	Activations                // inputs, outputs and the values in between
	Scratch                    // a kernel's working memory
	purposes
)

func (p Purpose) String() string {
	if p >= purposes {
		return fmt.Sprintf("purpose(%d)", uint8(p))
	}
	return [...]string{"weights", "activations", "scratch"}[p]
}

// Usage is the bytes in blocks of one purpose, now and at their highest.
type Usage struct {
	Bytes, Peak int64
}

func (u *Usage) add(n int64) {
	u.Bytes += n
	u.Peak = max(u.Peak, u.Bytes)
}

// Stats is a snapshot of a pool. Sizes are in bytes.
type Stats struct {
	Budget   int64
	Used     int64 // pages that blocks touch, plus Reserved and what TryCharge has charged
	Peak     int64 // the highest that Used has been
	Reserved int64 // promised to reservations and not yet drawn
	Resident int64 // committed pages, idle ones included
	Mapped   int64 // address space
	Blocks   int   // blocks not yet freed
	Waiting  int   // requests in the queue
	Waits    int64 // requests that have had to wait

	uses [purposes]Usage
}

// For returns the usage of one purpose.
func (s Stats) For(p Purpose) Usage {
	if p >= purposes {
		return Usage{}
	}
	return s.uses[p]
}

// Stats returns the pool's current figures.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats()
}

func (p *Pool) stats() Stats {
	p.settle()
	s := Stats{
		Budget: p.config.Budget, Used: p.used(), Peak: p.peak, Reserved: p.reserved,
		Resident: p.resident, Blocks: p.blocks, Waiting: len(p.queue), Waits: p.waits, uses: p.uses,
	}
	for _, h := range [...]*heap{&p.paged, &p.shared} {
		for _, r := range h.regions {
			s.Mapped += int64(len(r.data))
		}
	}
	return s
}
