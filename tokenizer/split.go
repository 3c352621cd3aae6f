package tokenizer

import (
	"unicode"
	"unicode/utf8"
)

// A splitter divides p, and passes each part to e.split with index+1.
type splitter func(e *encoder, p piece, index int)

type stage struct{}

const wordCharacter = "L"

func is(r rune, category string) bool { return unicode.Is(unicode.Categories[category], r) }

func newSplitters(s Step) ([]splitter, error) {
	return buildSteps(s, "pretokenizers", func(step Step) ([]splitter, error) {
		if step["type"] != "BertPreTokenizer" {
			return nil, unsupported(step["type"])
		}
		return []splitter{func(e *encoder, p piece, index int) {
			start := 0
			for i, r := range string(p.text) {
				if unicode.IsSpace(r) || unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r) {
					e.split(p.slice(start, i), index+1)
					start = i + utf8.RuneLen(r)
					if !unicode.IsSpace(r) {
						e.split(p.slice(i, start), index+1)
					}
				}
			}
			e.split(p.slice(start, len(p.text)), index+1)
		}}, nil
	})
}
