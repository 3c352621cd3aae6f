package exec

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
)

// Beyond its allowance, the cache may take one part in cacheShare of the budget, up to maxCacheBytes.
const (
	cacheShare    = 16
	maxCacheBytes = 8 << 20
)

// PlanCache keeps the plans that were used last. Callers who want the same missing plan wait for
// one of them to make it. What the plans take beyond an allowance is charged to the budget while
// that has memory to spare, and is the first thing that pressure evicts.
type PlanCache struct {
	// MaxBytes bounds the Go heap that the plans keep.
	MaxBytes int64

	executor       *Executor
	allowance      int64
	mu             sync.Mutex
	entries        map[string]*cached
	recent         list.List
	latestLarge    *cached
	bytes, charged int64
	hits, misses   int64
}

func (c *PlanCache) init(e *Executor, allowance int64) {
	c.executor, c.allowance, c.MaxBytes = e, allowance, allowance+min(e.config.Budget/cacheShare, maxCacheBytes)/garbageFactor
}

type cached struct {
	key     string
	root    *plan.Program
	done    chan struct{}
	element *list.Element // nil until it is made
	plan    *Prepared
	bytes   int64
	err     error
	// abandoned means that its maker's context ended or that it put planning off, which says nothing about the plan.
	abandoned bool
}

// entryBytes is the Go heap that the cache's own records of one plan take.
const entryBytes = 384

// get returns the plan for a key, and calls build if nobody has made it or is making it.
func (c *PlanCache) get(ctx context.Context, key []byte, root *plan.Program, build func() (*Prepared, error)) (*Prepared, error) {
	for {
		entry, ready, missing := c.lookUp(key, root)
		if missing {
			c.fill(ctx, entry, build)
		}
		if ready || missing {
			return entry.plan, entry.err
		}
		select {
		case <-entry.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if !entry.abandoned {
			return entry.plan, entry.err
		}
	}
}

// lookUp returns the entry for a key. If it was missing, the caller must fill it.
func (c *PlanCache) lookUp(key []byte, root *plan.Program) (entry *cached, ready, missing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry = c.entries[string(key)]
	if entry == nil {
		if c.entries == nil {
			c.entries = map[string]*cached{}
		}
		entry = &cached{key: string(key), root: root, done: make(chan struct{})}
		c.entries[entry.key] = entry
		c.misses++
		return entry, false, true
	}
	c.hits++
	if entry.element != nil {
		c.touch(entry)
	}
	if entry == c.latestLarge {
		c.settleCharge() // after an eviction
	}
	return entry, entry.element != nil, false
}

func (c *PlanCache) fill(ctx context.Context, entry *cached, build func() (*Prepared, error)) {
	defer func() {
		if cause := recover(); cause != nil {
			entry.err = fmt.Errorf("panic while planning: %v", cause)
		}
		entry.abandoned = entry.err != nil && ctx.Err() != nil || errors.Is(entry.err, errBacklog)
		c.store(entry)
		close(entry.done)
	}()
	entry.plan, entry.err = build()
}

func (c *PlanCache) store(entry *cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(entry.err, errBacklog) {
		c.misses-- // it will be asked for again
	}
	if entry.err != nil || c.MaxBytes == 0 {
		delete(c.entries, entry.key)
		return
	}
	entry.element, entry.bytes = c.recent.PushFront(entry), entryBytes+int64(len(entry.key))+entry.plan.Bytes()
	c.bytes += entry.bytes
	c.touch(entry)
	c.trim(c.MaxBytes)
	if !c.settleCharge() {
		c.trim(c.allowance + c.charged/garbageFactor)
		c.settleCharge()
	}
}

// touch makes an entry the last to be evicted.
func (c *PlanCache) touch(entry *cached) {
	c.recent.MoveToFront(entry.element)
	if entry.bytes > c.allowance/2 {
		c.latestLarge = entry
	}
}

// trim drops the oldest plans until the others take at most that many bytes. The latest large plan
// stays and does not count, or a huge model would be planned again for every run. Its runs leave
// a part of the budget free for it.
func (c *PlanCache) trim(bytes int64) {
	if c.latestLarge != nil {
		bytes += c.latestLarge.bytes - c.allowance/2
	}
	for at := c.recent.Back(); at != nil && c.bytes > bytes; {
		entry := at.Value.(*cached)
		at = at.Prev()
		if entry != c.latestLarge {
			c.drop(entry)
		}
	}
}

func (c *PlanCache) drop(entry *cached) {
	c.recent.Remove(entry.element)
	delete(c.entries, entry.key)
	c.bytes -= entry.bytes
	if c.latestLarge == entry {
		c.latestLarge = nil
	}
}

// settleCharge makes the charge to the budget match the plans, and reports whether there was memory for that.
func (c *PlanCache) settleCharge() bool {
	pool, owed := c.executor.Pool, c.executor.heapCharge(c.bytes, c.allowance)
	if owed < c.charged {
		pool.Refund(c.charged - owed)
	} else if owed > c.charged && pool.TryCharge(owed-c.charged) != nil {
		return false
	}
	c.charged = owed
	return true
}

func (c *PlanCache) chargedBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.charged
}

// evict gives the budget back all that the cache has of it, and reports whether that was anything.
func (c *PlanCache) evict() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	charged := c.charged
	if charged > 0 {
		c.trim(c.allowance)
		c.executor.Pool.Refund(charged)
		c.charged = 0
	}
	return charged > 0
}

func (c *PlanCache) forget(root *plan.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.entries {
		if entry.root == root && entry.element != nil {
			c.drop(entry)
		}
	}
	c.settleCharge()
}

// has reports whether a plan is ready.
func (c *PlanCache) has(key []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[string(key)]
	return entry != nil && entry.element != nil
}

// Bytes returns the Go heap that the cached plans take.
func (c *PlanCache) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}

// Counts returns how many plans are cached, and how often one was found and was not.
func (c *PlanCache) Counts() (plans int, hits, misses int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.Len(), c.hits, c.misses
}

// ChargeFor returns what the budget is charged if the cache is asked to keep plans of that many bytes.
func (c *PlanCache) ChargeFor(bytes int64) int64 {
	return c.executor.heapCharge(min(bytes, c.MaxBytes), c.allowance)
}
