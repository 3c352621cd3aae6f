package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"
)

// A model divides a word into tokens, and appends them with their spans within the word.
type model interface {
	tokenize(tokens []token, word []byte, scratch *modelScratch) ([]token, error)
}

// modelScratch is working memory that a model keeps from one word to the next.
type modelScratch struct {
	paths   []path
	symbols []symbol
	queue   minHeap
	text    []byte
}

// modelParts is what a model is built from.
type modelParts struct {
	Parts
	vocabulary *table
	scores     float64s
	memory     *memory
}

var models = map[string]func(modelParts) (model, error){
	"WordPiece": newWordPiece, "WordLevel": newWordLevel, "BPE": newBPE, scoredBPE: newBPE, "Unigram": newUnigram,
}

func (p modelParts) unknownID() (int32, error) {
	id := p.vocabulary.find([]byte(p.Model.Unknown))
	if id < 0 {
		return id, fmt.Errorf("the vocabulary lacks the unknown token %q", p.Model.Unknown)
	}
	return id, nil
}

// byteTokens has the ids of <0x00> to <0xFF>, or -1 for those that the vocabulary lacks.
type byteTokens [256]int32

// byteTokens returns nil unless the model falls back to bytes.
func (p modelParts) byteTokens() *byteTokens {
	if !p.Model.ByteFallback {
		return nil
	}
	ids := new(byteTokens)
	for b := range ids {
		ids[b] = p.vocabulary.find(fmt.Appendf(nil, "<0x%02X>", b))
	}
	return ids
}

// cover reports whether each byte of text has a token.
func (ids *byteTokens) cover(text []byte) bool {
	return ids != nil && !slices.ContainsFunc(text, func(b byte) bool { return ids[b] < 0 })
}

func tokenAt(id int32, start, end int) token {
	return token{id: id, Span: Span{int32(start), int32(end)}}
}

// wordPiece takes the longest token that matches, again and again. If none does, the whole word is unknown.
type wordPiece struct {
	vocabulary *table
	unknown    int32
	prefix     []byte
	maxChars   int
}

func newWordPiece(p modelParts) (model, error) {
	unknown, err := p.unknownID()
	return &wordPiece{p.vocabulary, unknown, []byte(p.Model.Prefix), cmp.Or(p.Model.MaxWordChars, 100)}, err
}

func (m *wordPiece) tokenize(tokens []token, word []byte, _ *modelScratch) ([]token, error) {
	if len(word) > m.maxChars && utf8.RuneCount(word) > m.maxChars {
		return append(tokens, tokenAt(m.unknown, 0, len(word))), nil
	}
	if id := m.vocabulary.find(word); id >= 0 {
		return append(tokens, tokenAt(id, 0, len(word))), nil
	}
	before := len(tokens)
	var prefix []byte
	for start := 0; start < len(word); prefix = m.prefix {
		id, length := m.vocabulary.longestMatch(prefix, word[start:])
		if length == 0 {
			return append(tokens[:before], tokenAt(m.unknown, 0, len(word))), nil
		}
		tokens = append(tokens, tokenAt(id, start, start+length))
		start += length
	}
	return tokens, nil
}

// wordLevel has one token for each word.
type wordLevel struct {
	vocabulary *table
	unknown    int32
}

func newWordLevel(p modelParts) (model, error) {
	unknown, err := p.unknownID()
	return &wordLevel{p.vocabulary, unknown}, err
}

func (m *wordLevel) tokenize(tokens []token, word []byte, _ *modelScratch) ([]token, error) {
	id := m.vocabulary.find(word)
	if id < 0 {
		id = m.unknown
	}
	return append(tokens, tokenAt(id, 0, len(word))), nil
}
