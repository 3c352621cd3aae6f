package tokenizer

import (
	"bytes"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/ebb/ebb/mem"
)

// A token is one result of the model. Its span is first within its word, and then within the caller's text.
type token struct {
	id, word int32
	Span
	leading, trailing int32 // the characters of white space at its ends, which the post-processor may trim
}

// An encoder is the working memory of one call.
type encoder struct {
	*Tokenizer
	options  Options
	texts    []string
	trusted  []Span // see EncodePrompt
	tokens   []token
	boundary int // where the tokens of the text being read start
	words    int32
	err      error

	// Reading a text stops once it has given more than needed tokens, and then lookAhead more words.
	needed, lookAhead int
	// shortened means that Options.BoundMemory left the end of a text unread.
	shortened bool

	input      buffer
	normalized [2]buffer
	latest     int // the one of those that was written last
	edits      []edit
	stages     []stage // one for each splitter
	scratch    modelScratch
}

const (
	// These keep every position within a Span.
	maxTextBytes       = 1 << 26
	maxNormalizedBytes = 1 << 28
	// maxPooledBytes is the longest text whose encoder is kept for another call.
	maxPooledBytes = 1 << 15
	// minPrefixBytes is how much of a long text is read at first when only its start is needed.
	minPrefixBytes = 1 << 13
	// minLookAhead is more words than a normalizer or a pre-tokenizer looks ahead.
	minLookAhead = 16

	// The limits of Options.BoundMemory:
	boundedTextBytes, boundedBytesPerToken = 1 << 18, 64
	boundedWordBytes                       = 1 << 14
	// wordLookAhead is how many tokens must follow those that are kept from the start of a word.
	wordLookAhead = 64
	// maxCountedTokens is how far the texts of a pair are counted to find the longer one.
	maxCountedTokens = 1 << 14
)

// tokenize returns an encoder with each text's tokens, or more than needed of them. The caller releases it.
func (t *Tokenizer) tokenize(texts []string, needed int, options Options) (*encoder, error) {
	for _, text := range texts {
		if err := checkUTF8(text); err != nil {
			return nil, err
		}
	}
	e := t.newEncoder(texts, options)
	return e, e.run(needed)
}

func (t *Tokenizer) newEncoder(texts []string, options Options) *encoder {
	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = &encoder{Tokenizer: t, stages: make([]stage, len(t.splitters))}
		for i := range e.stages {
			e.stages[i] = stage{encoder: e, index: i}
		}
	}
	e.options, e.texts = options, append(e.texts[:0], texts...)
	return e
}

func checkUTF8(text string) error {
	if utf8.ValidString(text) {
		return nil
	}
	for i := 0; ; {
		r, size := utf8.DecodeRuneInString(text[i:])
		if r == utf8.RuneError && size == 1 {
			return fmt.Errorf("%w at byte %d of the text", ErrInvalidUTF8, i)
		}
		i += size
	}
}

func (e *encoder) run(needed int) error {
	e.tablesInUse.RLock()
	defer e.tablesInUse.RUnlock()
	if e.closed {
		return mem.ErrClosed
	}
	e.tokens, e.needed, e.shortened = e.tokens[:0], needed, false
	for _, text := range e.texts {
		e.boundary = len(e.tokens)
		if limit := max(boundedTextBytes, boundedBytesPerToken*min(e.options.MaxLength, maxTextBytes)); e.isBounded() && len(text) > limit {
			for !startsRune(text[limit]) {
				limit--
			}
			text, e.shortened = text[:limit], true
		}
		e.readStart(text)
	}
	return e.err
}

// readStart reads ever longer prefixes of text until it has the tokens that are needed, so that truncating a long text costs
// little. The end of a prefix may differ from the whole text, so its tokens count only if enough words follow them.
func (e *encoder) readStart(text string) {
	if e.needed < len(text) {
		for end := max(minPrefixBytes, 8*e.needed); end < min(len(text)/2, maxTextBytes) && !e.done(); end *= 4 {
			for !startsRune(text[end]) {
				end--
			}
			e.read(text[:end], minLookAhead+max(e.added.raw.longest, e.added.normalized.longest))
		}
	}
	if !e.done() {
		e.read(text, 0)
	}
}

func (e *encoder) read(text string, lookAhead int) {
	if len(text) > maxTextBytes {
		e.fail(fmt.Errorf("a text of %d bytes is longer than the limit of %d", len(text), maxTextBytes))
		return
	}
	e.tokens, e.words, e.lookAhead = e.tokens[:e.boundary], 0, lookAhead
	e.splitAdded(e.input.load(text, !e.options.IDsOnly), &e.added.raw, func(p piece) {
		e.splitAdded(e.normalize(p), &e.added.normalized, func(p piece) { e.split(p, 0) })
	})
}

func (e *encoder) release() {
	clear(e.texts)
	e.trusted = nil
	if cap(e.input.text) <= maxPooledBytes && e.err == nil {
		e.encoders.Put(e)
	}
}

// fail keeps the first error, which ends the call.
func (e *encoder) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *encoder) isBounded() bool { return e.options.BoundMemory && e.needed < math.MaxInt }

func (e *encoder) hasEnough() bool { return len(e.tokens)-e.boundary > e.needed }

func (e *encoder) done() bool { return e.hasEnough() && e.lookAhead <= 0 || e.err != nil }

func (e *encoder) sequences() (first, second []token) {
	if len(e.texts) == 1 {
		return e.tokens, nil
	}
	return e.tokens[:e.boundary], e.tokens[e.boundary:]
}

// split passes a piece to the splitter with that index, or to the model after the last of them.
func (e *encoder) split(p piece, index int) {
	switch {
	case len(p.text) == 0 || e.done():
	case index < len(e.splitters):
		e.splitters[index](&e.stages[index], p)
	case e.hasEnough():
		// An added token further on could take in any amount of white space, so that does not count.
		if len(bytes.TrimLeftFunc(p.text, isWrittenSpace)) > 0 && string(p.text) != "▁" {
			e.lookAhead--
		}
	default:
		start := len(e.tokens)
		if len(p.text) <= boundedWordBytes || !e.isBounded() || !e.tokenizeStart(p.text) {
			e.tokens, e.err = e.model.tokenize(e.tokens, p.text, &e.scratch)
		}
		e.finishWord(p, e.tokens[start:], false)
	}
}

// tokenizeStart looks for a prefix of a huge word that has all the tokens that are needed, and reports whether it
// found one and so ended the text. BPE and Unigram take tens of bytes for each byte of a word.
func (e *encoder) tokenizeStart(word []byte) bool {
	for end := boundedWordBytes; end < len(word); end *= 2 {
		for !startsRune(word[end]) {
			end--
		}
		tokens, err := e.model.tokenize(e.tokens, word[:end], &e.scratch)
		if err != nil || len(tokens)-e.boundary-wordLookAhead > e.needed {
			e.tokens, e.err, e.lookAhead = tokens, err, 0
			return true
		}
	}
	return false
}

// finishWord numbers the tokens of the word p, and finds where in the caller's text they came from.
func (e *encoder) finishWord(p piece, tokens []token, added bool) {
	if e.options.IDsOnly {
		return
	}
	for i := range tokens {
		t := &tokens[i]
		if e.post.trim && added {
			t.leading, t.trailing = spacesAround(p.text)
		} else if e.post.trim {
			t.leading, t.trailing = spacesAround(e.vocabulary.text(t.id))
		}
		t.word, t.Span = e.words, Span{p.origins[t.Start].Start, p.origins[t.End-1].End}
	}
	e.words++
}
