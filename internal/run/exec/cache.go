package exec

import (
	"container/list"
	"context"
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
)

const (
	cachedSteps    = 2500
	minCachedPlans = 4
)

// PlanCache keeps the plans that were used last. Callers who want the same missing plan
// wait for one of them to make it.
type PlanCache struct {
	// The cache holds plans of MaxSteps in all. The latest MinPlans stay whatever their size, so
	// that a huge model is not planned for every run.
	MaxSteps, MinPlans int

	mu           sync.Mutex
	entries      map[string]*cached
	recent       list.List
	steps        int
	hits, misses int64
}

type cached struct {
	key     string
	root    *plan.Program
	done    chan struct{}
	element *list.Element // nil until it is made
	plan    *Prepared
	err     error
	// abandoned means that its maker's context ended, which says nothing about the plan.
	abandoned bool
}

func (c *cached) steps() int { return 2 + len(c.plan.Steps) + len(c.key)/256 }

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
		c.recent.MoveToFront(entry.element)
	}
	return entry, entry.element != nil, false
}

func (c *PlanCache) fill(ctx context.Context, entry *cached, build func() (*Prepared, error)) {
	defer func() {
		if cause := recover(); cause != nil {
			entry.err = fmt.Errorf("panic while planning: %v", cause)
		}
		entry.abandoned = entry.err != nil && ctx.Err() != nil
		c.store(entry)
		close(entry.done)
	}()
	entry.plan, entry.err = build()
}

func (c *PlanCache) store(entry *cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry.err != nil {
		delete(c.entries, entry.key)
		return
	}
	entry.element = c.recent.PushFront(entry)
	c.steps += entry.steps()
	for c.steps > c.MaxSteps && c.recent.Len() > c.MinPlans {
		c.drop(c.recent.Back().Value.(*cached))
	}
}

func (c *PlanCache) drop(entry *cached) {
	c.recent.Remove(entry.element)
	delete(c.entries, entry.key)
	c.steps -= entry.steps()
}

func (c *PlanCache) forget(root *plan.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.entries {
		if entry.root == root && entry.element != nil {
			c.drop(entry)
		}
	}
}

// Counts returns how many plans are cached, and how often one was found and was not.
func (c *PlanCache) Counts() (plans int, hits, misses int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.Len(), c.hits, c.misses
}
