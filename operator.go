package ebb

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
)

// Attributes are an operator's attributes, by their names in ONNX.
type Attributes map[string]any

// Apply runs any operator that a model may use, in the form of the newest opset, and returns its first output.
// One outside ONNX's default domain is named like "com.microsoft.FastGelu". A nil input is absent.
//
// An attribute may be an int, int64, float32, float64 or string, a slice of one of those, a bool,
// a [DType], or a *Tensor of at most 512 bytes. One that the operator does not have is an error.
//
// Apply finishes before it returns, so shapes may depend on the inputs' elements. In a traced
// function they may depend only on shapes and on small tensors that the function makes.
func (s *Scope) Apply(operator string, attributes Attributes, inputs ...*Tensor) *Tensor {
	return s.ApplyAll(operator, attributes, 1, inputs...)[0]
}

// ApplyAll is like [Scope.Apply], and returns that many outputs. If it fails, each carries the error.
func (s *Scope) ApplyAll(operator string, attributes Attributes, outputs int, inputs ...*Tensor) []*Tensor {
	attributes = maps.Clone(attributes)
	for name, value := range attributes {
		if t, isTensor := value.(*Tensor); isTensor {
			attributes[name] = t.core()
		}
	}
	return outerAll(s.core().ApplyNamed(operator, attributes, outputs, inner(inputs)))
}

// Operator is an operator that is written in Go, for [WithOperator]. It runs on the CPU, and has no gradient.
//
// Both functions get every attribute, which they must not change, and may be called by several goroutines at once.
// They must not use the runtime. An error or a panic of theirs fails the call, and names the node.
type Operator struct {
	// Domain and Name are those of its nodes in a model. [Scope.Apply] takes them joined by a dot.
	Domain, Name string
	// Attributes lists those that a node may have, each with its default value. That is an int,
	// a float32, a string or a slice of one of those, and a node's value has the same type.
	Attributes Attributes
	// Shapes checks the inputs, which have no Data here, and returns the type and shape of each output and the bytes
	// of scratch that the kernel needs. It is called when plans are made, and must give the same answer each time.
	Shapes func(attributes Attributes, inputs []Operand) (outputs []Operand, scratch int, err error)
	// Kernel fills the outputs. They and the scratch start as zeros, and are charged to the budget.
	// It must not change the inputs, nor keep any of this memory.
	Kernel func(attributes Attributes, inputs, outputs []Operand, scratch []byte) error

	_ struct{} // so that fields can be added
}

// Operand is an input or an output of an [Operator]. An absent input is the zero Operand, or is left off the end.
type Operand struct {
	Type  DType
	Shape []int
	// Data holds the row-major elements. See [Elements].
	Data []byte

	_ struct{} // so that fields can be added
}

// Elements returns an operand's data, or a kernel's scratch, as elements of a type. It does not copy them.
func Elements[T Element](data []byte) []T { return tensor.As[T](data) }

// WithOperator adds an operator for this runtime's models and for [Scope.Apply].
// [New] fails if ebb has one of that domain and name already.
func WithOperator(o Operator) Option {
	custom := op.Custom{Domain: o.Domain, Name: o.Name, Attrs: o.Attributes}
	if o.Shapes != nil && o.Kernel != nil {
		custom.Shapes = func(attrs map[string]any, inputs []tensor.Dense) ([]tensor.Dense, int, error) {
			outputs, scratch, err := o.Shapes(attrs, convert(inputs, outerOperand))
			return convert(outputs, innerOperand), scratch, err
		}
		custom.Kernel = func(attrs map[string]any, inputs, outputs []tensor.Dense, scratch []byte) error {
			return o.Kernel(attrs, convert(inputs, outerOperand), convert(outputs, outerOperand), scratch)
		}
	}
	return func(s *settings.Settings) { s.Operators = append(s.Operators, custom) }
}

// Shapes are copied in both directions, since plans keep them.

func outerOperand(d tensor.Dense) Operand {
	return Operand{Type: d.Type, Shape: slices.Clone(d.Shape), Data: d.Data}
}

func innerOperand(o Operand) tensor.Dense {
	return tensor.Dense{Type: o.Type, Shape: slices.Clone(o.Shape)}
}
