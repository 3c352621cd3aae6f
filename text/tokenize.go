package text

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/tokenizer"
)

// Tokenize returns all the tokens of a text as it is, with the special ones added and nothing cut off.
// Of the options, it heeds [WithSpecialAsText].
func (m *Model) Tokenize(text string, options ...Option) (*tokenizer.Encoding, error) {
	o, err := m.resolve(options)
	if err != nil {
		return nil, err
	}
	encoding, err := m.tokenizer.Encode(text, tokenizer.Options{SpecialAsText: o.specialAsText})
	return encoding, inputError(err)
}

// inputError marks an error of the tokenizer as the caller's.
func inputError(err error) error {
	if err == nil || errors.Is(err, ebb.ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrInput, err)
}

// isSpace is what Python's str.strip removes, which sentence-transformers applies to each text.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func strip(text string) string { return strings.TrimFunc(text, isSpace) }

// encode tokenizes one text or a pair, as a document with a single part or with a part for each window.
func (m *Model) encode(o *options, texts ...string) (*document, error) {
	settings := tokenizer.Options{MaxLength: o.maxTokens, SpecialAsText: o.specialAsText, IDsOnly: !o.windows && m.kind != Tagger, BoundMemory: true}
	var err error
	encodings := make([]*tokenizer.Encoding, 1)
	switch {
	case o.windows && len(texts) == 1:
		encodings, err = m.tokenizer.Windows(texts[0], o.overlap, settings)
	case o.windows:
		encodings, err = m.tokenizer.PairWindows(texts[0], texts[1], o.overlap, settings)
	case len(texts) == 1:
		encodings[0], err = m.tokenizer.Encode(texts[0], settings)
	default:
		encodings[0], err = m.tokenizer.EncodePair(texts[0], texts[1], settings)
	}
	if err != nil {
		return nil, inputError(err)
	}
	return m.newDocument(o, encodings)
}

func (m *Model) newDocument(o *options, encodings []*tokenizer.Encoding) (*document, error) {
	d := &document{encodings: encodings, Usage: Usage{Truncated: !o.windows && encodings[0].Truncated}}
	if count := len(encodings[0].IDs); d.Truncated && o.refuseLong && count < o.maxTokens {
		return nil, fmt.Errorf("%w: it has more bytes than are read for %d tokens", ErrTooLong, o.maxTokens)
	} else if d.Truncated && o.refuseLong {
		return nil, fmt.Errorf("%w: it has more than %d tokens", ErrTooLong, o.maxTokens)
	}
	for _, e := range encodings {
		// The graph would refuse these too, but there they would fail the whole batch.
		if err := m.encoder.Check(e.IDs, e.TypeIDs); err != nil {
			return nil, inputError(err)
		}
		p := &part{}
		p.IDs, p.Types = e.IDs, e.TypeIDs
		d.parts = append(d.parts, p)
		d.Tokens += len(e.IDs)
	}
	return d, nil
}

// encodePrompted tokenizes a text to embed, after its prompt.
func (m *Model) encodePrompted(o *options, text string) (*document, error) {
	if o.windows {
		return m.encodeWindows(o, text)
	}
	d, err := m.encode(o, m.lowercase(strip(*o.prompt+text)))
	if err != nil || *o.prompt == "" || !m.sentence.SkipsPrompt {
		return d, err
	}
	prompt, err := m.promptTokens(o)
	d.parts[0].Skipped = len(prompt)
	return d, err
}

// lowercase applies the do_lower_case of sentence-transformers, which comes on top of whatever the tokenizer does.
func (m *Model) lowercase(text string) string {
	if !m.sentence.Lowercase || !utf8.ValidString(text) { // which is for the tokenizer to report
		return text
	}
	return cases.Lower(language.Und).String(text)
}

// promptTokens returns the tokens that come before a text's own: the special ones at the start, and then the prompt's.
func (m *Model) promptTokens(o *options) ([]int32, error) {
	e, err := m.tokenizer.Encode(m.lowercase(strip(*o.prompt)), tokenizer.Options{SpecialAsText: o.specialAsText})
	if err != nil {
		return nil, inputError(err)
	}
	end := len(e.IDs)
	for end > 1 && e.Special[end-1] {
		end--
	}
	return e.IDs[:end], nil
}

// encodeWindows divides a text to embed into windows, and gives each of them the prompt.
func (m *Model) encodeWindows(o *options, text string) (*document, error) {
	whole := strings.TrimRightFunc(*o.prompt+text, isSpace)
	stripped := strings.TrimLeftFunc(whole, isSpace)
	lowered := m.lowercase(stripped)
	if len(lowered) != len(stripped) { // offsets must stay those of the caller's text
		lowered = strings.Map(func(r rune) rune {
			if lower := unicode.ToLower(r); utf8.RuneLen(lower) == utf8.RuneLen(r) {
				return lower
			}
			return r
		}, stripped)
	}
	d, err := m.encode(o, lowered)
	if err == nil && *o.prompt != "" {
		d, err = m.repeatPrompt(o, d, lowered)
	}
	if err != nil {
		return nil, err
	}
	d.shift = len(whole) - len(stripped) - len(*o.prompt)
	return d, nil
}

// repeatPrompt takes the windows of a text that starts with its prompt. If there are several, it returns shorter
// windows instead, of which each starts with the prompt.
func (m *Model) repeatPrompt(o *options, d *document, prompted string) (*document, error) {
	prompt, err := m.promptTokens(o)
	if err != nil {
		return nil, err
	}
	if len(d.parts) > 1 {
		special := slices.Index(d.encodings[0].Special, false)
		shorter := *o
		shorter.maxTokens = max(o.maxTokens-len(prompt)+special, 1)
		d, err = m.encode(&shorter, prompted)
		if err != nil {
			return nil, err
		}
		for _, p := range d.parts[1:] {
			p.IDs, p.Types = slices.Concat(prompt, p.IDs[special:]), nil
			d.Tokens += len(prompt) - special
		}
	}
	if m.sentence.SkipsPrompt {
		for _, p := range d.parts {
			p.Skipped = len(prompt)
		}
	}
	return d, nil
}
