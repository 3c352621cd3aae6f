package tokenizer

import (
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalizer returns p rewritten into b.
type normalizer func(b *buffer, p piece) piece

func (e *encoder) normalize(p piece) piece {
	for i, n := range e.normalizers {
		p = n(&e.normalized[i%2], p)
	}
	return p
}

func newNormalizers(s Step, _ *memory) ([]normalizer, error) {
	return buildSteps(s, "normalizers", func(step Step) ([]normalizer, error) {
		var o struct {
			Lowercase bool
			Strip     *bool `json:"strip_accents"`
		}
		if step["type"] != "BertNormalizer" {
			return nil, unsupported(step["type"])
		}
		err := step.read(&o)
		strip := o.Strip == nil && o.Lowercase || o.Strip != nil && *o.Strip
		return []normalizer{func(b *buffer, p piece) piece {
			b.reset(p)
			for _, r := range string(p.text) {
				b.skip()
				text := string(r)
				switch {
				case r == '\t' || r == '\n' || r == '\r':
				case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co):
					continue
				case unicode.Is(unicode.Ideographic, r):
					text = " " + text + " "
				}
				if strip {
					text = norm.NFD.String(text)
				}
				for _, r := range text {
					if o.Lowercase {
						r = unicode.ToLower(r)
					}
					if !strip || !unicode.Is(unicode.Mn, r) {
						b.insert(r)
					}
				}
			}
			return b.piece
		}}, err
	})
}
