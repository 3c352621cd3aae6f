package data

import (
	"math"
	"sort"
	"sync"
)

type part struct {
	described
	whole   Dataset
	reading *sync.Mutex   // held while either part reads from whole
	example func(int) int // maps an index in the part to one in whole
}

// Split sets one in every n examples aside for testing. Each of the two parts may have its own
// loader. Closing the parts does not close whole.
func Split(whole Dataset, n int) (train, test Dataset) {
	n = max(n, 2)
	kept := part{described{whole.Info()}, whole, new(sync.Mutex), func(i int) int { return i + i/(n-1) }}
	aside := part{kept.described, whole, kept.reading, func(i int) int { return i*n + n - 1 }}
	aside.info.Examples /= n
	kept.info.Examples -= aside.info.Examples
	return kept, aside
}

// Holdout sets a fraction of the examples aside for validation, but leaves at least one in each part if there
// are two. It draws one from each run of consecutive examples, so a data set that is sorted by class keeps its
// proportions, and the choice depends only on the seed and the two counts. The parts are used as those of [Split] are.
func Holdout(whole Dataset, fraction float64, seed uint64) (train, validation Dataset) {
	total := whole.Info().Examples
	count := max(min(max(int(math.Round(fraction*float64(total))), 1), total-1), 0)
	drawn := func(run int) int {
		from, to := int64(run)*int64(total)/int64(count), int64(run+1)*int64(total)/int64(count)
		return int(from) + int(mix(mix(^seed)+uint64(run))%uint64(to-from))
	}
	kept := part{described{whole.Info()}, whole, new(sync.Mutex), func(i int) int {
		return i + sort.Search(count, func(run int) bool { return drawn(run)-run > i })
	}}
	aside := part{kept.described, whole, kept.reading, drawn}
	kept.info.Examples, aside.info.Examples = total-count, count
	return kept, aside
}

func (p part) Read(example int, columns [][]byte) error {
	p.reading.Lock()
	defer p.reading.Unlock()
	return p.whole.Read(p.example(example), columns)
}

func (part) Close() error { return nil }
