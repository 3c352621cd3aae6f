// Package boxed computes the operators on strings and sequences. Each runs twice: once to
// measure its results, and once to write them.
package boxed

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// mostStrings bounds the work of measuring, which comes before the budget can.
const mostStrings = 1 << 26

// A call is one of an operator's two runs.
type call struct {
	graph.Attrs
	in       []*tensor.Dense // with nil for each that is left out
	measures []int           // or else
	out      []*tensor.Dense
	err      error
}

var operators = map[string]func(*call){}

// Measure writes the types and shapes of an operator's results.
func Measure(attrs graph.Attrs, in []*tensor.Dense, measures []int) error {
	clear(measures)
	return (&call{Attrs: attrs, in: in, measures: measures}).run()
}

// Produce writes the results.
func Produce(attrs graph.Attrs, in, out []*tensor.Dense) error {
	return (&call{Attrs: attrs, in: in, out: out}).run()
}

func (c *call) run() error {
	operators[c.Text("op", "")](c)
	return c.err
}

// require fails the call unless something holds, and reports whether all has been well.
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
	c.measures[0], c.measures[1] = int(t), len(shape)
	copy(c.measures[2:], shape)
	c.measures = c.measures[op.ResultFields:]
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
	if c.require(shape.Check() == nil && shape.Len() <= mostStrings, "strings of shape %v are over the limit of 2^26", shape) {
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
