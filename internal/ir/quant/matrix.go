package quant

import (
	"fmt"
	"math"
	"sync"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// A Matrix is the weight of a linear layer, with a row for each output, or a table of embeddings. Like a
// weight.Weight it only says how to read the elements, and its pointer is its identity.
type Matrix struct {
	Type       Type
	Rows, Cols int
	// Data has the bytes of the rows, as uint8 [Rows, Type.Bytes(Cols)]. It must be read in whole blocks.
	Data *weight.Weight
}

// NewMatrix returns the matrix whose rows a source has one after another.
func NewMatrix(name string, t Type, rows, cols int, source weight.Source) (*Matrix, error) {
	if rows <= 0 || cols <= 0 || cols > math.MaxInt/4/rows {
		return nil, fmt.Errorf("the weight %q cannot have %d rows of %d elements", name, rows, cols)
	}
	if cols%t.BlockLen() != 0 {
		return nil, fmt.Errorf("the weight %q has rows of %d elements, but %v needs a multiple of %d", name, cols, t, t.BlockLen())
	}
	return newMatrix(name, t, rows, cols, source), nil
}

func newMatrix(name string, t Type, rows, cols int, source weight.Source) *Matrix {
	if t == BF16 && cols%2 != 0 { // kernels read these in pairs
		t, source = F32, weight.New(name, tensor.BFloat16, tensor.Shape{rows, cols}, source).Cast(tensor.Float32).Source
	}
	return &Matrix{t, rows, cols, weight.New(name, tensor.Uint8, tensor.Shape{rows, t.Bytes(cols)}, source)}
}

// like returns a matrix with m's name and columns.
func (m *Matrix) like(t Type, rows int, source weight.Source) *Matrix {
	return newMatrix(m.Data.Name, t, rows, m.Cols, source)
}

// FromFloats returns a weight of two axes as a matrix. Any type other than 16-bit floats becomes float32.
func FromFloats(w *weight.Weight) *Matrix {
	t := F32
	switch w.Type {
	case tensor.Float16:
		t = F16
	case tensor.BFloat16:
		t = BF16
	}
	return newMatrix(w.Name, t, w.Shape[0], w.Shape[1], w.Cast(t.Float()).Source)
}

type sourceFunc func(dst []byte, offset int) error

func (f sourceFunc) Read(dst []byte, offset int) error { return f(dst, offset) }

// FromColumns is FromFloats for a weight that has a column for each output. Reading some rows of the result takes one
// read for each row of w, so it is slow.
func FromColumns(w *weight.Weight) *Matrix {
	cols, rows, floats := w.Shape[0], w.Shape[1], w.Cast(tensor.Float32)
	return newMatrix(w.Name, F32, rows, cols, sourceFunc(func(dst []byte, offset int) error {
		out, first := tensor.As[float32](dst), offset/4
		column := make([]float32, (len(out)+cols-1)/cols)
		for i := range min(cols, len(out)) {
			part := column[:(len(out)-i+cols-1)/cols]
			if err := floats.Source.Read(tensor.Raw(part), 4*((first+i)%cols*rows+(first+i)/cols)); err != nil {
				return err
			}
			for row, x := range part {
				out[i+row*cols] = x
			}
		}
		return nil
	}))
}

// Conversions go through a buffer of stagingLen floats.
const stagingLen = 64 << 10

var staging = sync.Pool{New: func() any { return new([stagingLen]float32) }}

// Quantize returns m rounded to a quantized type as it is read. It returns m itself if that is quantized already, or
// if its rows are not whole blocks of the type.
func (m *Matrix) Quantize(t Type) *Matrix {
	if m.Type.Layout() != nil || m.Cols%t.BlockLen() != 0 {
		return m
	}
	floats := m.Floats()
	return m.like(t, m.Rows, sourceFunc(func(dst []byte, offset int) error {
		buffer := staging.Get().(*[stagingLen]float32)
		defer staging.Put(buffer)
		for first := t.Elements(offset); len(dst) > 0; first += stagingLen {
			part := buffer[:min(t.Elements(len(dst)), stagingLen)]
			if err := floats.Source.Read(tensor.Raw(part), 4*first); err != nil {
				return err
			}
			t.Encode(dst, part)
			dst = dst[t.Bytes(len(part)):]
		}
		return nil
	}))
}

// Floats returns the elements as a float32 weight [Rows, Cols], of which any part may be read.
func (m *Matrix) Floats() *weight.Weight {
	t, shape := m.Type, tensor.Shape{m.Rows, m.Cols}
	if t.Layout() == nil {
		return weight.New(m.Data.Name, t.Float(), shape, m.Data.Source).Cast(tensor.Float32)
	}
	return weight.New(m.Data.Name, tensor.Float32, shape, sourceFunc(func(dst []byte, offset int) error {
		buffer := staging.Get().(*[stagingLen]float32)
		defer staging.Put(buffer)
		decoded, stored := buffer[:stagingLen/2], tensor.Raw(buffer[stagingLen/2:])
		for out, first := tensor.As[float32](dst), offset/4; len(out) > 0; {
			skip := first % t.BlockLen()
			blocks := (min(skip+len(out), len(decoded)) + t.BlockLen() - 1) / t.BlockLen()
			if err := m.Data.Source.Read(stored[:blocks*t.BlockBytes()], t.Bytes(first-skip)); err != nil {
				return err
			}
			t.Decode(decoded[:blocks*t.BlockLen()], stored)
			n := copy(out, decoded[skip:blocks*t.BlockLen()])
			out, first = out[n:], first+n
		}
		return nil
	}))
}

// Slice returns rows [from, to).
func (m *Matrix) Slice(from, to int) *Matrix {
	return m.like(m.Type, to-from, m.Data.Slice(0, from, to).Source)
}

// Split divides the rows into nearly equal groups of about maxBytes or less.
func (m *Matrix) Split(maxBytes int) []*Matrix {
	const unit = 64 // rows, so that no kernel has to pad a group
	count := (m.Data.Bytes() + maxBytes - 1) / maxBytes
	if count == 1 {
		return []*Matrix{m}
	}
	var groups []*Matrix
	for from, size := 0, ((m.Rows+count-1)/count+unit-1)/unit*unit; from < m.Rows; from += size {
		groups = append(groups, m.Slice(from, min(from+size, m.Rows)))
	}
	return groups
}

// Reorder returns the matrix whose row i is row sourceRow(i) of m. Rows that lie near each other in m are read
// together, because a read of the file for each row would cost more than copying them.
func (m *Matrix) Reorder(sourceRow func(row int) int) *Matrix {
	size := m.Type.Bytes(m.Cols)
	return m.like(m.Type, m.Rows, sourceFunc(func(dst []byte, offset int) error {
		floats := staging.Get().(*[stagingLen]float32)
		defer staging.Put(floats)
		buffer := tensor.Raw(floats[:])
		for len(dst) > 0 {
			first, rows := offset/size, 1
			low, end := sourceRow(first), sourceRow(first)+1
			for ; offset%size == 0 && (rows+1)*size <= len(dst); rows++ {
				next := sourceRow(first + rows)
				if (max(end, next+1)-min(low, next))*size > len(buffer) {
					break
				}
				low, end = min(low, next), max(end, next+1)
			}
			n := min(len(dst), rows*size-offset%size)
			if rows == 1 {
				if err := m.Data.Source.Read(dst[:n], low*size+offset%size); err != nil {
					return err
				}
			} else {
				if err := m.Data.Source.Read(buffer[:(end-low)*size], low*size); err != nil {
					return err
				}
				for i := range rows {
					copy(dst[i*size:][:size], buffer[(sourceRow(first+i)-low)*size:])
				}
			}
			dst, offset = dst[n:], offset+n
		}
		return nil
	}))
}

// Join returns the rows of several matrices as one, if they all have the same type and columns.
func Join(parts ...*Matrix) (joined *Matrix, ok bool) {
	first, rows, data := parts[0], 0, make([]*weight.Weight, len(parts))
	for i, m := range parts {
		if m.Type != first.Type || m.Cols != first.Cols {
			return nil, false
		}
		rows, data[i] = rows+m.Rows, m.Data
	}
	return first.like(first.Type, rows, weight.Join(nil, data).Source), true
}
