package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// A spanPass takes a block's queries over the part of a span that they see. Its positions count from the first of its pages.
type spanPass struct {
	*queryBlock
	span, start, end int // start and end are positions of the sequence
	pages            [][]byte
	scores           kernel.Matrix
	wide             []float32 // scratch for float32 lines, or nil if the queries are too few

	// The queries are divided into tiles of one height.
	count, height int
}

func (b *queryBlock) passOver(c *target.Call, span, slot int) spanPass {
	p := spanPass{queryBlock: b, span: span, count: b.tokens * b.group, scores: kernel.Matrix{Data: b.scores.floats(c, slot), Stride: scoreStride}}
	firstPage := max(b.firstSeen(b.position)/op.PageTokens, span*spanPages)
	p.start, p.end = firstPage*op.PageTokens, min(b.position+b.tokens, (span+1)*spanTokens)
	p.pages = b.table.Pages[firstPage-b.table.First : ceilDiv(p.end, op.PageTokens)-b.table.First]
	p.height = evenPartSize(p.count, kernel.TileRows, 1)
	if p.count >= minQueriesToWiden {
		p.wide = b.widened.floats(c, slot)
	}
	return p
}

// seenBy returns the range of positions that some of the queries see. It may be empty.
func (p *spanPass) seenBy(first, rows int) (from, to int) {
	within := func(position int) int { return min(max(position, p.start), p.end) - p.start }
	return within(p.firstSeen(p.position + first/p.group)), within(p.position + (first+rows-1)/p.group + 1)
}

// score multiplies the queries by the keys. Meanwhile it prefetches the values.
func (p *spanPass) score(queries kernel.Matrix) {
	keysAt, valuesAt := p.offsets(p.head)
	step := len(p.pages)
	if p.wide != nil {
		step = 1 // which stays in the first-level cache
	}
	for page := 0; page < len(p.pages); page += step {
		keys := kernel.Lines{Pages: p.pages[page:][:step], Offset: keysAt}
		ahead := kernel.Lines{Pages: keys.Pages, Offset: valuesAt}
		if p.wide != nil {
			p.isa.WidenLines(p.wide, p.Size, keys, ahead)
			keys = kernel.Lines{Pages: [][]byte{tensor.Raw(p.wide)}, Wide: true}
		}
		for first := 0; first < p.count; first += p.height {
			rows := min(p.height, p.count-first)
			if from, to := p.seenBy(first, rows); from < (page+step)*op.PageTokens && page*op.PageTokens < to {
				p.isa.ScoreKeys(p.scores.From(first, page*op.PageTokens), queries.From(first, 0), rows, p.Size, keys, ahead)
			}
		}
	}
}

// weigh turns the scores into weights, which are zero for the positions that a query does not see.
func (p *spanPass) weigh(states kernel.Matrix) {
	for first := 0; first < p.count; first += p.height {
		rows := min(p.height, p.count-first)
		from, to := p.seenBy(first, rows)
		if from == to {
			continue
		}
		from, to = from/op.PageTokens*op.PageTokens, roundUp(to, op.PageTokens)
		for r := first; r < first+rows; r++ {
			seenFrom, seenTo := p.seenBy(r, 1)
			hide(p.scores.From(r, 0).Data[from:seenFrom])
			hide(p.scores.From(r, 0).Data[seenTo:to])
		}
		p.isa.ExtendSoftmax(states.From(first, 0), p.scores.From(first, from), rows, to-from)
	}
}

func hide(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}

// mix adds the weighted values to the states, a strip at a time. Meanwhile it prefetches the next keys.
func (p *spanPass) mix(states kernel.Matrix) {
	const stripElements = op.PageTokens * kernel.LineElements
	var widePages [spanPages][]byte
	for i := 0; i < len(p.pages) && p.wide != nil; i++ {
		widePages[i] = tensor.Raw(p.wide[i*stripElements:])
	}
	_, valuesAt := p.offsets(p.head)
	ahead := p.nextKeys()
	for col := 0; col < p.Size; col += kernel.LineElements {
		values := kernel.Lines{Pages: p.pages, Offset: valuesAt + col*kernel.LineBytes}
		if p.wide != nil {
			p.isa.WidenLines(p.wide, op.PageTokens, values, ahead)
			values = kernel.Lines{Pages: widePages[:len(p.pages)], Wide: true}
		}
		for first := 0; first < p.count; first += p.height {
			rows := min(p.height, p.count-first)
			if from, to := p.seenBy(first, rows); from < to {
				p.isa.MixValues(states.From(first, kernel.SoftmaxValues+col), p.scores.From(first, 0), rows, from, to, values, ahead)
			}
		}
		ahead.Offset += op.PageTokens * kernel.LineBytes
	}
}

// nextKeys guesses which keys this thread reads next: those of the partition's next span, or else of the next
// partition, or else of the next head. The result has at least as many pages as the pass.
func (p *spanPass) nextKeys() kernel.Lines {
	keysAt, _ := p.offsets(p.head)
	_, end := p.spans(0)
	next := p.span + partitions
	switch {
	case next < end:
	case p.span%partitions+1 < min(end, partitions):
		next = p.span%partitions + 1
	default:
		next, keysAt = 0, keysAt+p.HeadBytes()
	}
	first := min(max(next*spanPages-p.table.First, 0), len(p.table.Pages)-len(p.pages))
	return kernel.Lines{Pages: p.table.Pages[first:], Offset: keysAt}
}
