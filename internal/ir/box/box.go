// Package box encodes a tensor of strings, or a sequence of tensors, as one vector of bytes, which is called a
// boxed value. A plan can then reserve and release its memory as for any other tensor whose size depends on
// data.
//
// Both encodings start with integers of 8 bytes. A tensor of strings has its rank, its sizes, the offset at
// which each string ends, and then the text. A sequence has its length and the offset at which each item
// starts. An item has its type, its rank, its sizes, and then its elements.
//
// A map is encoded as a sequence of two items: a vector of keys, and a vector of values. The maps of a sequence
// share their keys, and their values are the rows of a matrix.
package box

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const intSize = 8

// put writes integers at an offset and returns the offset after them. If dst is nil, it only computes that offset.
func put(dst []byte, at int, ints ...int) int {
	if dst != nil {
		copy(tensor.As[int](dst[at:]), ints)
	}
	return at + intSize*len(ints)
}

// Strings is a view of a boxed tensor of strings.
type Strings struct {
	Shape tensor.Shape
	ends  []int
	text  []byte
}

// OpenStrings reads what PutStrings wrote.
func OpenStrings(data []byte) Strings {
	ints := tensor.As[int](data)
	shape := tensor.Shape(slices.Clone(ints[1:][:ints[0]]))
	return Strings{shape, ints[1+len(shape):][:shape.Len()], data[intSize*(1+len(shape)+shape.Len()):]}
}

// At returns a copy of the string with a row-major index.
func (s Strings) At(i int) string { return string(s.Bytes(i)) }

// Bytes is like At, but does not copy.
func (s Strings) Bytes(i int) []byte {
	if i == 0 {
		return s.text[:s.ends[0]]
	}
	return s.text[s.ends[i-1]:s.ends[i]]
}

// All returns a copy of each string.
func (s Strings) All() []string {
	all := make([]string, len(s.ends))
	for i := range all {
		all[i] = s.At(i)
	}
	return all
}

// PutStrings encodes a tensor of strings into dst, calling at for each string in turn, and returns the size in
// bytes. If dst is nil, it only computes the size.
func PutStrings(dst []byte, shape tensor.Shape, at func(i int) string) int {
	ends := put(dst, put(dst, 0, len(shape)), shape...)
	text, size := ends+intSize*shape.Len(), 0
	for i := range shape.Len() {
		s := at(i)
		if dst != nil {
			copy(dst[text+size:], s)
		}
		size += len(s)
		put(dst, ends+intSize*i, size)
	}
	return text + size
}

// StringsSize returns the size of a boxed tensor of strings that have textBytes in all.
func StringsSize(shape tensor.Shape, textBytes int) int {
	return intSize*(1+len(shape)+shape.Len()) + textBytes
}

// FillStrings is like PutStrings for strings that are read in place. Read writes the next one at the start
// of the free bytes, and returns its length. FillStrings returns how many bytes of dst are left over.
func FillStrings(dst []byte, shape tensor.Shape, read func(free []byte) (int, error)) (unused int, err error) {
	ends := put(dst, put(dst, 0, len(shape)), shape...)
	text, size := dst[StringsSize(shape, 0):], 0
	for i := range shape.Len() {
		n, err := read(text[size:])
		if err != nil {
			return 0, err
		}
		size += n
		put(dst, ends+intSize*i, size)
	}
	return len(text) - size, nil
}

// NewStrings returns a tensor of strings on the Go heap.
func NewStrings(shape tensor.Shape, all ...string) *tensor.Dense {
	return onHeap(tensor.String, func(dst []byte) int { return PutStrings(dst, shape, func(i int) string { return all[i] }) })
}

func onHeap(t tensor.DType, write func(dst []byte) int) *tensor.Dense {
	d := tensor.NewDense(t, tensor.Shape{write(nil)})
	write(d.Data)
	return d
}

// Sequence is a view of a boxed sequence.
type Sequence []byte

// Len returns the number of items.
func (s Sequence) Len() int { return tensor.As[int](s)[0] }

// At returns an item, which shares the sequence's memory.
func (s Sequence) At(i int) Item {
	item := s[tensor.As[int](s)[1+i]:]
	ints := tensor.As[int](item)
	t, shape := tensor.DType(ints[0]), tensor.Shape(slices.Clone(ints[2:][:ints[1]]))
	return Item{Dense: tensor.Dense{Type: t, Shape: shape, Data: item[intSize*(2+len(shape)):][:tensor.Bytes(t, shape.Len())]}}
}

// Item is a tensor in a sequence. Fill, if set, writes its elements in place of Data.
type Item struct {
	tensor.Dense
	Fill func(dst []byte)
}

// PutSequence is like PutStrings, for a sequence.
func PutSequence(dst []byte, count int, at func(i int) Item) int {
	return putItems(dst, count, count, at)
}

// putItems is PutSequence with space for some number of offsets.
func putItems(dst []byte, offsets, count int, at func(i int) Item) int {
	end := put(dst, 0, count) + intSize*offsets
	for i := range count {
		put(dst, intSize*(1+i), end)
		end = putItem(dst, end, at(i))
	}
	return end
}

// putItem is like put, for an item.
func putItem(dst []byte, at int, item Item) int {
	start, size := put(dst, put(dst, at, int(item.Type), len(item.Shape)), item.Shape...), tensor.Bytes(item.Type, item.Shape.Len())
	end := start + (size+intSize-1)&^(intSize-1)
	if dst == nil {
		return end
	}
	clear(dst[start+size : end])
	if item.Fill != nil {
		item.Fill(dst[start:][:size])
	} else {
		copy(dst[start:], item.Data)
	}
	return end
}

// NewSequence returns a sequence on the Go heap.
func NewSequence(items ...*tensor.Dense) *tensor.Dense {
	return onHeap(tensor.Sequence, func(dst []byte) int {
		return PutSequence(dst, len(items), func(i int) Item { return Item{Dense: *items[i]} })
	})
}

// Shape returns a value's shape as its user sees it, rather than that of its encoding. The shape of a
// sequence or a map is its length.
func Shape(d *tensor.Dense) tensor.Shape {
	switch d.Type {
	case tensor.String:
		return OpenStrings(d.Data).Shape
	case tensor.Sequence:
		return tensor.Shape{Sequence(d.Data).Len()}
	case tensor.Map, tensor.MapSequence:
		_, values := OpenMap(d.Data)
		return Shape(values)[:1]
	}
	return d.Shape
}
