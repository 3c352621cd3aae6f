package gguf

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
)

// ErrMissing is wrapped by the error for a key that the metadata lacks.
var ErrMissing = errors.New("is missing")

const (
	maxStringBytes = 1 << 20
	// maxListed bounds the arrays that are returned whole. Longer ones are read an element at a time.
	maxListed = 1 << 16
)

// A kind is the format's number for the type of a metadata value.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
)

// size returns the bytes of a number, or 0 for anything else.
func (k kind) size() int {
	switch k {
	case kindUint8, kindInt8, kindBool:
		return 1
	case kindUint16, kindInt16:
		return 2
	case kindUint32, kindInt32, kindFloat32:
		return 4
	case kindUint64, kindInt64, kindFloat64:
		return 8
	}
	return 0
}

func (k kind) number(bits uint64) float64 {
	switch k {
	case kindFloat32:
		return float64(math.Float32frombits(uint32(bits)))
	case kindFloat64:
		return math.Float64frombits(bits)
	case kindInt8, kindInt16, kindInt32, kindInt64:
		unused := 64 - 8*k.size()
		return float64(int64(bits<<unused) >> unused)
	}
	return float64(bits)
}

// A value is the place in the file of one element, or of an array's elements.
type value struct {
	kind       kind
	isArray    bool
	count      uint64
	start, end int64
}

// Metadata is a file's keys and values. It reads a value when asked, so the file must still be open.
// It is safe for concurrent use.
type Metadata struct {
	file   io.ReaderAt
	values map[string]value
}

// Has reports whether there is such a key.
func (m Metadata) Has(key string) bool {
	_, found := m.values[key]
	return found
}

// Keys returns the keys in order.
func (m Metadata) Keys() []string { return slices.Sorted(maps.Keys(m.values)) }

// Len returns the length of an array. It is 1 for any other value, and 0 for a missing one.
func (m Metadata) Len(key string) int { return int(m.values[key].count) }

// String returns a string of up to 1 MiB.
func (m Metadata) String(key string) (text string, err error) {
	if m.values[key].isArray {
		return "", wrongKind(key, "a string")
	}
	err = m.EachString(key, func(_ int, element []byte) error {
		text = string(element)
		return nil
	})
	return text, err
}

// Float returns a number of any type.
func (m Metadata) Float(key string) (float64, error) {
	if m.values[key].isArray {
		return 0, wrongKind(key, "one number")
	}
	numbers, err := m.Floats(key)
	if err != nil {
		return 0, err
	}
	return numbers[0], nil
}

// Int returns a whole number of any type.
func (m Metadata) Int(key string) (int, error) {
	number, err := m.Float(key)
	if err != nil {
		return 0, err
	}
	return whole(key, number)
}

// Bool returns a truth value.
func (m Metadata) Bool(key string) (bool, error) {
	number, err := m.Float(key)
	return number != 0, err
}

// Floats returns a short array of numbers. A single number counts as an array of one, and truth values as 0 and 1.
func (m Metadata) Floats(key string) (numbers []float64, err error) {
	if m.Len(key) > maxListed {
		return nil, wrongKind(key, fmt.Sprintf("at most %d numbers", maxListed))
	}
	err = m.EachNumber(key, func(_ int, number float64) error {
		numbers = append(numbers, number)
		return nil
	})
	return numbers, err
}

// Ints is like [Metadata.Floats] for whole numbers.
func (m Metadata) Ints(key string) ([]int, error) {
	numbers, err := m.Floats(key)
	ints := make([]int, len(numbers))
	for i := 0; i < len(numbers) && err == nil; i++ {
		ints[i], err = whole(key, numbers[i])
	}
	return ints, err
}

// EachString calls use for each string of an array, until it fails. The text is valid only during the call.
func (m Metadata) EachString(key string, use func(index int, text []byte) error) error {
	if m.Has(key) && m.values[key].kind != kindString {
		return wrongKind(key, "text")
	}
	return each(m, key, func(r *reader) []byte { return r.text(maxStringBytes) }, use)
}

// EachNumber calls use for each number of an array, until it fails.
func (m Metadata) EachNumber(key string, use func(index int, number float64) error) error {
	k := m.values[key].kind
	if k == kindString {
		return wrongKind(key, "numeric")
	}
	return each(m, key, func(r *reader) float64 { return k.number(r.uint(k.size())) }, use)
}

func each[T any](m Metadata, key string, read func(*reader) T, use func(int, T) error) error {
	v, found := m.values[key]
	if !found {
		return fmt.Errorf("the metadata key %q %w", key, ErrMissing)
	}
	r := newReader(m.file, v.start, v.end)
	for i := range int(v.count) {
		element := read(r)
		if r.err != nil {
			return fmt.Errorf("the metadata key %q: %w", key, r.err)
		}
		if err := use(i, element); err != nil {
			return err
		}
	}
	return nil
}

func whole(key string, number float64) (int, error) {
	if number != math.Trunc(number) || math.Abs(number) > 1<<53 {
		return 0, wrongKind(key, fmt.Sprintf("a whole number up to 2^53, and not %v", number))
	}
	return int(number), nil
}

func wrongKind(key, wanted string) error {
	return fmt.Errorf("the metadata key %q must be %s", key, wanted)
}
