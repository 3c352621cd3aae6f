package tokenizer

import (
	"errors"
	"fmt"
	"math"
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
	// BoundMemory makes the working memory of a call that truncates depend on MaxLength alone, whatever the text.
	// It reads at most 256 KiB of a text (or 64 bytes for each token of MaxLength, if that is more), and divides only the
	// start of a word of over 16 KiB into tokens. For such texts the ids may differ from Hugging Face's, and Truncated is set.
	BoundMemory bool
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
	e, err := t.tokenize(texts, limit, options)
	if err != nil {
		return nil, err
	}
	defer e.release()
	first, second := e.sequences()
	if min(len(first), len(second)) > limit && limit%2 == 1 && !options.KeepFirst {
		// The odd token goes to the longer text, so both have to be counted to their ends.
		counted := math.MaxInt
		if options.BoundMemory {
			counted = max(limit, maxCountedTokens)
		}
		if err := e.run(counted); err != nil {
			return nil, err
		}
		first, second = e.sequences()
	}
	truncated := len(first)+len(second) > limit
	if truncated {
		keep := min(len(first), limit)
		switch {
		case len(texts) == 1:
		case options.KeepFirst && len(first) >= limit:
			return nil, fmt.Errorf("the first text leaves the second none of the %d tokens", limit)
		case options.KeepFirst:
		case len(first) > len(second):
			keep = max(limit-len(second), limit-limit/2)
		default:
			keep = min(len(first), limit/2)
		}
		first, second = first[:keep], second[:limit-keep]
	}
	encoding := e.assemble(first, second)
	encoding.Truncated = truncated || e.shortened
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
