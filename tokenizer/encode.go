package tokenizer

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/ebb/ebb/mem"
)

// ErrInvalidUTF8 is wrapped by the error for a text that is not UTF-8. [strings.ToValidUTF8] repairs such a text.
var ErrInvalidUTF8 = errors.New("invalid UTF-8")

// Options says how to encode. The zero value adds the special tokens and cuts nothing off.
// The truncation and padding that a file asks for are ignored.
type Options struct {
	// MaxLength, if positive, limits an encoding's tokens, special ones included. Texts lose their
	// ends, and the longer text of a pair loses first.
	MaxLength int
	// KeepFirst truncates only the second text of a pair.
	KeepFirst bool
	// OmitSpecial leaves out the special tokens that go around the text, such as [CLS] and [SEP].
	OmitSpecial bool
	// SpecialAsText encodes special tokens that occur in the text as ordinary characters.
	SpecialAsText bool
	// IDsOnly fills in only IDs, TypeIDs and Truncated, which is faster and takes less memory.
	IDsOnly bool
}

// An Encoding is a model's input. Each of its slices has an element for each token.
type Encoding struct {
	IDs     []int32
	TypeIDs []int32
	// Offsets has the bytes of its text that a token stands for.
	Offsets []Span
	// Special marks the tokens that were put around the texts. They have empty offsets, and -1 in Words and Sequences.
	Special []bool
	// Words numbers the words of each text from 0.
	Words []int32
	// Sequences is 0 for a token of the first text, and 1 for one of the second.
	Sequences []int8
	// Truncated says that the encoding lacks a part of the text.
	Truncated bool
}

// A Span is the bytes text[Start:End].
type Span struct{ Start, End int32 }

// Encode encodes one text.
func (t *Tokenizer) Encode(text string, options Options) (*Encoding, error) {
	return t.encode([]string{text}, options)
}

// EncodePair encodes two texts as one input, such as a query and a document.
func (t *Tokenizer) EncodePair(first, second string, options Options) (*Encoding, error) {
	return t.encode([]string{first, second}, options)
}

// Windows encodes all of a text in windows of at most options.MaxLength tokens. Each has its own special
// tokens, and repeats the last overlap tokens of the window before it. Offsets refer to the whole text.
func (t *Tokenizer) Windows(text string, overlap int, options Options) ([]*Encoding, error) {
	return t.windows([]string{text}, overlap, options)
}

// PairWindows is like [Tokenizer.Windows] for the second text, and puts all of the first in every window.
func (t *Tokenizer) PairWindows(first, second string, overlap int, options Options) ([]*Encoding, error) {
	return t.windows([]string{first, second}, overlap, options)
}

func (t *Tokenizer) encode(texts []string, options Options) (*Encoding, error) {
	limit, err := t.textLimit(len(texts) == 2, options)
	if err != nil {
		return nil, err
	}
	needed := limit
	if len(texts) == 2 { // how a pair is truncated depends on which text is longer
		needed = math.MaxInt
	}
	e, err := t.tokenize(texts, needed, options)
	if err != nil {
		return nil, err
	}
	defer e.release()
	first, second := e.sequences()
	truncated := len(first)+len(second) > limit
	if truncated {
		keep := min(len(first), limit)
		switch {
		case len(texts) == 1:
		case options.KeepFirst && len(first) >= limit:
			return nil, fmt.Errorf("the first text has %d tokens, and both must fit in %d", len(first), limit)
		case options.KeepFirst:
		case len(first) > len(second):
			keep = max(limit-len(second), limit-limit/2)
		default:
			keep = min(len(first), limit/2)
		}
		first, second = first[:keep], second[:limit-keep]
	}
	encoding := e.assemble(first, second)
	encoding.Truncated = truncated
	return encoding, nil
}

func (t *Tokenizer) windows(texts []string, overlap int, options Options) ([]*Encoding, error) {
	limit, err := t.textLimit(len(texts) == 2, options)
	if err != nil {
		return nil, err
	}
	e, err := t.tokenize(texts, math.MaxInt, options)
	if err != nil {
		return nil, err
	}
	defer e.release()
	first, second := e.sequences()
	moving := &first
	if len(texts) == 2 {
		moving, limit = &second, limit-len(first)
	}
	all := *moving
	if overlap < 0 || len(all) > limit && overlap >= limit {
		return nil, fmt.Errorf("a window holds %d tokens of the text, so it cannot overlap the next by %d", max(limit, 0), overlap)
	}
	var windows []*Encoding
	for start := 0; ; start += limit - overlap {
		*moving = all[start : start+min(limit, len(all)-start)]
		window := e.assemble(first, second)
		window.Truncated = len(all) > limit
		windows = append(windows, window)
		if len(all)-start <= limit {
			return windows, nil
		}
	}
}

