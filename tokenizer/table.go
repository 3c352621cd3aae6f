package tokenizer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
)

// memory hands out the tables of one tokenizer and remembers how to free them.
type memory struct {
	allocate Allocator
	frees    []func()
	size     int64
}

// zeroed returns cleared slices of the given sizes, which are parts of one allocation.
func (m *memory) zeroed(sizes ...int) ([][]byte, error) {
	total := 0
	for _, size := range sizes {
		total += size
	}
	var data []byte
	if m.allocate == nil || total == 0 {
		data = make([]byte, total)
	} else {
		allocated, free, err := m.allocate(int64(total))
		if err != nil {
			return nil, fmt.Errorf("a table of %d bytes: %w", total, err)
		}
		data, m.frees = allocated[:total], append(m.frees, free)
		clear(data)
	}
	m.size += int64(total)
	parts := make([][]byte, len(sizes))
	for i, size := range sizes {
		parts[i], data = data[:size:size], data[size:]
	}
	return parts, nil
}

func (m *memory) free() {
	for _, free := range m.frees {
		free()
	}
	m.frees = nil
}

// uint32s is an array of numbers kept in bytes, so that it can live outside Go's heap.
type uint32s []byte

func (a uint32s) at(i int) uint32     { return binary.LittleEndian.Uint32(a[4*i:]) }
func (a uint32s) set(i int, v uint32) { binary.LittleEndian.PutUint32(a[4*i:], v) }

// A hash grows a byte at a time, so one pass over a word hashes all of its prefixes. Its high bits are the best mixed.
type hash uint64

// emptyHash differs between processes, so that no file can be made to collide.
var emptyHash = hash(rand.Uint64())

func (h hash) add(b byte) hash {
	return (hash(bits.RotateLeft64(uint64(h), 23)) ^ hash(b)) * 0x9E3779B97F4A7C15
}

func (h hash) addAll(text []byte) hash {
	for _, b := range text {
		h = h.add(b)
	}
	return h
}

// scaled maps the hash to a number below n.
func (h hash) scaled(n int) int { return int(uint64(h) >> 32 * uint64(n) >> 32) }

// A table maps strings to ids and back.
type table struct {
	size     int     // one more than the highest id
	longest  int     // the length of the longest string
	used     int     // how much of texts is filled
	texts    []byte  // the strings, end to end
	extents  uint32s // for each id, one more than its string's start (or 0 if it has none), and its length
	slots    uint32s // open addressing: one more than an id, below a few bits of its string's hash
	prefixes []byte  // a Bloom filter of the strings' proper prefixes, which ends a search for longer matches
}

const (
	idBits        = 24
	idMask        = 1<<idBits - 1
	maxTextsBytes = 1 << 28
)

// newTable returns a table for count strings with that many bytes in all, and with ids below size.
func newTable(m *memory, count, size, textBytes int) (*table, error) {
	if size >= idMask || count >= idMask || textBytes > maxTextsBytes {
		return nil, fmt.Errorf("%d tokens in %d bytes are too many", max(size, count), textBytes)
	}
	parts, err := m.zeroed(8*size, 4*(2*count+1), textBytes/4+8, textBytes)
	if err != nil {
		return nil, err
	}
	return &table{size: size, extents: parts[0], slots: parts[1], prefixes: parts[2], texts: parts[3]}, nil
}

// insert adds a string. Of two equal strings, the later is the one that is found.
func (t *table) insert(text []byte, id int32) {
	t.extents.set(2*int(id), uint32(t.used+1))
	t.extents.set(2*int(id)+1, uint32(len(text)))
	t.used += copy(t.texts[t.used:], text)
	t.longest = max(t.longest, len(text))
	h := emptyHash
	for _, b := range text {
		if startsRune(b) {
			bit := h.scaled(8 * len(t.prefixes))
			t.prefixes[bit>>3] |= 1 << (bit & 7)
		}
		h = h.add(b)
	}
	slot, _ := t.probe(h, nil, text)
	t.slots.set(slot, uint32(h)&^idMask|uint32(id+1))
}

func startsRune(b byte) bool { return b&0xC0 != 0x80 }

// probe returns the slot and the id of prefix+text, whose hash is h, or else a free slot and -1.
func (t *table) probe(h hash, prefix, text []byte) (slot int, id int32) {
	n := len(t.slots) / 4
	for slot = h.scaled(n); ; {
		entry := t.slots.at(slot)
		if entry == 0 {
			return slot, -1
		}
		if (entry^uint32(h))>>idBits == 0 {
			id = int32(entry&idMask) - 1
			if rest, ok := bytes.CutPrefix(t.text(id), prefix); ok && bytes.Equal(rest, text) {
				return slot, id
			}
		}
		slot++
		if slot == n {
			slot = 0
		}
	}
}

// find returns the id of a string, or -1.
func (t *table) find(text []byte) int32 { return t.findJoined(nil, text) }

func (t *table) findJoined(prefix, text []byte) int32 {
	_, id := t.probe(emptyHash.addAll(prefix).addAll(text), prefix, text)
	return id
}

// matches calls found for each start of text that is in the table when prefix is put before it, shortest first.
func (t *table) matches(prefix, text []byte, found func(id int32, length int)) {
	h := emptyHash.addAll(prefix)
	for i, b := range text[:min(len(text), t.longest)] {
		h = h.add(b)
		if i+1 < len(text) && !startsRune(text[i+1]) {
			continue
		}
		if _, id := t.probe(h, prefix, text[:i+1]); id >= 0 {
			found(id, i+1)
		}
		if bit := h.scaled(8 * len(t.prefixes)); t.prefixes[bit>>3]&(1<<(bit&7)) == 0 {
			return
		}
	}
}

// longestMatch returns the last of matches, or a length of 0.
func (t *table) longestMatch(prefix, text []byte) (id int32, length int) {
	t.matches(prefix, text, func(i int32, n int) { id, length = i, n })
	return id, length
}

func (t *table) has(id int32) bool {
	return id >= 0 && int(id) < t.size && t.extents.at(2*int(id)) != 0
}

// text returns the string that has an id, or nil.
func (t *table) text(id int32) []byte {
	if !t.has(id) {
		return nil
	}
	start := t.extents.at(2*int(id)) - 1
	return t.texts[start : start+t.extents.at(2*int(id)+1)]
}

// float64s is like uint32s.
type float64s []byte

func (a float64s) at(i int) float64     { return math.Float64frombits(binary.LittleEndian.Uint64(a[8*i:])) }
func (a float64s) set(i int, v float64) { binary.LittleEndian.PutUint64(a[8*i:], math.Float64bits(v)) }
