// Package generate writes text with a language model, for any number of callers at once.
//
// An [Engine] runs one step at a time (step.go). A step has a row for the next token of each running sequence, and a
// chunk of the prompts that are being read. The scheduler (schedule.go) decides which sequences run, within the room
// that the budget leaves for pages (budget.go). The pages hold keys and values (tables.go), and outlive their sequences
// as a cache of prefixes (cache.go). A writer turns each sequence's logits into tokens and text (writer.go).
package generate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/mem"
)

// Engine runs the sequences of one model. It is safe for concurrent use, and has a goroutine only while there is work.
type Engine struct {
	planner
	rt          *run.Runtime
	holder      *run.Holder
	cache       pageCache
	removeCache func()
	workers     sync.WaitGroup

	// The worker holds mu, except while it waits for memory or computes.
	mu sync.Mutex
	// sequences are those that have not ended or still have pages, oldest first.
	sequences []*Sequence
	working   bool
	// interrupt ends the step under way, which the worker then starts afresh.
	interrupt context.CancelFunc
	// blocked is set while the worker waits for memory, and full while the oldest waiting sequence lacks room.
	blocked, full bool
	closed        error
	counts        Stats
	scheduler
}

// Stats is a snapshot of an engine. Its fields are described where package text exports them.
type Stats struct {
	Running, Waiting, Paused                                      int
	PagesInUse, PagesCached                                       int
	BytesInUse, BytesCached                                       int64
	PromptTokens, CachedTokens, RecomputedTokens, GeneratedTokens int64
	GaveWay, Steps                                                int64
}

// New returns an engine, which must be closed.
func New(m *Model, limits CacheLimits) *Engine {
	e := &Engine{rt: m.Program.Runtime()}
	e.Model, e.body, e.head = m, half{m.Program.Program.Only([]int{0}), true}, half{m.Program.Program.Only([]int{1}), false}
	e.cache.limits, e.cache.pages = limits, map[pageKey][]*page{}
	e.holder, e.removeCache = e.rt.NewHolder(e.whileBlocked), e.rt.AddCache(&e.cache)
	return e
}

// Stats returns the engine's current figures.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.counts
	s.Running, s.Waiting, s.Paused = e.count(running), e.count(waiting), e.count(paused)
	c := &e.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	s.PagesInUse, s.PagesCached, s.BytesInUse, s.BytesCached = c.usedPages, c.idle.Len(), c.usedBytes, c.idleBytes
	return s
}

func (e *Engine) count(in state) (count int) {
	for _, s := range e.sequences {
		if s.state == in {
			count++
		}
	}
	return count
}

// Close fails all sequences, present and future, with err. It waits for the step under way, and frees all pages.
func (e *Engine) Close(err error) {
	e.mu.Lock()
	e.closed = err
	for _, s := range slices.Clone(e.sequences) {
		e.end(s, err)
	}
	e.mu.Unlock()
	e.workers.Wait()
	e.cache.close()
	e.removeCache()
	e.holder.Close()
}

// wake starts the worker, unless it is working.
func (e *Engine) wake() {
	if !e.working {
		e.working = true
		e.workers.Go(e.work)
	}
}

func (e *Engine) work() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.sweep(); e.count(running)+e.count(waiting) > 0; e.sweep() {
		// A step has a context of its own, so that no single caller can fail it.
		ctx, cancel := context.WithCancel(context.Background())
		e.interrupt = cancel
		e.step(ctx)
		cancel()
	}
	e.working, e.full, e.scheduler = false, false, scheduler{}
}

// unlocked calls f without the lock.
func (e *Engine) unlocked(f func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	f()
}

// sweep takes the pages of the sequences that have ended, or whose callers have stopped reading.
func (e *Engine) sweep() {
	e.sequences = slices.DeleteFunc(e.sequences, func(s *Sequence) bool {
		if s.ended || s.state == running && !s.NeverPauses && len(s.unread) >= s.maxUnread {
			e.suspend(s, paused)
			e.ceiling = 0
		}
		return s.ended
	})
}

// suspend turns a sequence's pages into cache. It finds them there when it runs again, unless they have been evicted.
func (e *Engine) suspend(s *Sequence, to state) {
	s.state = to
	e.holder.Release(e.cache.detach(&s.history))
}

// end ends a sequence. If it has pages, the worker takes them after the step under way.
func (e *Engine) end(s *Sequence, err error) {
	if s.ended {
		return
	}
	s.ended, s.err = true, err
	e.setClock(s, false)
	s.signal()
	if s.state != running {
		e.sequences = slices.DeleteFunc(e.sequences, func(other *Sequence) bool { return other == s })
	}
	// The step is in vain if nobody is left for it. If it waits for memory, these pages may be enough.
	anyLeft := slices.ContainsFunc(e.sequences, func(other *Sequence) bool { return other.state == running && !other.ended })
	if e.interrupt != nil && s.state == running && (e.blocked || !anyLeft) {
		e.interrupt()
	}
}

// whileBlocked surrounds the worker's waits for memory.
func (e *Engine) whileBlocked(wait func()) {
	e.setBlocked(true)
	defer e.setBlocked(false)
	wait()
}

func (e *Engine) setBlocked(blocked bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.blocked = blocked
	e.setClocks()
	if blocked && slices.ContainsFunc(e.sequences, func(s *Sequence) bool { return s.ended }) {
		e.interrupt()
	}
}

// setClocks counts the time of those sequences against the wait limit that now wait for memory.
func (e *Engine) setClocks() {
	for _, s := range e.sequences {
		e.setClock(s, e.blocked || e.full && s.state == waiting)
	}
}

// setClock starts or stops the timer that fails a sequence at the wait limit, which applies until its first token.
func (e *Engine) setClock(s *Sequence, on bool) {
	on = on && !s.answered && !s.ended
	switch {
	case on && s.clock == nil:
		s.waitingSince = time.Now()
		s.clock = time.AfterFunc(e.rt.Config.Wait-s.waited, func() { e.expire(s) })
	case !on && s.clock != nil:
		s.clock.Stop()
		s.clock, s.waited = nil, s.waited+time.Since(s.waitingSince)
	}
}

func (e *Engine) expire(s *Sequence) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.clock != nil { // or else it got its memory just in time
		busy := &mem.Error{Kind: mem.ErrBusy, Need: e.pageBytes(len(s.Prompt), s.budget.step.rows), Stats: e.rt.Pool.Stats()}
		e.end(s, fmt.Errorf("%s: %w (%w)", e.Program.Name, busy, admit.ErrExpired))
	}
}
