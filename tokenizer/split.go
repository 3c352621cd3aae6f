package tokenizer

import (
	"bytes"
	"cmp"
	"fmt"
	"unicode/utf8"
)

// A splitter is one step of the pre-tokenizer. It divides or rewrites p, and passes each part to s.emit.
type splitter func(s *stage, p piece)

// A stage is the working memory of one splitter in one encoder.
type stage struct {
	encoder *encoder
	index   int
	buffer  buffer

	// While dividing a piece:
	whole      piece
	rule       splitRule
	start, end int  // the part that is held back, as the next may join it
	wasMatch   bool // whether that part ends with a match
}

func (s *stage) emit(p piece) { s.encoder.split(p, s.index+1) }

// A splitRule says what becomes of a pattern's matches.
type splitRule struct {
	behavior behavior
	invert   bool // what lies between the matches counts as matched instead
}

type behavior uint8

const (
	isolated behavior = iota
	removed
	mergedWithPrevious
	mergedWithNext
	contiguous
)

var behaviors = map[string]behavior{
	"Isolated": isolated, "Removed": removed, "MergedWithPrevious": mergedWithPrevious, "MergedWithNext": mergedWithNext, "Contiguous": contiguous,
}

var onlyMatches = splitRule{removed, true}

func dividing(find pattern, rule splitRule) splitter {
	return func(s *stage, p piece) {
		s.whole, s.rule, s.start, s.end, s.wasMatch = p, rule, 0, 0, false
		s.encoder.fail(find(p.text, s))
		if s.end < len(p.text) {
			s.advance(len(p.text), rule.invert)
		}
		s.emit(p.slice(s.start, s.end))
	}
}

func (s *stage) match(start, end int) bool {
	if s.end < start {
		s.advance(start, s.rule.invert)
	}
	s.advance(end, !s.rule.invert)
	return !s.encoder.done()
}

// advance takes in the text up to end, which is one match or one gap between matches.
func (s *stage) advance(end int, isMatch bool) {
	b := s.rule.behavior
	joins := b == mergedWithPrevious && isMatch && !s.wasMatch || b == mergedWithNext && !isMatch && s.wasMatch || b == contiguous && isMatch == s.wasMatch
	if !joins && s.start < s.end {
		s.emit(s.whole.slice(s.start, s.end))
		s.start = s.end
	}
	s.end, s.wasMatch = end, isMatch
	if b == removed && isMatch {
		s.start = end
	}
}

func newSplitters(s Step) ([]splitter, error) { return buildSteps(s, "pretokenizers", newSplitter) }

func newSplitter(step Step) ([]splitter, error) {
	settings := struct {
		Pattern             patternSetting
		Behavior, Delimiter string
		Invert              bool
		Individual          bool `json:"individual_digits"`
		PrefixSpace         bool `json:"add_prefix_space"`
		UseRegex            bool `json:"use_regex"`
	}{PrefixSpace: true, UseRegex: true}
	if err := step.read(&settings); err != nil {
		return nil, err
	}
	behavior, ok := behaviors[cmp.Or(settings.Behavior, "Isolated")]
	if !ok {
		return nil, unsupported("the behavior " + settings.Behavior)
	}
	switch step["type"] {
	case "BertPreTokenizer":
		return []splitter{dividing(bertWords, onlyMatches)}, nil
	case "Whitespace":
		return []splitter{dividing(wordsOrSymbols, onlyMatches)}, nil
	case "WhitespaceSplit":
		return []splitter{dividing(character(space), splitRule{behavior: removed})}, nil
	case "Punctuation":
		return []splitter{dividing(character(punctuation), splitRule{behavior: behavior})}, nil
	case "Digits":
		if !settings.Individual {
			behavior = contiguous
		}
		return []splitter{dividing(character(digit), splitRule{behavior: behavior})}, nil
	case "CharDelimiterSplit":
		find, err := patternSetting{String: settings.Delimiter}.compile()
		return []splitter{dividing(find, splitRule{behavior: removed})}, err
	case "Split":
		find, err := settings.Pattern.compile()
		return []splitter{dividing(find, splitRule{behavior, settings.Invert})}, err
	case "ByteLevel":
		return byteLevelSplitters(settings.PrefixSpace, settings.UseRegex), nil
	case "Metaspace":
		m, err := readMetaspace(step)
		if !m.Split {
			return []splitter{m.replace}, err
		}
		return []splitter{m.replace, dividing(literal(m.Replacement), splitRule{behavior: mergedWithNext})}, err
	}
	return nil, unsupported(step["type"])
}

// A metaspace writes spaces as a visible character, which SentencePiece's tokens start with.
type metaspace struct {
	Replacement string
	Prepend     string `json:"prepend_scheme"` // which pieces get one at their start: always, first or never
	Split       bool
	PrefixSpace bool `json:"add_prefix_space"` // what older files have in place of Prepend
}

func readMetaspace(step Step) (*metaspace, error) {
	m := &metaspace{"▁", "always", true, true}
	switch err := step.read(m); {
	case err != nil:
		return m, err
	case utf8.RuneCountInString(m.Replacement) != 1:
		return m, fmt.Errorf("the replacement %q is not one character", m.Replacement)
	case m.Prepend != "always" && m.Prepend != "first" && m.Prepend != "never":
		return m, unsupported("the prepend_scheme " + m.Prepend)
	case !m.PrefixSpace:
		m.Prepend = "never"
	}
	return m, nil
}

func (m *metaspace) replace(s *stage, p piece) {
	replacement, _ := utf8.DecodeRuneInString(m.Replacement)
	b := &s.buffer
	b.reset(p)
	if r, _ := utf8.DecodeRune(p.text); r != ' ' && r != replacement && (m.Prepend == "always" || m.Prepend == "first" && p.startsText()) {
		b.insert(replacement)
	}
	for i := bytes.IndexByte(p.text, ' '); i >= 0; i = bytes.IndexByte(p.text[b.read:], ' ') {
		b.keep(i)
		b.replace(replacement)
	}
	b.keep(len(p.text) - b.read)
	s.emit(b.piece)
}
