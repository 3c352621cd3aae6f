package npy

import (
	"fmt"
	"io"
	"slices"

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
	rows = &Rows{array: a, data: stream.Sequential(a.body), raw: tensor.Aligned(tensor.Bytes(a.Type, a.Shape[1:].Len()))}
	if a.stored != nil {
		rows.data = stream.At(io.NewSectionReader(a.stored, int64(a.size), 1<<60))
	} else if a.columnMajor && a.Shape[1:].Len() > 1 {
		err = fmt.Errorf("%s is compressed and stored by column, so it cannot be read by example: save numpy.ascontiguousarray of it", a.label)
	}
	return rows, a.stored != nil, err
}

// Read fills dst with a row, converted as [Array.Read] does.
func (r *Rows) Read(dst []byte, row int, to tensor.DType) (err error) {
	a, size := r.array, r.array.Type.Size()
	if a.columnMajor {
		columns := a.columnMajorLayout().Sub(1, len(a.Shape))
		for i := 0; i < len(r.raw)/size && err == nil; i++ {
			err = r.data.Read(r.raw[i*size:][:size], int64((row+columns.Offset(i))*size))
		}
	} else {
		err = r.data.Read(r.raw, int64(row*len(r.raw)))
	}
	if err == nil {
		err = a.convert(dst, to, r.raw)
	}
	if err != nil {
		return fmt.Errorf("%s, example %d: %w", a.label, row, err)
	}
	return nil
}

// columnMajorLayout returns where the elements lie in a column-major file.
func (h *Header) columnMajorLayout() tensor.Layout { return tensor.Ordered(h.Shape, h.reversedAxes()) }

func (h *Header) reversedAxes() []int {
	order := tensor.Axes(len(h.Shape))
	slices.Reverse(order)
	return order
}
