package gguf

import (
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// These limits are far above what any model has, and keep a header within a few MiB of heap.
const (
	maxKeys      = 1 << 12
	maxTensors   = 1 << 13
	maxNameBytes = 256
	maxRank      = 4
)

const defaultAlignment = 32

// readHeader reads a file of the given size. The tensors' offsets count from the start of the file.
func readHeader(file io.ReaderAt, size int64) (Metadata, []Tensor, error) {
	r := newReader(file, 0, size)
	if err := checkVersion(r); err != nil {
		return Metadata{}, nil, err
	}
	tensorCount, keyCount := r.uint(8), r.uint(8)
	switch {
	case r.err != nil:
		return Metadata{}, nil, r.err
	case tensorCount > maxTensors:
		return Metadata{}, nil, fmt.Errorf("it claims %d tensors, and the limit is %d", tensorCount, maxTensors)
	case keyCount > maxKeys:
		return Metadata{}, nil, fmt.Errorf("it claims %d metadata keys, and the limit is %d", keyCount, maxKeys)
	}
	m := Metadata{file: file, values: map[string]value{}}
	for i := range keyCount {
		key := string(r.text(maxNameBytes))
		if r.err != nil {
			return m, nil, fmt.Errorf("the name of metadata key %d: %w", i+1, r.err)
		}
		if m.Has(key) {
			return m, nil, fmt.Errorf("the metadata key %q occurs twice", key)
		}
		m.values[key] = readValue(r)
		if r.err != nil {
			return m, nil, fmt.Errorf("the metadata key %q: %w", key, r.err)
		}
	}
	var tensors []Tensor
	for i := range tensorCount {
		t, err := readTensor(r)
		if err != nil {
			return m, nil, fmt.Errorf("tensor %d, %q: %w", i+1, t.Name, err)
		}
		tensors = append(tensors, t)
	}
	return m, tensors, place(tensors, m, r.offset, size)
}

func checkVersion(r *reader) error {
	if string(r.bytes(len(Magic))) != Magic {
		return errors.New("it is not a GGUF file")
	}
	switch version := uint32(r.uint(4)); {
	case r.err != nil || version == 2 || version == 3:
		return r.err
	case bits.ReverseBytes32(version) == 3:
		return fmt.Errorf("%w: it is a big-endian GGUF file", errors.ErrUnsupported)
	default:
		return fmt.Errorf("%w: it has version %d of GGUF, and not 2 or 3", errors.ErrUnsupported, version)
	}
}

// readValue notes where a metadata value is, and passes over it.
func readValue(r *reader) value {
	v := value{kind: kind(r.uint(4)), count: 1}
	if v.kind == kindArray {
		v.isArray, v.kind, v.count = true, kind(r.uint(4)), r.uint(8)
	}
	v.start = r.offset
	switch {
	case v.kind == kindString:
		for i := uint64(0); i < v.count && r.err == nil; i++ {
			r.skip(r.uint(8), 1)
		}
	case v.kind == kindArray:
		r.fail(fmt.Errorf("%w: an array of arrays", errors.ErrUnsupported))
	case v.kind.size() == 0:
		r.fail(fmt.Errorf("its type, number %d, is unknown", v.kind))
	default:
		r.skip(v.count, v.kind.size())
	}
	v.end = r.offset
	return v
}

// readTensor reads an entry of the table, whose offset counts from the start of the tensors' bytes.
func readTensor(r *reader) (Tensor, error) {
	t := Tensor{Name: string(r.text(maxNameBytes))}
	rank := r.uint(4)
	if rank > maxRank {
		return t, fmt.Errorf("it has %d axes, and the limit is %d", rank, maxRank)
	}
	t.Shape = make(tensor.Shape, rank)
	for i := len(t.Shape) - 1; i >= 0; i-- {
		t.Shape[i] = int(r.uint(8))
	}
	t.Type, t.Offset = Type(r.uint(4)), int64(r.uint(8))
	if r.err != nil {
		return t, r.err
	}
	if err := t.Shape.Check(); err != nil {
		return t, err
	}
	row := 1
	if rank > 0 {
		row = t.Shape[rank-1]
	}
	elements, bytes := t.Type.Block()
	switch {
	case elements == 0:
		return t, fmt.Errorf("%w: its type, %v, is unknown", errors.ErrUnsupported, t.Type)
	case row%elements != 0:
		return t, fmt.Errorf("its rows of %d elements are not whole %v blocks of %d", row, t.Type, elements)
	}
	t.Size = int64(t.Shape.Len()/elements) * int64(bytes)
	return t, nil
}

// place moves the tensors' offsets past the header, and checks them against the file's size.
func place(tensors []Tensor, m Metadata, headerEnd, size int64) error {
	alignment, err := m.Int("general.alignment")
	switch {
	case errors.Is(err, ErrMissing):
		alignment = defaultAlignment
	case err != nil:
		return err
	case alignment <= 0 || alignment > 1<<30 || bits.OnesCount(uint(alignment)) != 1:
		return fmt.Errorf("its alignment, %d, is not a power of two up to 2^30", alignment)
	}
	mask := int64(alignment - 1)
	start := (headerEnd + mask) &^ mask
	for i := range tensors {
		t := &tensors[i]
		if t.Offset < 0 || t.Offset&mask != 0 {
			return fmt.Errorf("the tensor %q has the offset %d, where a multiple of %d is needed", t.Name, t.Offset, alignment)
		}
		if t.Offset > size-start-t.Size {
			return fmt.Errorf("it is cut short: it has %d bytes, and the tensor %q does not end within them", size, t.Name)
		}
		t.Offset += start
	}
	return nil
}
