package run

import (
	"math"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// A literal is a scalar of type float64 that Full has made, as Go infers for Full(s, 0.5). Like an untyped
// constant, it takes the floating-point type of the other operand. That happens only in the operators that are listed here, which
// would otherwise refuse the two types. The number is the first input that has to have the common type.
var oneTypeFrom = map[string]int{
	"Add": 0, "Sub": 0, "Mul": 0, "Div": 0, "Mod": 0, "Max": 0, "Min": 0, "Sum": 0, "Where": 1,
	"Equal": 0, "Less": 0, "Greater": 0, "LessOrEqual": 0, "GreaterOrEqual": 0,
}

// literalOf returns the value of a scalar for Full, or nil if its type is not that of a literal.
func literalOf[T tensor.Element](value T) *float64 {
	if v, ok := any(value).(float64); ok {
		return new(v)
	}
	return nil
}

func (t *Tensor) isLiteral() bool {
	return !t.missing() && t.handle.storage != nil && t.handle.storage.literal != nil && len(t.handle.layout.Shape) == 0
}

// matchScalars replaces each literal among an operator's tensors with one of the type of the others.
func (s *Scope) matchScalars(method, operator string, tensors []*Tensor) {
	first, listed := oneTypeFrom[operator]
	if !listed || first > len(tensors) {
		return
	}
	for _, other := range tensors[first:] {
		if other.isLiteral() {
			continue
		}
		for i := first; i < len(tensors); i++ {
			tensors[i] = s.literalAs(method, tensors[i], other.DType())
		}
		return
	}
}

// literalAs returns t converted to a type, for one use, if t is a literal that the type can hold. Otherwise it returns t.
func (s *Scope) literalAs(method string, t *Tensor, to tensor.DType) *Tensor {
	if !t.isLiteral() || t.DType() == to || !t.fits(to) {
		return t
	}
	return s.Apply(method, exec.Op{Name: "Cast", Attrs: graph.Of("to", int(to))}, t).Move()
}

// fits reports whether a literal keeps its meaning in a type. It may be rounded, but not to zero or infinity.
func (t *Tensor) fits(to tensor.DType) bool {
	if !tensor.IsFloat(to) || !tensor.Convertible(to) {
		return false
	}
	value := *t.handle.storage.literal
	converted := tensor.Values[float64](tensor.Scalar(value).To(to))[0]
	return (converted == 0) == (value == 0) && math.IsInf(converted, 0) == math.IsInf(value, 0)
}
