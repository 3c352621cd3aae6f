package generate

import (
	"cmp"
	"context"
	"slices"

	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

const (
	// A sequence starts if there is room for all that are running to write this many more tokens, or to reach their
	// limits. Most answers end long before their limit, so room for the worst case would mostly stay empty.
	horizon = 256
	// maxPadding is how many empty rows cost about as much as another step, while the weights are in memory.
	maxPadding = 2
)

// A scheduler is what the worker has learned since it last had nothing to do.
type scheduler struct {
	// ceiling, if set, is how many bytes of pages the rest of the runtime left room for when it last declined some.
	ceiling int64
	// expected is the most bytes of pages that have been foreseen.
	expected int64
	// cramped means that only the smallest steps fit.
	cramped bool
}

// A chunk is the rows that one sequence has in a step.
type chunk struct {
	*Sequence
	rows int
	// chosen is set once the writer has had the logits of its last token.
	chosen bool
}

func (e *Engine) stepSize(b *budget) stepSize {
	if e.cramped {
		return smallestStep
	}
	return b.step
}

// room returns how many bytes of pages a crowd may have, and how many its steps need beside them. A crowd does not
// displace weights, unless its oldest sequence alone would.
func (e *Engine) room() (pageBytes, stepBytes int64) {
	oldest := e.sequences[slices.IndexFunc(e.sequences, func(s *Sequence) bool { return s.state == running })]
	b := oldest.budget
	if e.pageBytes(len(oldest.tokens), b.step.rows) > b.residentRoom() {
		return b.usable / pagesShare, max(b.working, e.smallest.Load())
	}
	return b.crowdRoom(), b.weights + b.working
}

// admit starts waiting sequences, oldest first, for as long as there is room. With none running, the oldest always starts.
func (e *Engine) admit(ctx context.Context) (err error) {
	defer e.setClocks()
	for {
		at, count := slices.IndexFunc(e.sequences, e.isReady), e.count(running)
		if at < 0 || count >= e.stepSize(e.sequences[at].budget).rows/2 {
			e.full = false
			return nil
		}
		s := e.sequences[at]
		peak := e.foreseenPeak(s)
		if count > 0 {
			// Others who have waited for long may be waiting for the pages that the running sequences will free.
			room, _ := e.room()
			e.full = peak > min(room-e.holder.HeldByOthers(), cmp.Or(e.ceiling, room)) || e.rt.Admission.Pressed()
			if e.full {
				return nil
			}
		}
		started, err := e.start(ctx, s)
		e.full = !started
		if !started {
			return err
		}
		e.expected = max(e.expected, peak)
	}
}

// isReady reports whether a sequence is waiting, and is not about to find more of its prompt in the cache.
func (e *Engine) isReady(s *Sequence) bool {
	return s.state == waiting && !slices.ContainsFunc(e.sequences, func(other *Sequence) bool {
		if other.state != running {
			return false
		}
		next := other.computed/pageTokens + 1
		return next*pageTokens <= min(len(other.tokens), s.reusable()) && other.prefix(next) == s.prefix(next)
	})
}

// foreseenPeak returns the most bytes of pages in use within the horizon, if a sequence joins those that are running.
func (e *Engine) foreseenPeak(joining *Sequence) (peak int64) {
	type member struct {
		*Sequence
		held, shared int64
	}
	shared := e.cache.bytesToShare(&joining.history, joining.reusable())
	members := []member{{joining, shared, shared}}
	for _, s := range e.sequences {
		if s.state == running {
			held, shared := s.bytes()
			members = append(members, member{s, held, shared})
		}
	}
	now := e.cache.bytesInUse()
	for _, last := range members { // the peak comes just before one of them ends
		steps, bytes := min(last.remaining(), horizon), now
		for _, m := range members {
			if m.remaining() >= steps {
				bytes += e.pageBytes(len(m.tokens)+steps, m.budget.step.rows) - m.held
			} else {
				bytes -= m.held - m.shared
			}
		}
		peak = max(peak, bytes)
	}
	return peak
}

// start gives a sequence what the cache has of its tokens, and the pages for the next one.
func (e *Engine) start(ctx context.Context, s *Sequence) (started bool, err error) {
	s.state = running
	e.setClock(s, false)
	if e.rt.Admission.Pressed() { // cached pages must stay evictable until its turn has come
		_, _, err = e.alloc(ctx, exec.Demand{})
	}
	if err == nil {
		e.holder.Charge(e.cache.attach(&s.history, s.reusable()))
		started, err = e.grow(ctx, []chunk{{Sequence: s, rows: 1}})
	}
	if !started {
		if err == nil || ctx.Err() != nil { // any other error is answered for all that are running
			e.suspend(s, waiting)
		}
		return false, err
	}
	e.cache.copyPart(&s.history, s.reusable())
	if s.furthest == 0 {
		s.writer.usage.CachedTokens = s.computed
		e.counts.CachedTokens += int64(s.computed)
	}
	s.furthest = max(s.furthest, s.computed)
	return true, nil
}

func (e *Engine) alloc(ctx context.Context, d exec.Demand) (blocks []*mem.Block, missing int64, err error) {
	e.unlocked(func() { blocks, missing, err = e.holder.Alloc(ctx, d) })
	return blocks, missing, err
}

// grow gets the pages that some chunks will write, and reports whether there was room. A lone sequence waits for them.
func (e *Engine) grow(ctx context.Context, chunks []chunk) (fits bool, err error) {
	eachMissing := func(visit func(h *history, group int)) {
		for _, c := range chunks {
			for group := range c.tables {
				for range (c.computed+c.rows+pageTokens-1)/pageTokens - c.tables[group].end() {
					visit(&c.history, group)
				}
			}
		}
	}
	var demand exec.Demand
	var bytes int64
	eachMissing(func(_ *history, group int) {
		size := pages.Round(int64(e.Groups[group].Bytes))
		demand.Sizes, bytes = append(demand.Sizes, size), bytes+size
	})
	if bytes == 0 {
		return true, nil
	}
	room, stepBytes := e.room()
	total := e.cache.bytesInUse() + bytes
	if e.count(running) > 1 {
		if total > room {
			return false, nil
		}
		demand.Spare, demand.Optional = stepBytes, true
	}
	e.cache.makeRoom(bytes, room)
	blocks, missing, err := e.alloc(ctx, demand)
	if err != nil {
		return false, err
	}
	if blocks == nil {
		e.ceiling = max(total-missing, 1)
		return false, nil
	}
	eachMissing(func(h *history, group int) {
		e.cache.extend(h, group, blocks[0])
		blocks = blocks[1:]
	})
	return true, nil
}

// giveWay has the youngest running sequence give up its pages, and queue again.
func (e *Engine) giveWay() {
	for _, s := range slices.Backward(e.sequences) {
		if s.state == running {
			e.counts.GaveWay++
			e.suspend(s, waiting)
			return
		}
	}
}

// compose returns the chunks of the next step: a row for each sequence that is writing, and the rest for prompts.
func (e *Engine) compose() (chunks []chunk) {
	var readers []*Sequence
	var b *budget
	rows := 0
	for _, s := range e.sequences {
		if s.state != running {
			continue
		}
		b, rows = s.budget, rows+s.pending()
		if s.pending() == 1 {
			chunks = append(chunks, chunk{Sequence: s, rows: 1})
		} else {
			readers = append(readers, s)
		}
	}
	rows = min(rows, e.stepSize(b).rows)
	resident := e.cache.bytesInUse() <= b.residentRoom()
	if fewer := roundRowsDown(rows); resident && roundRowsUp(rows)-rows > maxPadding && fewer > len(chunks) {
		rows = fewer
	}
	// The oldest prompt and the shortest take turns, so that neither a long one nor many short ones hold up the rest.
	if e.counts.Steps%2 == 0 {
		slices.SortStableFunc(readers, func(a, b *Sequence) int { return cmp.Compare(a.pending(), b.pending()) })
	}
	rows -= len(chunks)
	for _, s := range readers {
		if rows > 0 {
			chunks = append(chunks, chunk{Sequence: s, rows: min(rows, s.pending())})
			rows -= s.pending()
		}
	}
	return chunks
}
