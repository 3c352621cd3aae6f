// Package boxed computes the operators on strings and sequences. Each operator runs twice: first to
// compute the shapes of its results, so that memory can be reserved, and then to write them.
package boxed

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// maxStrings bounds the work of computing shapes, which happens before the budget can limit it.
const maxStrings = 1 << 26

// A call is one of an operator's two runs.
type call struct {
	graph.Attrs
	in     []*tensor.Dense // with nil for each that is left out
	shapes []int           // set in the first run; out is set in the second
	out    []*tensor.Dense
	err    error
}

var operators = map[string]func(*call){}

// ResultShapes writes the types and shapes of an operator's results.
func ResultShapes(attrs graph.Attrs, in []*tensor.Dense, shapes []int) error {
	clear(shapes)
	return (&call{Attrs: attrs, in: in, shapes: shapes}).run()
}

// Produce writes the results.
func Produce(attrs graph.Attrs, in, out []*tensor.Dense) error {
	return (&call{Attrs: attrs, in: in, out: out}).run()
}

func (c *call) run() error {
	operators[c.Text("op", "")](c)
	return c.err
}

// require records an error unless holds is true, and reports whether the call is still free of errors.
func (c *call) require(holds bool, format string, args ...any) bool {
	if !holds && c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	return c.err == nil
}

// result describes the next result, and returns its memory if there is any to write.
func (c *call) result(t tensor.DType, shape ...int) (data []byte) {
	if err := tensor.Shape(shape).Check(); !c.require(err == nil, "its result's %w", err) {
		return nil
	}
	if c.out != nil {
		data, c.out = c.out[0].Data, c.out[1:]
		return data
	}
	c.shapes[0], c.shapes[1] = int(t), len(shape)
	copy(c.shapes[2:], shape)
	c.shapes = c.shapes[op.ResultFields:]
	return nil
}

func (c *call) box(t tensor.DType, write func(dst []byte) int) {
	if c.out == nil {
		c.result(t, write(nil))
	} else {
		write(c.result(t))
	}
}

func (c *call) strings(shape tensor.Shape, at func(i int) string) {
	if c.require(shape.Check() == nil && shape.Len() <= maxStrings, "strings of shape %v are over the limit of 2^26", shape) {
		c.box(tensor.String, func(dst []byte) int { return box.PutStrings(dst, shape, at) })
	}
}

// each gives a result whose elements come from a function.
func each[T tensor.Element](c *call, shape tensor.Shape, at func(i int) T) {
	out := tensor.As[T](c.result(tensor.TypeOf[T](), shape...))
	for i := range out {
		out[i] = at(i)
	}
}

// index returns element i of int32 or int64.
func index(d *tensor.Dense, i int) int {
	if d.Type == tensor.Int32 {
		return int(tensor.As[int32](d.Data)[i])
	}
	return tensor.As[int](d.Data)[i]
}

func (c *call) input(i int) *tensor.Dense {
	if i >= len(c.in) {
		return nil
	}
	return c.in[i]
}
