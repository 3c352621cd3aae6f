package onnx

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Fields of TensorProto.
const (
	tensorDims       = 1
	tensorType       = 2
	tensorFloats     = 4
	tensorInt32s     = 5
	tensorStrings    = 6
	tensorInt64s     = 7
	tensorName       = 8
	tensorRaw        = 9
	tensorDoubles    = 10
	tensorUint64s    = 11
	tensorExternal   = 13
	tensorLocation   = 14
	locationExternal = 1
)

// tensor describes a TensorProto as a weight, without reading its elements.
func (l *loader) tensor(message extent) *weight.Weight {
	w := l.storedForm(message)
	if l.err == nil && tensor.Bits(w.Type) < 8 {
		return w.Unpack(w.Type, w.Shape)
	}
	return w
}

// storedBytes returns a weight's size in a file, where elements of under 8 bits are packed.
func storedBytes(w *weight.Weight) int64 { return int64(w.Shape.Len()*tensor.Bits(w.Type)+7) / 8 }

// storedForm is like tensor, but its source has the bytes as they are in the file.
func (l *loader) storedForm(message extent) *weight.Weight {
	w := &weight.Weight{Shape: tensor.Shape{}}
	var raw *extent
	var code int64
	var external bool
	entries := map[string]string{}
	for f := range l.fields(message) {
		switch f.number {
		case tensorDims:
			for d := range l.numbers(f, protowire.VarintType) {
				w.Shape = append(w.Shape, int(d))
				if len(w.Shape) > tensor.MaxRank {
					l.failf("a tensor's rank is over the limit of %d", tensor.MaxRank)
				}
			}
		case tensorType:
			code = int64(f.value)
		case tensorName:
			w.Name = l.text(f)
		case tensorRaw:
			raw = &f.payload
		case tensorLocation:
			external = f.value == locationExternal
		case tensorExternal:
			key, value := l.pair(f.payload)
			entries[key] = value
		}
	}
	w.Type = tensor.FromCode(code)
	err := w.Shape.Check()
	switch {
	case l.err != nil || err != nil:
	case w.Type == tensor.Invalid:
		err = fmt.Errorf("unknown element type %d", code)
	case w.Type == tensor.String:
		err = l.strings(w, message)
		if err == nil {
			return w
		}
	case external:
		w.Source, err = l.external(entries, storedBytes(w))
	case raw != nil:
		w.Source, err = l.file.At(raw.start), checkSize(w, raw.size())
	default:
		w.Source, err = l.typed(w, message)
	}
	if err != nil {
		l.failf("tensor %q: %w", w.Name, err)
	}
	return w
}

func checkSize(w *weight.Weight, stored int64) error {
	if stored != storedBytes(w) {
		return fmt.Errorf("%v%v takes %d bytes, but the file holds %d", w.Type, w.Shape, storedBytes(w), stored)
	}
	return nil
}

func (l *loader) pair(message extent) (key, value string) {
	for f := range l.fields(message) {
		switch f.number {
		case 1:
			key = l.text(f)
		case 2:
			value = l.text(f)
		}
	}
	return key, value
}

func (l *loader) external(entries map[string]string, size int64) (weight.Source, error) {
	offset, length := int64(0), size
	for key, number := range map[string]*int64{"offset": &offset, "length": &length} {
		if text, ok := entries[key]; ok {
			var err error
			*number, err = strconv.ParseInt(text, 10, 64)
			if err != nil || *number < 0 {
				return nil, fmt.Errorf("its external %s %q is not a number of bytes", key, text)
			}
		}
	}
	file, err := l.sibling(entries["location"])
	switch {
	case err != nil:
		return nil, err
	case length < size:
		return nil, fmt.Errorf("it takes %d bytes, but its external length is %d", size, length)
	case offset > file.Size-size:
		return nil, fmt.Errorf("it takes %d bytes from offset %d, but %s has only %d", size, offset, file.Name, file.Size)
	}
	return file.At(offset), nil
}

// typed locates elements that are stored in the repeated field for their type, rather than as raw data.
func (l *loader) typed(w *weight.Weight, message extent) (weight.Source, error) {
	s := &repeated{file: l.file, number: tensorInt32s, kind: protowire.VarintType, size: max(w.Type.Size(), 1)}
	switch w.Type {
	case tensor.Float32, tensor.Complex64:
		s.number, s.kind, s.size = tensorFloats, protowire.Fixed32Type, 4
	case tensor.Float64, tensor.Complex128:
		s.number, s.kind, s.size = tensorDoubles, protowire.Fixed64Type, 8
	case tensor.Int64:
		s.number = tensorInt64s
	case tensor.Uint32, tensor.Uint64:
		s.number = tensorUint64s
	}
	var fields int
	var last field
	for f := range l.fields(message) {
		if f.number == s.number {
			fields, last = fields+1, f
		}
	}
	if fields == 1 && last.kind == protowire.BytesType && s.kind != protowire.VarintType {
		return l.file.At(last.payload.start), checkSize(w, last.payload.size()) // packed floats are raw bytes
	}
	return s, checkSize(w, s.mark(l.wire, message)*int64(s.size))
}

// mark records the positions that Read starts from, and returns how many numbers there are.
func (s *repeated) mark(w *wire, message extent) (count int64) {
	for at := (cursor{message: message}); ; count++ {
		if count%markEvery == 0 {
			s.marks = append(s.marks, at)
		}
		if _, ok := s.advance(w, &at); !ok {
			return count
		}
	}
}

const markEvery = 4096

// repeated is a weight's source for a repeated field of variable-width numbers. It remembers positions at
// regular intervals, so that a read need not decode from the start.
type repeated struct {
	file   *weight.File
	number protowire.Number
	kind   protowire.Type
	size   int      // bytes that each number stands for
	marks  []cursor // before every markEvery-th number
	// decode is set for a field of strings, and returns the number that one stands for.
	decode func(*wire, field) uint64
}

type cursor struct{ message, packed extent }

func (s *repeated) advance(w *wire, at *cursor) (uint64, bool) {
	for at.packed.size() == 0 {
		f, ok := w.next(&at.message)
		switch {
		case !ok:
			return 0, false
		case f.number != s.number:
		case s.decode != nil:
			return s.decode(w, f), true
		case f.kind == protowire.BytesType:
			at.packed = f.payload
		default:
			return f.value, true
		}
	}
	value := w.scalar(&at.packed, s.kind)
	return value, w.err == nil
}

func (s *repeated) Read(dst []byte, offset int) error {
	w, first := &wire{file: s.file, window: make([]byte, 0, min(16<<10, 256+offset+10*len(dst)))}, offset/s.size
	at := s.marks[first/markEvery]
	for i := -(first % markEvery); i < len(dst)/s.size; i++ {
		value, ok := s.advance(w, &at)
		if !ok {
			w.fail(errDamaged)
			break
		}
		if i >= 0 {
			var bytes [8]byte
			binary.LittleEndian.PutUint64(bytes[:], value)
			copy(dst[i*s.size:], bytes[:s.size])
		}
	}
	return w.err
}
