package npy

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/stream"
)

// Rows reads an array in an archive one row at a time. A row is one index of the first axis.
type Rows struct {
	array *Array
	data  *stream.Reader
	raw   []byte
}

// Rows returns a reader of the array's rows. If anyOrder is false the array is compressed, so
// reading an earlier row means decompressing it again from the start.
func (a *Array) Rows() (rows *Rows, anyOrder bool, err error) {
	if a.width > 0 && a.Shape[1:].Len() > maxCharacters/a.width {
		return nil, false, fmt.Errorf("%s has more than 2^24 characters in one example", a.label)
	}
	rows = &Rows{array: a, data: stream.Sequential(a.body), raw: tensor.Aligned(a.elementBytes() * a.Shape[1:].Len())}
	if a.stored != nil {
		rows.data = stream.At(io.NewSectionReader(a.stored, int64(a.size), 1<<60))
	} else if a.columnMajor && a.Shape[1:].Len() > 1 {
		err = fmt.Errorf("%s is compressed and stored by column, so it cannot be read by example: save numpy.ascontiguousarray of it", a.label)
	}
	return rows, a.stored != nil, err
}

// Read fills dst with a row, converted as [Array.Read] does.
func (r *Rows) Read(dst []byte, row int, to tensor.DType) error {
	err := r.readRaw(row)
	if err == nil && (!tensor.Convertible(r.array.Type) || !tensor.Convertible(to)) {
		err = fmt.Errorf("its elements of type %v cannot become %v", r.array.Type, to)
	}
	if err == nil {
		err = r.array.convert(dst, to, r.raw)
	}
	if err != nil {
		return fmt.Errorf("%s, example %d: %w", r.array.label, row, err)
	}
	return nil
}

// Strings returns a row of an array of Unicode strings.
func (r *Rows) Strings(row int) ([]string, error) {
	if err := r.readRaw(row); err != nil {
		return nil, fmt.Errorf("%s, example %d: %w", r.array.label, row, err)
	}
	for i := 0; r.array.bigEndian && i < len(r.raw); i += 4 {
		slices.Reverse(r.raw[i : i+4])
	}
	var texts []string
	for characters := range slices.Chunk(tensor.As[rune](r.raw), r.array.width) {
		texts = append(texts, strings.TrimRight(string(characters), "\x00"))
	}
	return texts, nil
}

func (h *Header) elementBytes() int {
	if h.Type == tensor.String {
		return 4 * h.width
	}
	return h.Type.Size()
}

func (r *Rows) readRaw(row int) (err error) {
	a, size := r.array, r.array.elementBytes()
	if a.columnMajor {
		columns := a.columnMajorLayout().Sub(1, len(a.Shape))
		for i := 0; i < len(r.raw)/size && err == nil; i++ {
			err = r.data.Read(r.raw[i*size:][:size], int64((row+columns.Offset(i))*size))
		}
	} else {
		err = r.data.Read(r.raw, int64(row*len(r.raw)))
	}
	return err
}

// columnMajorLayout returns where the elements lie in a column-major file.
func (h *Header) columnMajorLayout() tensor.Layout { return tensor.Ordered(h.Shape, h.reversedAxes()) }

func (h *Header) reversedAxes() []int {
	order := tensor.Axes(len(h.Shape))
	slices.Reverse(order)
	return order
}
