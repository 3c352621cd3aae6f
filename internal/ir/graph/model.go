package graph

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Model is a graph with its declared inputs and outputs, and the files of its weights.
type Model struct {
	Graph           *Graph
	Inputs, Outputs []Port
	// Defaults are the inputs that need not be fed. They are not in Inputs.
	Defaults []Default
	Files    []*weight.File
	// ReadMetadata is set by the formats that have any.
	ReadMetadata func() (Metadata, error)
}

// Verify fails if a file has changed since it was opened.
func (m *Model) Verify() error {
	for _, f := range m.Files {
		if err := f.Verify(); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the model's files.
func (m *Model) Close() error {
	var errs []error
	for _, f := range m.Files {
		errs = append(errs, f.Close())
	}
	return errors.Join(errs...)
}

// Port is an input or output as a model declares it.
type Port struct {
	Name string
	Type tensor.DType
	// Shape has -1 where any size will do, and is nil if any rank will.
	Shape []int
	// Axes has the model's name for each axis of any size, or "".
	Axes []string
	// Optional means that a run may have no value for it.
	Optional bool
}

// Accepts reports whether a tensor of this shape fits the port.
func (p Port) Accepts(shape tensor.Shape) bool {
	if p.Shape == nil {
		return true
	}
	if len(shape) != len(p.Shape) {
		return false
	}
	for i, d := range p.Shape {
		if d >= 0 && d != shape[i] {
			return false
		}
	}
	return true
}

// String describes the port, as in `"image" float32[batch,3,224,224]`.
func (p Port) String() string {
	if p.Shape == nil {
		return fmt.Sprintf("%q %v of any shape", p.Name, p.Type)
	}
	dims := make([]string, len(p.Shape))
	for i, d := range p.Shape {
		switch {
		case d >= 0:
			dims[i] = strconv.Itoa(d)
		case i < len(p.Axes) && p.Axes[i] != "":
			dims[i] = strings.Trim(strconv.Quote(p.Axes[i]), `"`)
		default:
			dims[i] = "?"
		}
	}
	return fmt.Sprintf("%q %v[%s]", p.Name, p.Type, strings.Join(dims, ","))
}
