package exec

import (
	"cmp"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// A weightCache holds each weight once, for all plans and runs. Runs pin what they read,
// and pressure evicts the rest, the least recently used first.
type weightCache struct {
	mu       sync.Mutex
	programs map[*plan.Program]map[plan.WeightKey]*resident
	clock    uint64 // counts the calls of pin, to order weights by their last use
	idle     int64  // the bytes that are in memory and not pinned
	memory   device.Memory
}

// A resident is a weight's entry, whether or not it is in memory.
type resident struct {
	plan.WeightKey
	pins int
	used uint64
	// These are set under the cache's lock, and do not change while it is pinned.
	block *mem.Block
	parts []part
}

func (r *resident) size() int64 { return pages.Round(int64(r.Bytes())) }

func (c *weightCache) entries(root *plan.Program, weights []plan.Weight) []*resident {
	if len(weights) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.programs == nil {
		c.programs = map[*plan.Program]map[plan.WeightKey]*resident{}
	}
	if c.programs[root] == nil {
		c.programs[root] = map[plan.WeightKey]*resident{}
	}
	known, out := c.programs[root], make([]*resident, len(weights))
	for i, w := range weights {
		if known[w.WeightKey] == nil {
			known[w.WeightKey] = &resident{WeightKey: w.WeightKey}
		}
		out[i] = known[w.WeightKey]
	}
	return out
}

// pin keeps weights from being evicted, and returns the bytes of those that are not in memory.
func (c *weightCache) pin(weights []*resident) (missing int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	for _, r := range weights {
		if r.block == nil {
			missing += r.size()
		} else if r.pins == 0 {
			c.idle -= r.size()
		}
		r.pins, r.used = r.pins+1, c.clock
	}
	return missing
}

func (c *weightCache) unpin(weights []*resident) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range weights {
		r.pins--
		if r.pins == 0 && r.block != nil {
			c.idle += r.size()
		}
	}
}

// pinnedBytes returns the bytes of those of some weights that a run keeps in memory.
func (c *weightCache) pinnedBytes(weights []*resident) (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range weights {
		if r.pins > 0 && r.block != nil {
			bytes += r.size()
		}
	}
	return bytes
}

// idleBytes returns how much evict could free.
func (c *weightCache) idleBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle
}

// allocate gives each pinned weight a block, if it has none.
func (c *weightCache) allocate(weights []*resident, from *mem.Reservation, alloc func(size int64) (*mem.Block, error)) error {
	for _, r := range weights {
		c.mu.Lock()
		allocated := r.block != nil
		c.mu.Unlock()
		if allocated {
			continue
		}
		b, err := alloc(int64(r.Bytes()))
		if err != nil {
			return err
		}
		c.mu.Lock()
		if r.block == nil {
			r.block, r.parts = b, partsOf(r, c.memory)
		} else { // a call inside another run was quicker
			from.Free(b)
		}
		c.mu.Unlock()
	}
	return nil
}

// drop frees a weight that is not pinned.
func (c *weightCache) drop(r *resident) {
	if r.block != nil {
		c.idle -= r.size()
		r.block.Free()
		r.block, r.parts = nil, nil
	}
}

// evict frees about that many bytes, if it can, and reports whether it freed any.
func (c *weightCache) evict(bytes int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var idle []*resident
	for _, known := range c.programs {
		for _, r := range known {
			if r.pins == 0 && r.block != nil {
				idle = append(idle, r)
			}
		}
	}
	slices.SortFunc(idle, func(a, b *resident) int { return cmp.Compare(a.used, b.used) })
	for i := 0; i < len(idle) && bytes > 0; i++ {
		bytes -= idle[i].size()
		c.drop(idle[i])
	}
	return len(idle) > 0
}

func (c *weightCache) forget(root *plan.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.programs[root] {
		c.drop(r)
	}
	delete(c.programs, root)
}

// ResidentWeights returns the bytes of a program's weights that are in memory.
func (e *Executor) ResidentWeights(program *plan.Program) (bytes int64) {
	c := &e.weights
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.programs[program] {
		if r.block != nil {
			bytes += r.size()
		}
	}
	return bytes
}
