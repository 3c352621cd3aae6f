// Package weight represents a model's constants lazily. A weight is a description of how to read it: where its
// bytes lie in a file, and which transforms to apply to them. Any part can be produced on demand, so nothing
// is read before it is needed and nothing is held twice.
package weight

import (
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Source produces a weight's bytes, row-major. It must be safe for concurrent use.
type Source interface {
	// Read fills dst, starting at a byte offset. The offset and the length of dst are multiples of the element
	// size, and dst is aligned for the element type.
	Read(dst []byte, offset int) error
}

// Weight is a constant tensor that has not been read. Its pointer is its identity.
type Weight struct {
	Name   string
	Type   tensor.DType
	Shape  tensor.Shape
	Source Source

	derived sync.Map
}

// New returns a weight that reads from a source.
func New(name string, t tensor.DType, shape tensor.Shape, source Source) *Weight {
	return &Weight{Name: name, Type: t, Shape: shape, Source: source}
}

// Bytes returns the weight's size.
func (w *Weight) Bytes() int { return tensor.Bytes(w.Type, w.Shape.Len()) }

// Read fills dst with the elements from a row-major index on.
func (w *Weight) Read(dst []byte, first int) error {
	if err := w.Source.Read(dst, tensor.Bytes(w.Type, first)); err != nil {
		return fmt.Errorf("reading weight %q: %w", w.Name, err)
	}
	return nil
}

// Dense reads the whole weight onto the Go heap, outside the budget, so use it only for small weights.
func (w *Weight) Dense() (*tensor.Dense, error) {
	d := tensor.NewDense(w.Type, w.Shape)
	return d, w.Read(d.Data, 0)
}

// FromDense returns a weight that is already in memory.
func FromDense(name string, d *tensor.Dense) *Weight {
	return New(name, d.Type, d.Shape, memory(d.Data))
}

type memory []byte

func (m memory) Read(dst []byte, offset int) error {
	copy(dst, m[offset:])
	return nil
}

// Packing rearranges a weight into the form that a kernel reads. Implementations must be comparable, and two
// must be equal exactly when they produce the same form.
type Packing interface {
	// Len returns the size of the packed weight, in units of four bytes.
	Len() int
	// Rows returns the number of rows in the source, the elements in each, and how many rows are best packed in one call.
	Rows() (count, length, together int)
	// Pack writes whole source rows, from row first on, to their places in dst.
	// Calls for different rows may run concurrently.
	Pack(dst, rows []byte, first int)
}

// StripPacking is a Packing of a matrix whose strips of columns can be packed on their own. Few rows of a wide
// matrix fit in the cache, and packing so few scatters small writes over the whole result, so it is loaded by strip.
type StripPacking interface {
	Packing
	// Columns returns the matrix's width, or 0 if it cannot be split. Strips start at multiples of unit.
	Columns() (count, unit int)
	// Strip returns the packing of some columns, and the offset in bytes of its result within the whole one.
	Strip(first, count int) (strip Packing, offset int)
}
