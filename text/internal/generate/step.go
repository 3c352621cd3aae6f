package generate

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/mem"
)

// step starts the sequences that there is room for, and runs the model once for all that are running.
func (e *Engine) step(ctx context.Context) {
	err := e.admit(ctx)
	var chunks []chunk
	for fits := false; !fits && err == nil && e.count(running) > 0; {
		chunks = e.compose()
		fits, err = e.grow(ctx, chunks)
		if !fits && err == nil {
			chunks = nil
			e.giveWay()
			e.sweep() // the one that gave way may have ended meanwhile
		}
	}
	if err == nil && chunks != nil {
		err = e.runChunks(ctx, chunks)
	}
	if err != nil && ctx.Err() == nil {
		e.recoverFrom(err)
	}
}

// recoverFrom answers the error of a step. No sequence fails for memory that its company has taken.
func (e *Engine) recoverFrom(err error) {
	switch lacksMemory := errors.Is(err, mem.ErrOutOfMemory); {
	case lacksMemory && e.count(running) > 1:
		e.giveWay()
		e.ceiling = max(e.cache.bytesInUse(), 1)
	case errors.Is(err, mem.ErrBusy): // it and other holders were waiting for each other
		e.giveWay()
	case lacksMemory && !e.cramped:
		e.cramped = true
	default:
		for _, s := range slices.Clone(e.sequences) {
			if s.state == running {
				e.end(s, err)
			}
		}
	}
}

// runChunks computes a step whose pages are there, and passes on its tokens.
func (e *Engine) runChunks(ctx context.Context, chunks []chunk) (err error) {
	b := chunks[0].budget
	r := &stepRun{Engine: e, chunks: chunks, logitRows: e.stepSize(b).logitRows}
	// Smaller plans are made for the pages that are expected, so that growing seldom needs new ones.
	if inUse := e.cache.bytesInUse(); inUse > b.residentRoom() {
		r.bodyLimit, r.headLimit = b.limits(max(inUse, min(e.expected, b.usable/pagesShare)))
	}
	e.unlocked(func() { err = r.run(ctx) })
	e.counts.Steps++
	for _, c := range chunks {
		if err == nil || c.chosen {
			e.advance(c)
		}
		c.deliver()
	}
	return err
}

// advance records that a chunk has been computed.
func (e *Engine) advance(c chunk) {
	again := min(c.rows, max(c.furthest-c.computed, 0))
	e.counts.RecomputedTokens += int64(again)
	e.counts.PromptTokens += int64(max(min(c.computed+c.rows, len(c.Prompt))-c.computed-again, 0))
	e.holder.Release(e.cache.advance(&c.history, c.rows))
	c.furthest = max(c.furthest, c.computed)
	if w := c.writer; c.chosen && len(c.tokens) < len(c.Prompt)+w.usage.CompletionTokens {
		c.tokens = append(c.tokens, w.latest)
		e.counts.GeneratedTokens++
	}
}

// A stepRun is the part of a step that runs without the engine's lock.
type stepRun struct {
	*Engine
	chunks               []chunk
	logitRows            int
	bodyLimit, headLimit int64
	wanted               []wantedRow
}

// A wantedRow is a row that needs logits.
type wantedRow struct {
	chunk         *chunk
	row, position int
}

func (r *stepRun) run(ctx context.Context) (err error) {
	s := r.holder.Scope(ctx)
	defer func() { err = cmp.Or(err, s.Close()) }()
	return r.Model.run(s, r.body, r.layOut(), r.bodyLimit, func(states []float32) error {
		for wanted := range slices.Chunk(r.wanted, r.logitRows) {
			if err := r.write(s, wanted, states); err != nil {
				return err
			}
			states = states[len(wanted)*r.Config.Hidden:]
		}
		return nil
	})
}

// layOut returns the body's inputs, lists the wanted rows, and tells the attention operator where the pages are.
func (r *stepRun) layOut() *stepInputs {
	rows := 0
	for i := range r.chunks {
		c := &r.chunks[i]
		for position := max(c.computed, c.reusable()); position < c.computed+c.rows; position++ {
			r.wanted = append(r.wanted, wantedRow{c, rows + position - c.computed, position})
		}
		rows += c.rows
	}
	in := bodyInputs(roundRowsUp(rows), len(r.wanted))
	for i, w := range r.wanted {
		in.wanted[i] = int32(w.row)
	}
	for row := rows; row < len(in.tokens); row++ {
		in.sequences[row], in.adapters[row] = -1, -1
	}
	row, groups := 0, len(r.Groups)
	tables := make([]op.PageTable, 0, groups*len(r.chunks))
	r.Cache.Sequences = r.Cache.Sequences[:0]
	for i, c := range r.chunks {
		for position := c.computed; position < c.computed+c.rows; position++ {
			in.tokens[row], in.positions[row], in.sequences[row], in.adapters[row] = c.tokens[position], int32(position), int32(i), int32(c.Adapter)
			row++
		}
		for group := range c.tables {
			tables = append(tables, c.tables[group].PageTable)
		}
		r.Cache.Sequences = append(r.Cache.Sequences, tables[i*groups:][:groups])
	}
	return in
}

// write computes the logits of some rows, whose hidden states come first in states, and gives them to the writers.
func (r *stepRun) write(s *run.Scope, wanted []wantedRow, states []float32) error {
	rows, vocabulary := roundRowsUp(len(wanted)), r.Config.Vocabulary
	in := &stepInputs{states: states[:rows*r.Config.Hidden], headAdapters: make([]int32, rows)}
	for i := range in.headAdapters {
		in.headAdapters[i] = int32(wanted[min(i, len(wanted)-1)].chunk.Adapter)
	}
	return r.Model.run(s, r.head, in, r.headLimit, func(logits []float32) error {
		for i, w := range wanted {
			c, row := w.chunk, logits[i*vocabulary:][:vocabulary]
			if w.position+1 < len(c.tokens) {
				c.writer.score(row)
				continue
			}
			finish, err := r.limitAfterNext(s.Context(), c.Sequence)
			if err != nil {
				return err
			}
			c.writer.choose(row, finish)
			c.chosen = true
		}
		return nil
	})
}

// limitAfterNext returns the limit that a sequence reaches with its next token, or "".
func (r *stepRun) limitAfterNext(ctx context.Context, s *Sequence) (Finish, error) {
	if s.remaining() <= 1 {
		return FinishLength, nil
	}
	fits, _, err := r.holds(ctx, s.budget, len(s.tokens)+2)
	if !fits {
		return FinishBudget, err
	}
	return "", err
}
