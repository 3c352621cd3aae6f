package tokenizer

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"
)

// addedTokens are the tokens that are looked for before the model sees the text. Its tables give indexes into tokens.
type addedTokens struct {
	tokens          []addedToken // in the order of their ids
	size            int
	contents        *table
	raw, normalized matcher
}

type addedToken struct {
	id                                                     int32
	singleWord, stripLeft, stripRight, normalized, special bool
}

// A matcher finds the added tokens that are looked for at one point: before normalizing, or after.
type matcher struct {
	*table
	firstBytes [256]bool
}

func (t *Tokenizer) addTokens(list []AddedToken) (err error) {
	list = slices.DeleteFunc(slices.Clone(list), func(a AddedToken) bool { return a.Content == "" })
	for i, a := range list {
		if a.ID < 0 || a.ID >= idMask || !utf8.ValidString(a.Content) {
			return fmt.Errorf("%q with id %d: it must be UTF-8, with an id from 0 to %d", a.Content, a.ID, idMask-1)
		}
		if id := t.vocabulary.find([]byte(a.Content)); id >= 0 {
			list[i].ID = id
		}
	}
	slices.SortStableFunc(list, func(a, b AddedToken) int { return cmp.Compare(a.ID, b.ID) })
	contents, raw, normalized := make([][]byte, len(list)), make([][]byte, len(list)), make([][]byte, len(list))
	e := &encoder{Tokenizer: t}
	for i, a := range list {
		if i > 0 && list[i-1].ID == a.ID && list[i-1].Content != a.Content {
			return fmt.Errorf("%q and %q both have the id %d", list[i-1].Content, a.Content, a.ID)
		}
		t.added.tokens = append(t.added.tokens, addedToken{a.ID, a.SingleWord, a.StripLeft, a.StripRight, a.Normalized, a.Special})
		t.added.size = int(a.ID) + 1
		contents[i] = []byte(a.Content)
		if a.Normalized {
			normalized[i] = bytes.Clone(e.normalize(piece{text: contents[i]}).text)
		} else {
			raw[i] = contents[i]
		}
	}
	all, err := newMatcher(contents, &t.tablesMemory)
	if err != nil {
		return err
	}
	t.added.contents = all.table
	if t.added.raw, err = newMatcher(raw, &t.tablesMemory); err != nil {
		return err
	}
	t.added.normalized, err = newMatcher(normalized, &t.tablesMemory)
	return cmp.Or(err, e.err)
}

func newMatcher(texts [][]byte, memory *memory) (m matcher, err error) {
	textBytes := 0
	for _, text := range texts {
		textBytes += len(text)
	}
	if m.table, err = newTable(memory, len(texts), len(texts), textBytes); err != nil {
		return m, err
	}
	for i, text := range texts {
		if len(text) > 0 {
			m.insert(text, int32(i))
			m.firstBytes[text[0]] = true
		}
	}
	return m, nil
}

func (a *addedTokens) indexOf(id int32) (int, bool) {
	return slices.BinarySearchFunc(a.tokens, id, func(t addedToken, id int32) int { return cmp.Compare(t.id, id) })
}

// splitAdded emits the added tokens in p, leftmost and longest first, and passes what lies between them to rest.
func (e *encoder) splitAdded(p piece, m *matcher, rest func(piece)) {
	used := 0
	for i := 0; i < len(p.text) && m.longest > 0; i++ {
		if !m.firstBytes[p.text[i]] {
			continue
		}
		index, length := m.longestMatch(nil, p.text[i:])
		if length == 0 {
			continue
		}
		added, start, end := e.added.tokens[index], i, i+length
		i = end - 1
		if added.special && e.isText(p, m, start, end) || added.singleWord && insideWord(p.text, start, end) {
			continue
		}
		if added.stripLeft {
			start = used + len(bytes.TrimRightFunc(p.text[used:max(start, used)], unicode.IsSpace))
		}
		if added.stripRight && end <= used { // the token before took in this white space
			end = used
		} else if added.stripRight {
			end = len(p.text) - len(bytes.TrimLeftFunc(p.text[end:], unicode.IsSpace))
		}
		if used < start {
			rest(p.slice(used, start))
		}
		if e.done() {
			return
		}
		if start < end {
			e.tokens = append(e.tokens, token{id: added.id, Span: Span{0, int32(end - start)}})
			e.finishWord(p.slice(start, end), e.tokens[len(e.tokens)-1:], true)
			used = end
		}
	}
	if used < len(p.text) && !e.done() {
		rest(p.slice(used, len(p.text)))
	}
}

func insideWord(text []byte, start, end int) bool {
	before, _ := utf8.DecodeLastRune(text[:start])
	after, _ := utf8.DecodeRune(text[end:])
	return is(before, wordCharacter) || is(after, wordCharacter)
}
