package exec

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// A Cache holds blocks that nobody is using and that can be computed again, such as the keys and values of finished
// prompts. Pressure evicts them before plans and weights. Its methods are called under the admission controller's
// lock, so they must neither wait nor call the controller.
type Cache interface {
	// IdleBytes returns how much Evict could free.
	IdleBytes() int64
	// Evict frees about that many bytes, if it can, and reports whether it freed any.
	Evict(bytes int64) bool
}

// cacheList is replaced whole when it changes, since every request for memory may read it.
type cacheList struct {
	changing sync.Mutex
	current  atomic.Pointer[[]Cache]
}

func (l *cacheList) all() []Cache {
	if list := l.current.Load(); list != nil {
		return *list
	}
	return nil
}

func (l *cacheList) change(edit func([]Cache) []Cache) {
	l.changing.Lock()
	defer l.changing.Unlock()
	l.current.Store(new(edit(slices.Clone(l.all()))))
}

func (l *cacheList) idleBytes() (bytes int64) {
	for _, c := range l.all() {
		bytes += c.IdleBytes()
	}
	return bytes
}

func (l *cacheList) evict(bytes int64) bool {
	return slices.ContainsFunc(l.all(), func(c Cache) bool { return c.Evict(bytes) })
}

// AddCache lets pressure evict from a cache, until remove is called.
func (e *Executor) AddCache(c Cache) (remove func()) {
	e.caches.change(func(list []Cache) []Cache { return append(list, c) })
	return func() {
		e.caches.change(func(list []Cache) []Cache {
			return slices.DeleteFunc(list, func(other Cache) bool { return other == c })
		})
	}
}

// Demand is a request for several blocks at once, each of whole pages.
type Demand struct {
	Sizes []int64
	// Spare is how much more must be free or evictable beside them, for the run that will use them.
	Spare int64
	// Optional means that the caller can do with less. If nothing is running and the demand does not fit, it is
	// then answered with what is free, and does not wait for somebody's tensors to go.
	Optional bool
}

// AllocAll waits for all the blocks of a demand, and charges them to the job's account. If it declines an optional
// demand, it returns how many bytes were missing and no blocks.
func (e *Executor) AllocAll(j *Job, d Demand) (blocks []*mem.Block, missing int64, err error) {
	j.begin(e, nil)
	for _, size := range d.Sizes {
		j.Keeps += pages.Round(size)
	}
	allocator := &demandAllocator{job: j, sizes: d.Sizes}
	j.Allocator, j.Need = allocator, j.Keeps+d.Spare
	if !d.Optional {
		j.MinNeed = j.Need
	}
	err = j.injectedFault()
	if err == nil {
		err = j.Admission.Acquire(j.Context, &j.Call)
	}
	kept := j.Keeps
	if err != nil || j.State != admit.Granted {
		kept, missing = 0, j.Need-j.Offer
	}
	j.Finish(kept)
	return allocator.blocks, missing, err
}

// A demandAllocator gets all of its blocks or none.
type demandAllocator struct {
	job    *Job
	sizes  []int64
	blocks []*mem.Block
}

// TryAlloc implements admit.Allocator.
func (a *demandAllocator) TryAlloc() (bool, error) {
	j := a.job
	if j.Need > j.free() {
		return false, nil
	}
	for _, size := range a.sizes {
		allocated, err := j.forNewWork(size, func() error {
			b, err := j.Pool.TryAlloc(pages.Round(size), mem.Activations)
			if err == nil {
				a.blocks = append(a.blocks, b)
			}
			return err
		})
		if !allocated {
			for _, b := range a.blocks {
				b.Free()
			}
			a.blocks = nil
			return false, err
		}
	}
	return true, nil
}
