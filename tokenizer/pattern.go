package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A pattern reports its matches in text, in order and without overlaps, until the receiver returns false.
type pattern func(text []byte, to matchReceiver) error

type matchReceiver interface {
	match(start, end int) (more bool)
}

type matchFunc func(start, end int) bool

func (f matchFunc) match(start, end int) bool { return f(start, end) }

// A patternSetting is a pattern as tokenizer.json writes it.
type patternSetting struct{ String, Regex string }

func (s patternSetting) compile() (pattern, error) {
	switch {
	case s.Regex != "":
		return regularExpression(s.Regex)
	case s.String != "":
		return literal(s.String), nil
	}
	return nil, errors.New("a pattern needs a String or a Regex")
}

// repeating makes a pattern from a function that finds the first match from an index on, or returns an empty one.
func repeating(next func(text []byte, from int) (start, end int)) pattern {
	return func(text []byte, to matchReceiver) error {
		for start, end := next(text, 0); start < end && to.match(start, end); {
			start, end = next(text, end)
		}
		return nil
	}
}

func literal(s string) pattern {
	wanted := []byte(s)
	return repeating(func(text []byte, from int) (start, end int) {
		i := bytes.Index(text[from:], wanted)
		if i < 0 {
			return 0, 0
		}
		return from + i, from + i + len(wanted)
	})
}

// character matches one character that is in any of the classes.
func character(classes properties) pattern {
	return repeating(func(text []byte, from int) (start, end int) {
		start = skipUntil(text, from, classes)
		_, size := utf8.DecodeRune(text[start:])
		return start, start + size
	})
}

// wordsOrSymbols is \w+|[^\w\s]+.
var wordsOrSymbols = repeating(func(text []byte, from int) (start, end int) {
	start = skipWhile(text, from, space)
	return start, max(skipWhile(text, start, wordCharacter), skipUntil(text, start, wordCharacter|space))
})

// bertWords matches a punctuation mark, or a run without punctuation and white space.
var bertWords = repeating(func(text []byte, from int) (start, end int) {
	start = skipWhile(text, from, space)
	_, size := utf8.DecodeRune(text[start:])
	return start, max(start+size, skipUntil(text, start, space|punctuation))
})

// gpt2Words is 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+.
var gpt2Words = repeating(func(text []byte, start int) (int, int) {
	if start == len(text) {
		return start, start
	}
	first := start
	switch text[start] {
	case '\'':
		for _, contraction := range []string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
			if bytes.HasPrefix(text[start:], []byte(contraction)) {
				return start, start + len(contraction)
			}
		}
	case ' ':
		first = min(start+1, len(text)-1)
		if first == start {
			return start, len(text)
		}
	}
	r, _ := utf8.DecodeRune(text[first:])
	switch class := propertiesOf(r) & (letter | number | space); class {
	case letter, number:
		return start, skipWhile(text, first, class)
	case 0:
		return start, skipUntil(text, first, letter|number|space)
	}
	end := skipWhile(text, start, space)
	if _, last := utf8.DecodeLastRune(text[:end]); end < len(text) && end-last > start {
		return start, end - last // the last space may go with the next word
	}
	return start, end
})

func regularExpression(source string) (pattern, error) {
	translated, err := fromOniguruma(source)
	if err != nil {
		return nil, fmt.Errorf("the pattern %q: %w", source, err)
	}
	re, err := regexp2.Compile(translated, regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("the pattern %q: %w", source, err)
	}
	return func(text []byte, to matchReceiver) error {
		runes := bytes.Runes(text)
		for i, r := range runes {
			runes[i] = standIn(r)
		}
		var index, offset int
		offsetOf := func(wanted int) int {
			for ; index < wanted; index++ {
				_, size := utf8.DecodeRune(text[offset:])
				offset += size
			}
			return offset
		}
		matched := false
		return re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			if length == 0 && matched && start == index { // Oniguruma has no empty match right after another match
				return true
			}
			matched = true
			return to.match(offsetOf(start), offsetOf(start+length))
		})
	}, nil
}

// standIn returns r, or a character of the right class if Go's version of Unicode and Hugging Face's disagree about r.
func standIn(r rune) rune {
	const someLetter, someNumber, unassigned = 0x05D0, 0x0660, 0x0378
	switch p := propertiesOf(r); {
	case r < unassigned:
	case p&letter != 0 && !unicode.IsLetter(r):
		return someLetter
	case p&number != 0 && !unicode.IsNumber(r):
		return someNumber
	case p&(letter|number) == 0 && (unicode.IsLetter(r) || unicode.IsNumber(r)):
		return unassigned
	}
	return r
}

// fromOniguruma handles the syntax that Hugging Face's engine has and regexp2 would misread: it merges
// a class that is nested in another, and refuses the other operations on classes.
func fromOniguruma(source string) (string, error) {
	var out strings.Builder
	depth := 0
	for i := 0; i < len(source); i++ {
		rest := source[i:]
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			out.WriteString(rest[:2])
			i++
			continue
		case depth > 0 && (strings.HasPrefix(rest, "&&") || strings.HasPrefix(rest, "[^") || strings.HasPrefix(rest, "[:")):
			return "", unsupported(rest[:2] + " inside a character class")
		case rest[0] == '[':
			depth++
			if depth > 1 {
				continue
			}
		case rest[0] == ']' && depth > 0:
			depth--
			if depth > 0 {
				continue
			}
		}
		out.WriteByte(rest[0])
	}
	return out.String(), nil
}
