package tokenizer

import (
	"cmp"
	"math"
	"slices"
)

// EncodePrompt returns the ids of a text that mixes a template's words with its users'. It recognizes a special token
// only inside one of the trusted spans, which must be in order and must not overlap. Anywhere else, the token is
// ordinary characters. Nothing is added around the text.
func (t *Tokenizer) EncodePrompt(text string, trusted []Span) ([]int32, error) {
	if err := checkUTF8(text); err != nil {
		return nil, err
	}
	// Finding where a normalized token came from takes the offsets.
	needsOffsets := slices.ContainsFunc(t.added.tokens, func(a addedToken) bool { return a.special && a.normalized })
	e := t.newEncoder([]string{text}, Options{OmitSpecial: true, SpecialAsText: true, IDsOnly: !needsOffsets})
	defer e.release()
	e.trusted = trusted
	if err := e.run(math.MaxInt); err != nil {
		return nil, err
	}
	ids := make([]int32, len(e.tokens))
	for i, token := range e.tokens {
		ids[i] = token.id
	}
	return ids, nil
}

// isText reports whether the special token that m has found in p is to be read as ordinary characters.
func (e *encoder) isText(p piece, m *matcher, start, end int) bool {
	if len(e.trusted) == 0 {
		return e.options.SpecialAsText
	}
	found := Span{int32(start), int32(end)}
	if m == &e.added.normalized {
		found = Span{p.origins[start].Start, p.origins[end-1].End}
	}
	i, _ := slices.BinarySearchFunc(e.trusted, found.End, func(s Span, end int32) int { return cmp.Compare(s.End, end) })
	return i == len(e.trusted) || e.trusted[i].Start > found.Start
}
