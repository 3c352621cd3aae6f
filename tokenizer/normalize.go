package tokenizer

import (
	"bytes"
	"fmt"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites p. It builds its result in e.rewrite(p), unless that result is p or a part of it.
type normalizer func(e *encoder, p piece) piece

func (e *encoder) normalize(p piece) piece {
	for _, n := range e.normalizers {
		if len(p.text) == 0 {
			break
		}
		p = n(e, p)
		if len(p.text) > maxNormalizedBytes {
			e.fail(fmt.Errorf("the normalized text is longer than the limit of %d bytes", maxNormalizedBytes))
			return piece{}
		}
	}
	return p
}

// rewrite returns the one of the two buffers that does not hold p, ready to build from it.
func (e *encoder) rewrite(p piece) *buffer {
	e.latest = 1 - e.latest
	b := &e.normalized[e.latest]
	b.reset(p)
	return b
}

func newNormalizers(s Step, m *memory) ([]normalizer, error) {
	return buildSteps(s, "normalizers", func(step Step) ([]normalizer, error) {
		if step["type"] == "BertNormalizer" {
			return newBertNormalizer(step)
		}
		n, err := newNormalizer(step, m)
		return []normalizer{n}, err
	})
}

func newNormalizer(step Step, m *memory) (normalizer, error) {
	var settings struct {
		Prepend, Content string
		Pattern          patternSetting
		Left             bool   `json:"strip_left"`
		Right            bool   `json:"strip_right"`
		Map              []byte `json:"precompiled_charsmap"`
	}
	if err := step.read(&settings); err != nil {
		return nil, err
	}
	switch step["type"] {
	case "NFC":
		return normalForm{norm.NFC, norm.NFD}.normalize, nil
	case "NFD":
		return normalForm{norm.NFD, norm.NFD}.normalize, nil
	case "NFKC":
		return normalForm{norm.NFKC, norm.NFKD}.normalize, nil
	case "NFKD":
		return normalForm{norm.NFKD, norm.NFKD}.normalize, nil
	case "Lowercase":
		return lowercase, nil
	case "StripAccents":
		return removing(mark), nil
	case "Nmt":
		return nmt, nil
	case "Strip":
		return stripping(settings.Left, settings.Right), nil
	case "Prepend":
		prefix := settings.Prepend
		return func(e *encoder, p piece) piece { return e.rewrite(p).prepend(prefix, p) }, nil
	case "ByteLevel":
		return func(e *encoder, p piece) piece { return e.rewrite(p).byteLevel(p) }, nil
	case "Replace":
		pattern, err := settings.Pattern.compile()
		return replacing(pattern, settings.Content), err
	case "Precompiled":
		return newCharacterMap(settings.Map, m)
	}
	return nil, unsupported(step["type"])
}

func newBertNormalizer(step Step) (steps []normalizer, err error) {
	settings := struct {
		Clean        bool  `json:"clean_text"`
		Chinese      bool  `json:"handle_chinese_chars"`
		StripAccents *bool `json:"strip_accents"`
		Lowercase    bool
	}{Clean: true, Chinese: true, Lowercase: true}
	err = step.read(&settings)
	if settings.StripAccents == nil {
		settings.StripAccents = &settings.Lowercase
	}
	if settings.Clean {
		steps = append(steps, cleanText)
	}
	if settings.Chinese {
		steps = append(steps, mapping(chinese, func(b *buffer, r rune) {
			b.replace(' ')
			b.insert(r)
			b.insert(' ')
		}))
	}
	if *settings.StripAccents {
		steps = append(steps, normalForm{norm.NFD, norm.NFD}.normalize, removing(nonspacingMark))
	}
	if settings.Lowercase {
		steps = append(steps, lowercase)
	}
	return steps, err
}

// mapping calls change, which must replace or skip it, for each character that is in any of the classes.
func mapping(classes properties, change func(b *buffer, r rune)) normalizer {
	return func(e *encoder, p piece) piece {
		next := skipUntil(p.text, 0, classes)
		if next == len(p.text) {
			return p
		}
		b := e.rewrite(p)
		for b.keep(next); b.read < len(p.text); b.keep(skipUntil(p.text, b.read, classes) - b.read) {
			r, _ := utf8.DecodeRune(p.text[b.read:])
			change(b, r)
		}
		return b.piece
	}
}

func removing(classes properties) normalizer {
	return mapping(classes, func(b *buffer, _ rune) { b.skip() })
}

var cleanCharacters = mapping(control|space, func(b *buffer, r rune) {
	if is(r, control) {
		b.skip()
	} else {
		b.replace(' ')
	}
})

// cleanText removes control characters and turns other white space into spaces.
func cleanText(e *encoder, p piece) piece {
	for _, c := range p.text {
		if c < ' ' || c > '~' {
			return cleanCharacters(e, p)
		}
	}
	return p
}

var lowercase = mapping(uppercase, func(b *buffer, r rune) {
	lower := unicode.ToLower(r)
	if lower == r {
		lower = newerLowercase[r]
	}
	b.replace(lower)
	if r == 'İ' { // the one letter whose lowercase form is two characters
		b.insert('\u0307')
	}
})

// nmt is SentencePiece's cleaning for machine translation.
func nmt(e *encoder, p piece) piece {
	b := e.rewrite(p)
	for _, r := range string(p.text) {
		switch r {
		case '\t', '\n', '\f', '\r', 0x1680, 0x200B, 0x200C, 0x200D, 0x200E, 0x200F, 0x2028, 0x2029, 0x2581, 0xFEFF, 0xFFFD:
			r = ' '
		}
		if r > 0 && r < ' ' || r == 0x7F || r == 0x8F || r == 0x9F {
			b.skip()
		} else {
			b.replace(r)
		}
	}
	return b.piece
}

func stripping(left, right bool) normalizer {
	return func(_ *encoder, p piece) piece {
		if left {
			p = p.slice(skipWhile(p.text, 0, space), len(p.text))
		}
		if right {
			p = p.slice(0, len(bytes.TrimRightFunc(p.text, unicode.IsSpace)))
		}
		return p
	}
}

func replacing(find pattern, content string) normalizer {
	return func(e *encoder, p piece) piece {
		b := e.rewrite(p)
		e.fail(find(p.text, matchFunc(func(start, end int) bool {
			b.keep(start - b.read)
			b.read = end
			for _, r := range content {
				b.insert(r)
			}
			return len(b.text) <= maxNormalizedBytes
		})))
		b.keep(len(p.text) - b.read)
		return b.piece
	}
}
