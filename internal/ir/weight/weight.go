// Package weight describes a model's constants as recipes: where their bytes lie in a
// file and how to transform them. Any part of a weight can be produced on demand, so
// nothing is read before it is needed and nothing is held twice.
package weight

import (
	"fmt"
	"sync"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// Source produces a weight's bytes, row-major. It must be safe for concurrent use.
type Source interface {
	// Read fills dst from a byte offset on. Both are whole, aligned elements.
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

// Dense reads the whole weight onto the Go heap. It is for small ones.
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

// Packing rearranges a weight into the form that a kernel reads. Values must
// be comparable, and equal exactly when they pack alike.
type Packing interface {
	// Len returns the number of packed words of 4 bytes.
	Len() int
	// Rows returns how the source divides into rows, and how many it likes to pack together.
	Rows() (count, length, together int)
	// Pack writes whole source rows, from row first on, to their places in dst.
	// Calls for different rows may run concurrently.
	Pack(dst, rows []byte, first int)
}
