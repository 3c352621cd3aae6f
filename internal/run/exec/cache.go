package exec

import (
	"container/list"
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
)

// The cache holds plans of this many steps in all, a few megabytes. The latest few stay
// whatever their size, so that a huge model is not planned for every run.
const (
	cachedSteps = 2500
	leastPlans  = 4
)

// Prepared is a plan with its weights' entries in the cache.
type Prepared struct {
	*plan.Plan
	weights []*resident
	// An operator that makes one block at most needs no reservation, and may share a page.
	unreserved bool
	// Single means that it is also just one kernel, on inputs and that block.
	single bool
}

// A planCache keeps the plans that were used last. Those who want the same missing plan
// wait for one of them to make it.
type planCache struct {
	mu           sync.Mutex
	entries      map[string]*cached
	recent       list.List
	steps        int
	hits, misses int64
}

type cached struct {
	key     string
	root    *plan.Program
	made    sync.WaitGroup
	element *list.Element // nil until it is made
	plan    *Prepared
	err     error
}

func (c *cached) steps() int { return 2 + len(c.plan.Steps) + len(c.key)/256 }

func (c *planCache) get(key []byte, root *plan.Program, build func() (*Prepared, error)) (*Prepared, error) {
	c.mu.Lock()
	entry := c.entries[string(key)]
	if entry == nil {
		entry = &cached{key: string(key), root: root}
		c.make(entry, build)
		return entry.plan, entry.err
	}
	c.hits++
	made := entry.element != nil
	if made {
		c.recent.MoveToFront(entry.element)
	}
	if c.mu.Unlock(); !made {
		entry.made.Wait()
	}
	return entry.plan, entry.err
}

// make is called with the lock held, and gives it up.
func (c *planCache) make(entry *cached, build func() (*Prepared, error)) {
	if c.entries == nil {
		c.entries = map[string]*cached{}
	}
	c.entries[entry.key] = entry
	c.misses++
	entry.made.Add(1)
	c.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			entry.err = fmt.Errorf("panic while planning: %v", cause)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		defer entry.made.Done()
		if entry.err != nil {
			delete(c.entries, entry.key)
			return
		}
		entry.element = c.recent.PushFront(entry)
		for c.steps += entry.steps(); c.steps > cachedSteps && c.recent.Len() > leastPlans; {
			c.drop(c.recent.Back().Value.(*cached))
		}
	}()
	entry.plan, entry.err = build()
}

func (c *planCache) drop(entry *cached) {
	c.recent.Remove(entry.element)
	delete(c.entries, entry.key)
	c.steps -= entry.steps()
}

func (c *planCache) forget(root *plan.Program) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.entries {
		if entry.root == root && entry.element != nil {
			c.drop(entry)
		}
	}
}

// PlanCounts returns how many plans are cached, and how often one was found and was not.
func (e *Executor) PlanCounts() (plans int, hits, misses int64) {
	c := &e.plans
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.Len(), c.hits, c.misses
}
