package tokenizer

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestBoundedReadsOnlyTheStart(t *testing.T) {
	for name, tok := range smallTokenizers() {
		for _, unit := range []string{"a", "!", " ", "\u0301", "潮"} {
			text := strings.Repeat(unit, 2*boundedTextBytes/len(unit))
			e := ebbtest.Must(tok.tokenize([]string{text}, 100, Options{MaxLength: 100, BoundMemory: true, IDsOnly: true}))
			if len(e.input.text) > boundedTextBytes || len(e.tokens) > 2*boundedWordBytes {
				t.Errorf("%s read %d bytes of %q, and holds %d tokens", name, len(e.input.text), unit, len(e.tokens))
			}
		}
	}
}

func TestBoundedAllocations(t *testing.T) {
	tokenizers, word, marks := smallTokenizers(), strings.Repeat("a", 1<<20), strings.Repeat("!", 1<<20)
	for name, texts := range map[string][]string{"ByteLevel": {word}, "Unigram": {word}, "WordPiece": {marks, marks}} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		e := ebbtest.Must(encodeTexts(tokenizers[name], texts, Options{MaxLength: 512, BoundMemory: true, IDsOnly: true}))
		runtime.ReadMemStats(&after)
		if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 8<<20 || len(e.IDs) != 512 || !e.Truncated {
			t.Errorf("%s allocated %d bytes for %d tokens, with Truncated %t", name, bytes, len(e.IDs), e.Truncated)
		}
	}
}

func TestBoundedTruncationKeepsTheTokens(t *testing.T) {
	random, word := rand.New(rand.NewPCG(6, 7)), ""
	for len(word) < 3*boundedWordBytes {
		word += []string{"a", "b", "c", "é", "abc"}[random.IntN(5)]
	}
	for name, tok := range smallTokenizers() {
		for _, text := range []string{"a b", word, "b " + word + " c", strings.Repeat("x", len(word)) + " c"} {
			got := ebbtest.Must(tok.Encode(text, Options{MaxLength: 300, BoundMemory: true}))
			equal(t, name, got, ebbtest.Must(tok.Encode(text, Options{MaxLength: 300})))
		}
	}
	tok, sparse := fromJSON(wordPieceFile), "a"+strings.Repeat(" ", boundedTextBytes)+"b"
	options := Options{MaxLength: 9, BoundMemory: true}
	cut := ebbtest.Must(tok.Encode(sparse, options))
	equal(t, "a text with few tokens", []any{tokensOf(tok, cut), cut.Truncated}, []any{"[CLS] a [SEP]", true})
	equal(t, "the next call", ebbtest.Must(tok.Encode("a", options)).Truncated, false)
	equal(t, "its windows", tokensOf(tok, ebbtest.Must(tok.Windows(sparse, 0, options))[0]), "[CLS] a b [SEP]")
}
