package sample

import "slices"

// maxShortlist is the most tokens that a shortlist holds.
const maxShortlist = 256

// A shortlist is the few tokens that top-k keeps, in the order of their ids. Weighing only those saves several passes
// over the vocabulary.
type shortlist struct {
	ids    [maxShortlist]int32
	logits [maxShortlist]float32
	count  int
}

// fill lists the k highest logits and any that tie with the last. It reports false if there is no room for them.
func (l *shortlist) fill(logits []float32, k int) bool {
	if k <= 0 || k > maxShortlist/2 {
		return false
	}
	lowest := never
	for id, logit := range logits {
		if logit < lowest || logit == never {
			continue
		}
		l.ids[l.count], l.logits[l.count] = int32(id), logit
		l.count++
		if l.count < maxShortlist {
			continue
		}
		lowest = l.keep(k)
		if l.count > maxShortlist*3/4 { // so many ties would fill it again and again
			return false
		}
	}
	l.keep(k)
	return true
}

// keep drops the tokens below the kth highest logit, and returns that logit.
func (l *shortlist) keep(k int) (lowest float32) {
	sorted, count := l.logits, l.count
	slices.Sort(sorted[:count])
	lowest, l.count = sorted[max(count-k, 0)], 0
	for i, logit := range l.logits[:count] {
		if logit >= lowest {
			l.ids[l.count], l.logits[l.count] = l.ids[i], logit
			l.count++
		}
	}
	return lowest
}

// choose picks a token by a draw in [0, 1). It may overwrite logits.
func (s *Sampler) choose(logits []float32, highest float32, draw float64) int32 {
	var l shortlist
	listed := l.fill(logits, s.TopK)
	if listed {
		logits = l.logits[:l.count]
	}
	exponentiate(logits, highest, float32(1/s.Temperature))
	i := pick(logits, s.cutoff(logits, 1), draw) // the highest logit now has the weight 1
	if listed {
		return l.ids[i]
	}
	return i
}
