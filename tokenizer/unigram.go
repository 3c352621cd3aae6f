package tokenizer

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// unigram divides a word into the tokens whose scores have the highest sum, by Viterbi's algorithm.
type unigram struct {
	vocabulary   *table
	scores       float64s
	byteTokens   *byteTokens
	unknown      int32 // or -1
	unknownScore float64
}

// unknownPenalty is how far SentencePiece scores an unknown character below the worst token.
const unknownPenalty = 10

func newUnigram(p modelParts) (model, error) {
	m := &unigram{p.vocabulary, p.scores, p.byteTokens(), -1, math.Inf(1)}
	for id := range p.vocabulary.size {
		m.unknownScore = min(m.unknownScore, p.scores.at(id)-unknownPenalty)
	}
	if p.Model.UnknownID != nil {
		m.unknown = *p.Model.UnknownID
		if !p.vocabulary.has(m.unknown) {
			return nil, fmt.Errorf("the vocabulary lacks the unknown token's id %d", m.unknown)
		}
	}
	return m, nil
}

// A path is the best way found to divide a word up to some byte. It has only its last token, whose length is 0 if there is none.
type path struct {
	score      float64
	id, length int32
}

func (m *unigram) tokenize(tokens []token, word []byte, scratch *modelScratch) ([]token, error) {
	scratch.paths = append(scratch.paths[:0], make([]path, len(word)+1)...)
	best := scratch.paths
	for start := 0; start < len(word); {
		_, size := utf8.DecodeRune(word[start:])
		known := false
		offer := func(id int32, length int, score float64) {
			score += best[start].score
			if p := &best[start+length]; p.length == 0 || score > p.score {
				*p = path{score, id, int32(length)}
			}
		}
		m.vocabulary.matches(nil, word[start:], func(id int32, length int) {
			known = known || length == size
			offer(id, length, m.scores.at(int(id)))
		})
		if !known {
			offer(m.unknown, size, m.unknownScore)
		}
		start += size
	}
	before := len(tokens)
	for end := len(word); end > 0; {
		id, start := best[end].id, end-int(best[end].length)
		if id == m.unknown {
			for start > 0 && best[start].id == m.unknown {
				start -= int(best[start].length)
			}
			id = m.vocabulary.find(word[start:end])
		}
		switch {
		case id >= 0:
			tokens = append(tokens, tokenAt(id, start, end))
		case m.byteTokens.cover(word[start:end]):
			for _, b := range slices.Backward(word[start:end]) {
				tokens = append(tokens, tokenAt(m.byteTokens[b], start, end))
			}
		case m.unknown >= 0:
			tokens = append(tokens, tokenAt(m.unknown, start, end))
		default:
			return tokens[:before], fmt.Errorf("the vocabulary lacks %.20q, and has no unknown token", word[start:end])
		}
		end = start
	}
	slices.Reverse(tokens[before:])
	return tokens, nil
}
