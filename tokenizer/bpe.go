package tokenizer

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// scoredBPE is the type of a model that has no list of merges. It joins the neighbors that make the token with the
// highest score, and never makes one whose score is minus infinity.
const scoredBPE = "ScoredBPE"

// bpe starts from a word's characters, and merges neighbors in the order of its list of merges.
type bpe struct {
	vocabulary     *table
	merges         uint32s  // open addressing, with four numbers in a slot: left, right, rank (from 1, so 0 is free) and result
	scores         float64s // of a scoredBPE model, in place of merges
	byteTokens     *byteTokens
	unknown        int32 // or -1, which drops what is unknown
	noUnknown      error // the vocabulary lacks the unknown token, which matters only to a text that needs it
	prefix, suffix []byte
	fuseUnknown    bool
	ignoreMerges   bool
}

func newBPE(p modelParts) (_ model, err error) {
	m := &bpe{
		vocabulary: p.vocabulary, scores: p.scores, byteTokens: p.byteTokens(), unknown: -1, prefix: []byte(p.Model.Prefix), suffix: []byte(p.Model.Suffix),
		fuseUnknown: p.Model.FuseUnknown, ignoreMerges: p.Model.IgnoreMerges,
	}
	if p.Model.Unknown != "" {
		m.unknown, m.noUnknown = p.unknownID()
	}
	if p.Merges == nil {
		p.Merges = func(func(left, right []byte) error) error { return nil }
	}
	total := 0
	if err := p.Merges(func(_, _ []byte) error { total++; return nil }); err != nil {
		return nil, err
	}
	parts, err := p.memory.zeroed(16 * (total + total/2 + 1))
	if err != nil {
		return nil, err
	}
	m.merges = parts[0]
	rank := 0
	return m, p.Merges(func(left, right []byte) error {
		rank++
		if rank > total {
			return errChanged
		}
		l, r, result := m.vocabulary.find(left), m.vocabulary.find(right), m.vocabulary.findJoined(left, bytes.TrimPrefix(right, m.prefix))
		if l < 0 || r < 0 || result < 0 {
			return fmt.Errorf("the merge of %q and %q involves a token that the vocabulary lacks", left, right)
		}
		slot := m.slotOf(l, r)
		for i, value := range []int32{l, r, int32(rank), result} {
			m.merges.set(slot+i, uint32(value))
		}
		return nil
	})
}

// slotOf returns the index in merges of the pair's slot, or of a free one.
func (m *bpe) slotOf(left, right int32) int {
	n := len(m.merges) / 4
	slot := 4 * (emptyHash ^ hash(left)<<32 ^ hash(right)).add(0).add(0).scaled(n/4)
	for m.merges.at(slot+2) != 0 && (m.merges.at(slot) != uint32(left) || m.merges.at(slot+1) != uint32(right)) {
		slot += 4
		if slot == n {
			slot = 0
		}
	}
	return slot
}

// mergeOf returns the token that two others make, and the rank of that merge, which is 0 if there is none.
func (m *bpe) mergeOf(left, right int32) (rank uint32, result int32) {
	if m.scores == nil {
		slot := m.slotOf(left, right)
		return m.merges.at(slot + 2), int32(m.merges.at(slot + 3))
	}
	result = m.vocabulary.findJoined(m.vocabulary.text(left), m.vocabulary.text(right))
	if result < 0 || math.IsInf(m.scores.at(int(result)), -1) {
		return 0, 0
	}
	// The bits of a negative float rise as it falls. Those of the others are turned around to come before them.
	score := float32(m.scores.at(int(result)))
	if score < 0 {
		return math.Float32bits(score), result
	}
	return 1<<31 - math.Float32bits(score)&math.MaxInt32, result
}

// A symbol is a token in a linked list, with the merge that would join it to the next.
type symbol struct {
	id, length     int32 // the length is 0 once it has been merged into the one before
	previous, next int32
	rank           uint32 // or 0
	result         int32
}

