package data

import "sync"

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

func (p part) Read(example int, columns [][]byte) error {
	p.reading.Lock()
	defer p.reading.Unlock()
	return p.whole.Read(p.example(example), columns)
}

func (part) Close() error { return nil }
