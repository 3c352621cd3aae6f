package data

import "math/bits"

// maxPasses limits how many times a sequential file is read in one epoch.
const maxPasses = 8

// An order is the sequence in which one epoch visits the examples. It is computed on demand,
// so it needs no list of all the examples.
//
// A window is the number of examples that the loader holds in memory. The file is divided into
// segments of window*passes examples, and each segment is permuted separately. One pass goes
// forward through the file and takes the next window of examples from each segment's permutation.
// A data set that fits one segment is therefore shuffled uniformly, and a larger one is still
// read only a fixed number of times.
type order struct {
	examples, window, passes int
	shuffle                  bool
	key                      uint64 // selects the permutations
}

// A chunk is the examples that are loaded into the window together.
type chunk struct {
	start, count int // the segment's first example, and its length
	from, to     int // the chunk is positions [from, to) of the segment's permutation
}

// chunkAt returns the chunk that contains a position in the epoch, and the position at which that chunk begins.
func (o order) chunkAt(position int) (c chunk, begins int) {
	segment := o.window * o.passes
	fullSegments, remainder := o.examples/segment, o.examples%segment
	if fullSegments == 0 || o.examples == segment { // with one segment, each pass is one chunk
		from := position / o.window * o.window
		return chunk{0, o.examples, from, min(from+o.window, o.examples)}, from
	}
	for from := 0; ; from += o.window { // one iteration for each pass
		last := min(max(remainder-from, 0), o.window) // examples that this pass takes from the short last segment
		passLength := fullSegments*o.window + last
		switch at := (position - begins) / o.window; {
		case position-begins >= passLength:
			begins += passLength
		case at < fullSegments:
			return chunk{at * segment, segment, from, from + o.window}, begins + at*o.window
		default:
			return chunk{at * segment, remainder, from, from + last}, begins + at*o.window
		}
	}
}

// example returns the example at a position in the permutation of a chunk's segment. The
// permutation is a Feistel network over a range whose size is a power of four. It is applied
// repeatedly until the result lies inside the segment, which is known as cycle walking.
func (o order) example(c chunk, position int) int {
	half := (bits.Len(uint(c.count)) + 1) / 2
	for x, mask := uint64(position), uint64(1)<<half-1; o.shuffle; {
		for round := range uint64(8) {
			x = x&mask<<half | (x>>half^mix(mix(o.key+round)+uint64(c.start)<<32+x&mask))&mask
		}
		if x < uint64(c.count) {
			return c.start + int(x)
		}
	}
	return c.start + position
}

// mix hashes a number.
func mix(x uint64) uint64 {
	high, low := bits.Mul64(x^0xa0761d6478bd642f, x^0xe7037ed1a0b428db)
	return high ^ low
}
