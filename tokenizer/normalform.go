package tokenizer

import (
	"bytes"
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalForm is one of Unicode's four. Package norm supplies the data for single characters. It cannot
// do the whole job, because it gives no offsets and breaks up a long run of marks with an extra character.
type normalForm struct{ form, decomposed norm.Form }

func (f normalForm) normalize(e *encoder, p piece) piece {
	var b *buffer
	for end := 0; ; {
		start := skipUntil(p.text, end, normalizable)
		if start == len(p.text) {
			break
		}
		end = skipWhile(p.text, start, normalizable)
		_, base := utf8.DecodeLastRune(p.text[:start])
		segment := p.text[start-base : end]
		if f.form.QuickSpan(segment) == len(segment) {
			continue
		}
		if b == nil {
			b = e.rewrite(p)
		}
		b.keep(start - base - b.read)
		e.edits = f.decompose(e.edits[:0], segment)
		if f.form != f.decomposed {
			e.edits = compose(e.edits)
		}
		b.apply(e.edits)
		b.read = end
	}
	if b == nil {
		return p
	}
	b.keep(len(p.text) - b.read)
	return b.piece
}

// decompose appends the decomposition of each character, with each run of marks sorted by combining class.
func (f normalForm) decompose(edits []edit, text []byte) []edit {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		character := text[:size]
		text = text[size:]
		if !is(r, normalizable) {
			edits = append(edits, edit{r: r, uses: 1})
			continue
		}
		parts := f.decomposed.Properties(character).Decomposition()
		if parts == nil { // it is its own decomposition, or a Hangul syllable, which has no entry
			parts = f.decomposed.Bytes(character)
		}
		for i, part := range string(parts) {
			edits = append(edits, edit{part, count(i == 0), norm.NFD.Properties(parts[i:]).CCC()})
		}
	}
	for end := 0; end < len(edits); end++ {
		start := end
		for end < len(edits) && edits[end].class != 0 {
			end++
		}
		slices.SortStableFunc(edits[start:end], func(a, b edit) int { return cmp.Compare(a.class, b.class) })
	}
	return edits
}

// compose joins each character to the last one of class 0, where Unicode has a character for the two and nothing blocks it.
func compose(edits []edit) []edit {
	out, base := edits[:0], -1
	for _, next := range edits {
		if last := len(out) - 1; base >= 0 && (last == base || out[last].class < next.class) {
			if joined, ok := composePair(out[base].r, next.r); ok {
				out[base].r, out[base].uses = joined, out[base].uses+next.uses
				continue
			}
		}
		if next.class == 0 {
			base = len(out)
		}
		out = append(out, next)
	}
	return out
}

func composePair(base, next rune) (rune, bool) {
	if !is(next, normalizable) {
		return 0, false
	}
	pair := utf8.AppendRune(utf8.AppendRune(make([]byte, 0, 2*utf8.UTFMax), base), next)
	composed := norm.NFC.Bytes(pair)
	r, size := utf8.DecodeRune(composed)
	// Package norm looks a pair up by the low 16 bits of its characters, so its answer needs checking.
	return r, size == len(composed) && is(r, normalizable) && bytes.Equal(norm.NFD.Bytes(composed), norm.NFD.Bytes(pair))
}
