package exec

import (
	"sync"

	"github.com/ebb/ebb/mem"
)

// Collector frees memory, for eager tensors and for runs alike. With a threshold it does so in
// batches, and a request that lacks memory flushes the batch.
type Collector struct {
	// Postpone, if set, is handed what runs free, to free it later.
	Postpone  func(free func())
	threshold int64

	mu     sync.Mutex
	batch  []garbage
	bytes  int64
	closed bool
}

// Garbage is a block, or the part of it beyond keep bytes.
type garbage struct {
	block       *mem.Block
	from        *mem.Reservation // that drew it, or nil
	keep, bytes int64
}

func (g garbage) free() {
	if g.from != nil {
		g.from.Cut(g.block, g.keep)
	} else {
		g.block.Free()
	}
}

// Free frees a block that nothing uses any more.
func (c *Collector) Free(b *mem.Block) { c.add(garbage{block: b, bytes: int64(len(b.Bytes()))}) }

func (c *Collector) collect(g garbage) {
	if c.Postpone == nil {
		c.add(g)
		return
	}
	later := g // keeps g off the heap
	c.Postpone(func() { c.add(later) })
}

func (c *Collector) add(g garbage) {
	if c.threshold <= 0 {
		g.free()
		return
	}
	c.mu.Lock()
	c.batch, c.bytes = append(c.batch, g), c.bytes+max(g.bytes, mem.Alignment)
	full := c.bytes >= c.threshold || c.closed
	c.mu.Unlock()
	if full {
		c.Flush()
	}
}

// Flush frees the batch so far, and reports whether there was one.
func (c *Collector) Flush() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	freed := len(c.batch) > 0
	for _, g := range c.batch {
		g.free()
	}
	clear(c.batch)
	c.batch, c.bytes = c.batch[:0], 0
	return freed
}

// Close frees the batch, and from now on whatever comes.
func (c *Collector) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.Flush()
}
