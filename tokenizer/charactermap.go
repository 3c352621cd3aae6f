package tokenizer

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// A characterMap is SentencePiece's precompiled normalizer: a double-array trie whose
// values are positions in a list of replacements, each of which ends with a zero byte.
type characterMap struct {
	trie         uint32s
	replacements []byte
	keepsASCII   [utf8.RuneSelf]bool
}

func newCharacterMap(data []byte, memory *memory) (normalizer, error) {
	if len(data) < 8 || uint32s(data).at(0) < 4 || int64(uint32s(data).at(0)) > int64(len(data)-4) {
		return nil, errors.New("the precompiled character map is cut short")
	}
	trieBytes := int(uint32s(data).at(0))
	parts, err := memory.zeroed(trieBytes, len(data)-4-trieBytes)
	if err != nil {
		return nil, err
	}
	m := &characterMap{trie: parts[0], replacements: parts[1]}
	copy(m.trie, data[4:])
	copy(m.replacements, data[4+trieBytes:])
	for c := range m.keepsASCII {
		_, replaced := m.lookup([]byte{byte(c)})
		m.keepsASCII[c] = !replaced
	}
	return m.normalize, nil
}

// lookup returns the replacement of the shortest key that text starts with.
func (m *characterMap) lookup(text []byte) (replacement []byte, ok bool) {
	const isValue, hasValue, longOffset = 1 << 31, 1 << 8, 1 << 9
	unit := func(i uint32) uint32 {
		if int(i) >= len(m.trie)/4 {
			return 1<<32 - 1 // which matches no byte, and is no replacement's position
		}
		return m.trie.at(int(i))
	}
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & longOffset >> 6) }
	node := offset(unit(0))
	for _, c := range text {
		node ^= uint32(c)
		u := unit(node)
		if c == 0 || u&(isValue|0xFF) != uint32(c) {
			break
		}
		node ^= offset(u)
		if u&hasValue != 0 {
			replacement, _, ok = bytes.Cut(m.replacements[min(int(unit(node)&^isValue), len(m.replacements)):], []byte{0})
			return replacement, ok
		}
	}
	return nil, false
}

// normalize follows Hugging Face rather than SentencePiece, which takes the longest key:
// it looks up a short grapheme cluster as a whole, and any other a character at a time.
func (m *characterMap) normalize(e *encoder, p piece) piece {
	const maxClusterBytes = 5
	if m.keepsAll(p.text) {
		return p
	}
	edits := e.edits[:0]
	for clusters := graphemes.FromBytes(p.text); clusters.Next(); {
		cluster := clusters.Value()
		if replacement, ok := m.lookup(cluster); ok && len(cluster) <= maxClusterBytes {
			edits = appendReplacement(edits, utf8.RuneCount(cluster), replacement)
			continue
		}
		for len(cluster) > 0 {
			r, size := utf8.DecodeRune(cluster)
			if replacement, ok := m.lookup(cluster[:size]); ok {
				edits = appendReplacement(edits, 1, replacement)
			} else {
				edits = append(edits, edit{r: r, uses: 1})
			}
			cluster = cluster[size:]
		}
	}
	e.edits = edits
	b := e.rewrite(p)
	b.apply(edits)
	return b.piece
}

func (m *characterMap) keepsAll(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf || c == '\r' || !m.keepsASCII[c] { // CR LF is ASCII's only cluster of two
			return false
		}
	}
	return true
}

// appendReplacement appends edits that use up old characters in all.
func appendReplacement(edits []edit, old int, replacement []byte) []edit {
	for _, r := range string(replacement) {
		edits = append(edits, edit{r: r, uses: count(old > 0)})
		old--
	}
	if old > 0 && len(edits) > 0 {
		edits[len(edits)-1].uses += int32(old)
	}
	return edits
}
