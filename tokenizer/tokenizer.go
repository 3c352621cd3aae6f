// Package tokenizer turns text into a model's token ids and back, as Hugging Face's tokenizers library does.
//
// [Load] reads tokenizer.json, a GGUF file or a model's folder, and [New] builds a tokenizer from its [Parts].
// The vocabulary is kept in flat tables, which an [Allocator] can place inside a memory budget.
package tokenizer

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// A Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	vocabulary   *table
	model        model
	added        addedTokens
	normalizers  []normalizer
	splitters    []splitter
	post         postProcessor
	decoders     []decoder
	spelling     spelling
	encoders     sync.Pool    // of *encoder
	tablesInUse  sync.RWMutex // keeps Close from freeing the tables under a reader
	tablesMemory memory
	closed       bool
}

// An Allocator returns size bytes for a table, with any contents, and a function that frees them.
// Wherever one is asked for, nil means Go's heap.
type Allocator func(size int64) (data []byte, free func(), err error)

// InPool returns an Allocator for one tokenizer that charges a pool's budget, and waits for memory until ctx ends
// or the pool's wait limit passes. Tables that together exceed the budget fail at once with [mem.ErrTooLarge].
func InPool(ctx context.Context, pool *mem.Pool) Allocator {
	var held atomic.Int64
	return func(size int64) ([]byte, func(), error) {
		cost := pages.Span(size)
		if need := pages.Round(held.Load() + cost); need > pool.Budget() {
			return nil, nil, &mem.Error{Kind: mem.ErrTooLarge, Need: need, Stats: pool.Stats()}
		}
		block, err := pool.Alloc(ctx, size, mem.Weights)
		if err != nil {
			return nil, nil, err
		}
		held.Add(cost)
		return block.Bytes(), func() {
			held.Add(-cost)
			block.Free()
		}, nil
	}
}

// Close waits for calls in progress and frees the tables. Later calls fail with [mem.ErrClosed],
// or find nothing. Closing twice is harmless.
func (t *Tokenizer) Close() {
	t.tablesInUse.Lock()
	defer t.tablesInUse.Unlock()
	t.closed = true
	t.tablesMemory.free()
}

// TableBytes returns the size of the tables that the tokenizer allocated.
func (t *Tokenizer) TableBytes() int64 { return t.tablesMemory.size }

// Size returns one more than the highest id, added tokens included.
func (t *Tokenizer) Size() int { return max(t.vocabulary.size, t.added.size) }

// ID returns the id of a token, written as in the vocabulary.
func (t *Tokenizer) ID(token string) (id int32, ok bool) {
	t.tablesInUse.RLock()
	defer t.tablesInUse.RUnlock()
	if t.closed {
		return 0, false
	}
	id = t.idOf([]byte(token))
	return max(id, 0), id >= 0
}

func (t *Tokenizer) idOf(token []byte) int32 {
	if i := t.added.contents.find(token); i >= 0 {
		return t.added.tokens[i].id
	}
	return t.vocabulary.find(token)
}

// Token returns the token that has an id, written as in the vocabulary.
func (t *Tokenizer) Token(id int32) (token string, ok bool) {
	t.tablesInUse.RLock()
	defer t.tablesInUse.RUnlock()
	if t.closed {
		return "", false
	}
	return t.textOf(id)
}

func (t *Tokenizer) textOf(id int32) (string, bool) {
	if i, ok := t.added.indexOf(id); ok {
		return string(t.added.contents.text(int32(i))), true
	}
	return string(t.vocabulary.text(id)), t.vocabulary.has(id)
}

// IsSpecial reports whether id is a special token, such as [CLS] or <|endoftext|>.
func (t *Tokenizer) IsSpecial(id int32) bool {
	i, ok := t.added.indexOf(id)
	return ok && t.added.tokens[i].special
}

// Overhead returns how many special tokens are put around one text, or around a pair.
func (t *Tokenizer) Overhead(pair bool) (count int) {
	for _, item := range t.post.template(pair) {
		if item.sequence < 0 {
			count++
		}
	}
	return count
}
