package graphtest

import (
	"math/rand/v2"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Builder builds a graph from Go code, with plain Go values as constants. Parse builds one from text.
type Builder struct {
	graph.Graph
	Random *rand.Rand
}

// Do adds a node. A float64 among its operands is a scalar, a []int a list, and nil an input that is left out.
func (s *Builder) Do(name string, operands ...any) *graph.Value {
	var attrs graph.Attrs
	var inputs []*graph.Value
	for _, operand := range operands {
		switch v := operand.(type) {
		case graph.Attrs:
			attrs = v
		case float64:
			inputs = append(inputs, Scalar(v))
		case []int:
			inputs = append(inputs, op.Ints(v...))
		case *tensor.Dense:
			inputs = append(inputs, graph.Const("", v))
		default:
			value, _ := v.(*graph.Value)
			inputs = append(inputs, value)
		}
	}
	return s.Add(name, attrs, inputs...)
}

// Weights returns a random constant.
func (s *Builder) Weights(shape ...int) *graph.Value {
	return graph.Const("", Normal(s.Random, 0.5, shape...))
}
