package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// A piece is a part of the text on its way to the model. It is always valid UTF-8.
type piece struct {
	text []byte
	// origins has, for each byte, the character of the caller's text that it came from. Without offsets it
	// covers only the bytes that came from the first character, which is all that Metaspace needs to know.
	origins []Span
}

func (p piece) slice(start, end int) piece {
	n := len(p.origins)
	return piece{p.text[start:end], p.origins[min(start, n):min(end, n)]}
}

// startsText reports whether the piece starts with the first character of the caller's text.
func (p piece) startsText() bool { return len(p.origins) > 0 && p.origins[0].Start == 0 }

// A buffer builds a piece from another, whose characters it keeps, replaces or skips in order.
type buffer struct {
	piece
	from piece
	read int // how many bytes of from have been used
}

func (b *buffer) load(text string, offsets bool) piece {
	b.text, b.origins = append(b.text[:0], text...), b.origins[:0]
	if offsets {
		b.origins = slices.Grow(b.origins, len(text))
	}
	for i, r := range text {
		for range utf8.RuneLen(r) {
			b.origins = append(b.origins, Span{int32(i), int32(i + utf8.RuneLen(r))})
		}
		if !offsets {
			break
		}
	}
	return b.piece
}

func (b *buffer) reset(from piece) {
	b.text, b.origins = slices.Grow(b.text[:0], len(from.text)), slices.Grow(b.origins[:0], len(from.origins))
	b.from, b.read = from, 0
}

// keep copies the next n bytes.
func (b *buffer) keep(n int) {
	kept := b.from.slice(b.read, b.read+n)
	b.text, b.origins = append(b.text, kept.text...), append(b.origins, kept.origins...)
	b.read += n
}

// skip drops the next character.
func (b *buffer) skip() {
	_, size := utf8.DecodeRune(b.from.text[b.read:])
	b.read += size
}

// replace writes r in place of the next character.
func (b *buffer) replace(r rune) {
	b.write(r, b.read)
	b.skip()
}

// insert writes r as a part of the last character that was used, or of the first if there is none.
func (b *buffer) insert(r rune) { b.write(r, max(b.read-1, 0)) }

func (b *buffer) write(r rune, origin int) {
	b.text = utf8.AppendRune(b.text, r)
	if origin < len(b.from.origins) {
		for len(b.origins) < len(b.text) {
			b.origins = append(b.origins, b.from.origins[origin])
		}
	}
}

// prepend returns p with a prefix, which counts as a part of its first character.
func (b *buffer) prepend(prefix string, p piece) piece {
	b.reset(p)
	for _, r := range prefix {
		b.insert(r)
	}
	b.keep(len(p.text))
	return b.piece
}

// An edit is a character of a new text, and how many characters of the old text it uses up.
// Its origin is the first of those, or the last one used before it if there are none.
type edit struct {
	r     rune
	uses  int32
	class uint8 // its canonical combining class, for the normal forms
}

func (b *buffer) apply(edits []edit) {
	for _, e := range edits {
		if e.uses == 0 {
			b.insert(e.r)
			continue
		}
		b.replace(e.r)
		for range e.uses - 1 {
			b.skip()
		}
	}
}

// count is 1 for true and 0 for false.
func count(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