func (m *bpe) tokenize(tokens []token, word []byte, scratch *modelScratch) ([]token, error) {
	if m.ignoreMerges {
		if id := m.vocabulary.find(word); id >= 0 {
			return append(tokens, tokenAt(id, 0, len(word))), nil
		}
	}
	if err := m.readCharacters(word, scratch); err != nil {
		return tokens, err
	}
	m.merge(scratch)
	start := 0
	for _, s := range scratch.symbols {
		if s.length > 0 { // the bytes of a prefix or suffix can take the lengths past the word's end
			tokens = append(tokens, tokenAt(s.id, min(start, len(word)-1), min(start+int(s.length), len(word))))
			start += int(s.length)
		}
	}
	return tokens, nil
}

// readCharacters makes a symbol of each character of the word, or of each of its bytes.
func (m *bpe) readCharacters(word []byte, scratch *modelScratch) error {
	scratch.symbols = slices.Grow(scratch.symbols[:0], utf8.RuneCount(word))
	add := func(id int32, length int) {
		if n := int32(len(scratch.symbols)); length > 0 {
			scratch.symbols = append(scratch.symbols, symbol{id: id, length: int32(length), previous: n - 1, next: n + 1})
		}
	}
	unknownBytes := 0
	for i := 0; i < len(word); {
		_, size := utf8.DecodeRune(word[i:])
		text := word[i : i+size]
		if len(m.prefix) > 0 && i > 0 {
			scratch.text = append(append(scratch.text[:0], m.prefix...), text...)
			text = scratch.text
		}
		i += size
		if len(m.suffix) > 0 && i == len(word) {
			scratch.text = append(append(scratch.text[:0], text...), m.suffix...)
			text = scratch.text
		}
		switch id := m.vocabulary.find(text); {
		case id >= 0:
			add(m.unknown, unknownBytes)
			add(id, size)
			unknownBytes = 0
		case m.byteTokens.cover(text):
			for _, b := range text {
				add(m.byteTokens[b], 1)
			}
		case m.noUnknown != nil:
			return m.noUnknown
		case m.unknown >= 0 && m.fuseUnknown:
			unknownBytes += size
		case m.unknown >= 0:
			add(m.unknown, unknownBytes)
			unknownBytes = size
		}
	}
	add(m.unknown, unknownBytes)
	return nil
}

// merge applies the merge of the lowest rank, leftmost first, until none applies.
func (m *bpe) merge(scratch *modelScratch) {
	symbols, queue := scratch.symbols, &scratch.queue
	*queue = slices.Grow(*queue, len(symbols))
	consider := func(i int32) {
		s := &symbols[i]
		s.rank = 0
		if int(s.next) < len(symbols) {
			s.rank, s.result = m.mergeOf(s.id, symbols[s.next].id)
		}
		if s.rank != 0 {
			queue.push(uint64(s.rank)<<32 | uint64(i))
		}
	}
	for i := range symbols {
		consider(int32(i))
	}
	for len(*queue) > 0 {
		entry := queue.pop()
		i := int32(uint32(entry))
		s := &symbols[i]
		if s.length == 0 || s.rank != uint32(entry>>32) { // an earlier merge took one of the two
			continue
		}
		right := &symbols[s.next]
		s.id, s.length, s.next, right.length = s.result, s.length+right.length, right.next, 0
		if int(s.next) < len(symbols) {
			symbols[s.next].previous = i
		}
		if s.previous >= 0 {
			consider(s.previous)
		}
		consider(i)
	}
}

// A minHeap is a priority queue. Package heap would allocate for each entry.
type minHeap []uint64

func (h *minHeap) push(entry uint64) {
	*h = append(*h, entry)
	a, i := *h, len(*h)-1
	for ; i > 0 && a[(i-1)/2] > entry; i = (i - 1) / 2 {
		a[i] = a[(i-1)/2]
	}
	a[i] = entry
}

func (h *minHeap) pop() uint64 {
	a, n := *h, len(*h)-1
	lowest, last, i := a[0], a[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && a[child+1] < a[child] {
			child++
		}
		if a[child] >= last {
			break
		}
		a[i], i = a[child], child
	}
	a[i], *h = last, a[:n]
	return lowest
}