// textLimit returns how many tokens of an encoding may come from the texts.
func (t *Tokenizer) textLimit(pair bool, options Options) (int, error) {
	if options.MaxLength <= 0 {
		return math.MaxInt, nil
	}
	overhead := t.Overhead(pair)
	if options.OmitSpecial {
		overhead = 0
	}
	if options.MaxLength < overhead {
		return 0, fmt.Errorf("the %d special tokens do not fit in a length of %d", overhead, options.MaxLength)
	}
	return options.MaxLength - overhead, nil
}

// A token is one result of the model. Its span is first within its word, and then within the caller's text.
type token struct {
	id, word int32
	Span
	leading, trailing int32 // the bytes of white space at its ends, which the post-processor may trim
}

// An encoder is the working memory of one call.
type encoder struct {
	*Tokenizer
	options  Options
	source   string // the text being tokenized
	tokens   []token
	boundary int // where the tokens of the second text start
	needed   int // tokenizing stops once there are more tokens than this
	words    int32
	err      error

	input      buffer
	normalized [2]buffer
	stages     []stage // one for each splitter
	scratch    modelScratch
}

const (
	maxTextBytes = 1 << 26 // normalizing can multiply a length, which must still fit in a Span
	// maxPooledBytes is the longest text whose encoder is kept for another call.
	maxPooledBytes = 1 << 15
)

// tokenize returns an encoder that holds the texts' tokens, or more than needed of them. The caller releases it.
func (t *Tokenizer) tokenize(texts []string, needed int, options Options) (*encoder, error) {
	for _, text := range texts {
		if err := checkText(text); err != nil {
			return nil, err
		}
	}
	t.tablesInUse.RLock()
	defer t.tablesInUse.RUnlock()
	if t.closed {
		return nil, mem.ErrClosed
	}
	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = &encoder{Tokenizer: t, stages: make([]stage, len(t.splitters))}
	}
	e.options, e.needed, e.tokens, e.boundary = options, needed, e.tokens[:0], -1
	for i, text := range texts {
		if i == 1 {
			e.boundary = len(e.tokens)
		}
		e.source, e.words = text, 0
		e.splitAdded(e.input.load(text, !options.IDsOnly), &t.added.raw, e.normalizeAndSplit)
	}
	return e, e.err
}

func checkText(text string) error {
	if len(text) > maxTextBytes {
		return fmt.Errorf("a text of %d bytes is longer than the limit of %d", len(text), maxTextBytes)
	}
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

func (e *encoder) release() {
	e.source = ""
	if cap(e.input.text) <= maxPooledBytes {
		e.encoders.Put(e)
	}
}

func (e *encoder) done() bool { return len(e.tokens) > e.needed || e.err != nil }

func (e *encoder) sequences() (first, second []token) {
	if e.boundary < 0 {
		return e.tokens, nil
	}
	return e.tokens[:e.boundary], e.tokens[e.boundary:]
}

func (e *encoder) normalizeAndSplit(p piece) {
	e.splitAdded(e.normalize(p), &e.added.normalized, func(p piece) { e.split(p, 0) })
}

// split passes a piece to the splitter with that index, or to the model after the last of them.
func (e *encoder) split(p piece, index int) {
	switch {
	case len(p.text) == 0 || e.done():
	case index < len(e.splitters):
		e.splitters[index](e, p, index)
	default:
		start := len(e.tokens)
		e.tokens, e.err = e.model.tokenize(e.tokens, p.text, &e.scratch)
		e.finishWord(p, e.tokens[start:])
	}
}

// finishWord numbers the tokens of the word p, and finds where in the caller's text they came from.
func (e *encoder) finishWord(p piece, tokens []token) {
	if e.options.IDsOnly {
		return
	}
	for i := range tokens {
		t := &tokens[i]
		if e.post.trim {
			t.leading, t.trailing = spacesAround(p.text[t.Start:t.End])
		}
		t.word, t.Span = e.words, Span{p.origins[t.Start].Start, p.origins[t.End-1].End}
	}
	e.words++
}
