package tokenizer

import (
	"sort"
	"sync"
	"unicode/utf8"
)

//go:generate $EBB_PYTHON testdata/properties.py

// properties is a set of character classes. Hugging Face's library takes its classes from several
// versions of Unicode, some older than Go's and some newer, so equal ids need a table of its answers.
type properties uint16

const (
	space          properties = 1 << iota
	control                   // BERT removes it
	chinese                   // BERT makes it a word
	punctuation               // all of ASCII's symbols too
	nonspacingMark            // BERT strips it as an accent
	mark                      // StripAccents strips it
	letter                    // \p{L}
	number                    // \p{N}
	digit                     // Digits splits at it
	wordCharacter             // \w
	uppercase                 // it has a lowercase form
	normalizable              // a normal form may decompose it, move it, or join it to the character before it
)

// A propertyRun lasts until the next one starts.
type propertyRun struct {
	first      rune
	properties properties
}

// basicPlane spares common characters the search. It is filled in when the first tokenizer is built.
var basicPlane [1 << 16]properties

var fillBasicPlane = sync.OnceFunc(func() {
	run := 0
	for r := range basicPlane {
		if int(propertyRuns[run+1].first) == r {
			run++
		}
		basicPlane[r] = propertyRuns[run].properties
	}
})

func propertiesOf(r rune) properties {
	if int(r) < len(basicPlane) {
		return basicPlane[r]
	}
	return searchProperties(r)
}

func searchProperties(r rune) properties {
	return propertyRuns[sort.Search(len(propertyRuns), func(i int) bool { return propertyRuns[i].first > r })-1].properties
}

// is reports whether r is in any of the classes.
func is(r rune, classes properties) bool { return propertiesOf(r)&classes != 0 }

// skipUntil returns the index of the first character from i on that is in any of the classes, or len(text).
func skipUntil(text []byte, i int, classes properties) int { return skip(text, i, classes, false) }

// skipWhile is like skipUntil for the first character that is in none of them.
func skipWhile(text []byte, i int, classes properties) int { return skip(text, i, classes, true) }

func skip(text []byte, i int, classes properties, members bool) int {
	for i < len(text) {
		r, size := utf8.DecodeRune(text[i:])
		if is(r, classes) != members {
			break
		}
		i += size
	}
	return i
}
