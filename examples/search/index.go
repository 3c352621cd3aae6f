package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ebb/ebb/text"
)

const (
	// minCandidates is how many of the nearest passages the reranker reads, unless more are asked for.
	minCandidates = 20
	// overlap is how many tokens each window of a long passage repeats, so that no phrase is only seen in halves.
	overlap = 32
)

// Vectors of unit length make a dot product the cosine. Documents are not trusted to hold special tokens.
var embedOptions = []text.Option{text.WithNormalize(true), text.WithSpecialAsText(), text.WithWindows(overlap)}

// An entry is a passage, or one window of a long passage, with its vector.
type entry struct {
	passage
	vector []float32
}

type match struct {
	passage
	score float32
}

// An index compares a question with every entry, which suits up to some hundred thousand of them.
type index struct {
	embedder, reranker *text.Model
	entries            []entry
}

func newIndex(ctx context.Context, embedder, reranker *text.Model, passages []passage) (*index, error) {
	texts := make([]string, len(passages))
	for i, p := range passages {
		texts[i] = p.text
	}
	embeddings, err := embedder.Embed(ctx, texts, embedOptions...)
	if err != nil {
		return nil, err
	}
	x := &index{embedder: embedder, reranker: reranker}
	for i, p := range passages {
		for _, w := range embeddings[i].Windows {
			line := p.line + strings.Count(p.text[:w.Start], "\n")
			x.entries = append(x.entries, entry{passage{p.file, line, p.text[w.Start:w.End]}, w.Vector})
		}
	}
	return x, nil
}

// search returns the passages that answer a question best, best first.
func (x *index) search(ctx context.Context, question string, count int) ([]match, error) {
	embeddings, err := x.embedder.Embed(ctx, []string{question}, embedOptions...)
	if err != nil {
		return nil, err
	}
	candidates := x.nearest(embeddings[0].Vector, max(count, minCandidates))
	texts := make([]string, len(candidates))
	for i, c := range candidates {
		texts[i] = c.text
	}
	rankings, err := x.reranker.Rerank(ctx, question, texts, text.WithSpecialAsText())
	if err != nil {
		return nil, err
	}
	matches := make([]match, min(count, len(rankings)))
	for i := range matches {
		matches[i] = match{candidates[rankings[i].Index].passage, rankings[i].Score}
	}
	return matches, nil
}

func (x *index) nearest(vector []float32, count int) []match {
	matches := make([]match, len(x.entries))
	for i, e := range x.entries {
		matches[i].passage = e.passage
		for j, element := range vector {
			matches[i].score += element * e.vector[j]
		}
	}
	slices.SortStableFunc(matches, func(a, b match) int { return cmp.Compare(b.score, a.score) })
	return matches[:min(count, len(matches))]
}
