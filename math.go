package ebb

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
)

func (s *Scope) plain(name string, tensors ...*Tensor) *Tensor {
	return s.apply(name, exec.Op{Name: name}, tensors...)
}

// Add returns a + b. Like all operations on two tensors it broadcasts as NumPy does, and needs one type.
func (s *Scope) Add(a, b *Tensor) *Tensor { return s.plain("Add", a, b) }

// Sub returns a - b.
func (s *Scope) Sub(a, b *Tensor) *Tensor { return s.plain("Sub", a, b) }

// Mul returns a * b.
func (s *Scope) Mul(a, b *Tensor) *Tensor { return s.plain("Mul", a, b) }

// Div returns a / b. For integers it truncates, and dividing by zero is an error.
func (s *Scope) Div(a, b *Tensor) *Tensor { return s.plain("Div", a, b) }

// Pow returns a to the power of b.
func (s *Scope) Pow(a, b *Tensor) *Tensor { return s.plain("Pow", a, b) }

// Maximum returns the larger of each pair.
func (s *Scope) Maximum(a, b *Tensor) *Tensor { return s.apply("Maximum", exec.Op{Name: "Max"}, a, b) }

// Minimum returns the smaller of each pair.
func (s *Scope) Minimum(a, b *Tensor) *Tensor { return s.apply("Minimum", exec.Op{Name: "Min"}, a, b) }

// Equal returns a == b, as Bool.
func (s *Scope) Equal(a, b *Tensor) *Tensor { return s.plain("Equal", a, b) }

// Less returns a < b, as Bool.
func (s *Scope) Less(a, b *Tensor) *Tensor { return s.plain("Less", a, b) }

// Greater returns a > b, as Bool.
func (s *Scope) Greater(a, b *Tensor) *Tensor { return s.plain("Greater", a, b) }

// Where returns yes where condition is true, and no elsewhere.
func (s *Scope) Where(condition, yes, no *Tensor) *Tensor {
	return s.plain("Where", condition, yes, no)
}

// Neg returns -x.
func (s *Scope) Neg(x *Tensor) *Tensor { return s.plain("Neg", x) }

// Abs returns the absolute value of x.
func (s *Scope) Abs(x *Tensor) *Tensor { return s.plain("Abs", x) }

// Sqrt returns the square root of x.
func (s *Scope) Sqrt(x *Tensor) *Tensor { return s.plain("Sqrt", x) }

// Exp returns e to the power of x.
func (s *Scope) Exp(x *Tensor) *Tensor { return s.plain("Exp", x) }

// Log returns the natural logarithm of x.
func (s *Scope) Log(x *Tensor) *Tensor { return s.plain("Log", x) }

// Tanh returns the hyperbolic tangent of x.
func (s *Scope) Tanh(x *Tensor) *Tensor { return s.plain("Tanh", x) }

// Sigmoid returns 1 / (1 + exp(-x)).
func (s *Scope) Sigmoid(x *Tensor) *Tensor { return s.plain("Sigmoid", x) }

// Relu returns max(x, 0).
func (s *Scope) Relu(x *Tensor) *Tensor { return s.plain("Relu", x) }

// Gelu returns x times the normal distribution function of x.
func (s *Scope) Gelu(x *Tensor) *Tensor { return s.plain("Gelu", x) }

// Cast returns x converted to a type, or a view of x if it has that type.
func (s *Scope) Cast(x *Tensor, to DType) *Tensor {
	return s.apply("Cast", exec.Op{Name: "Cast", Attrs: graph.Attrs{{Name: "to", Value: int(to)}}}, x)
}

// MatMul returns the matrix product, by NumPy's rules for vectors and batches.
func (s *Scope) MatMul(a, b *Tensor) *Tensor { return s.plain("MatMul", a, b) }

var dropAxes = graph.Of("keepdims", 0)

func along(axis int) graph.Attrs { return graph.Attrs{{Name: "axis", Value: axis}} }

func (s *Scope) reduce(method, op string, x *Tensor, axes []int) *Tensor {
	return s.apply(method, exec.Op{Name: op, Attrs: dropAxes, Lists: [][]int{axes}}, x)
}

// Sum adds x up over some axes, or all if none is given, and drops them. As everywhere,
// a negative axis counts from the end.
func (s *Scope) Sum(x *Tensor, axes ...int) *Tensor { return s.reduce("Sum", "ReduceSum", x, axes) }

// Mean is like Sum, for the mean.
func (s *Scope) Mean(x *Tensor, axes ...int) *Tensor { return s.reduce("Mean", "ReduceMean", x, axes) }

// Max is like Sum, for the largest element.
func (s *Scope) Max(x *Tensor, axes ...int) *Tensor { return s.reduce("Max", "ReduceMax", x, axes) }

// Min is like Sum, for the smallest element.
func (s *Scope) Min(x *Tensor, axes ...int) *Tensor { return s.reduce("Min", "ReduceMin", x, axes) }

func (s *Scope) reduceKeepAxes(method, op string, x *Tensor, axes []int) *Tensor {
	return s.apply(method, exec.Op{Name: op, Lists: [][]int{axes}}, x)
}

// SumKeepAxes is like [Scope.Sum], but leaves the axes with size 1, so that the result broadcasts against x.
func (s *Scope) SumKeepAxes(x *Tensor, axes ...int) *Tensor {
	return s.reduceKeepAxes("SumKeepAxes", "ReduceSum", x, axes)
}

// MeanKeepAxes is like [Scope.Mean], but leaves the axes with size 1.
func (s *Scope) MeanKeepAxes(x *Tensor, axes ...int) *Tensor {
	return s.reduceKeepAxes("MeanKeepAxes", "ReduceMean", x, axes)
}

// MaxKeepAxes is like [Scope.Max], but leaves the axes with size 1.
func (s *Scope) MaxKeepAxes(x *Tensor, axes ...int) *Tensor {
	return s.reduceKeepAxes("MaxKeepAxes", "ReduceMax", x, axes)
}

// MinKeepAxes is like [Scope.Min], but leaves the axes with size 1.
func (s *Scope) MinKeepAxes(x *Tensor, axes ...int) *Tensor {
	return s.reduceKeepAxes("MinKeepAxes", "ReduceMin", x, axes)
}

// TopK returns the k largest elements along an axis, the largest first, and their Int64 indices.
func (s *Scope) TopK(x *Tensor, axis, k int) (values, indices *Tensor) {
	results := s.applyAll("TopK", exec.Op{Name: "TopK", Attrs: along(axis), Lists: [][]int{{k}}, Extra: 1}, x)
	return results[0], results[1]
}

// Normalize divides x by its Euclidean length along an axis, as embeddings often are. A vector of zeros stays so.
func (s *Scope) Normalize(x *Tensor, axis int) *Tensor {
	return s.apply("Normalize", exec.Op{Name: "LpNormalization", Attrs: along(axis)}, x)
}

// ArgMax returns the Int64 index of the first largest element along an axis, which it drops.
func (s *Scope) ArgMax(x *Tensor, axis int) *Tensor {
	return s.apply("ArgMax", exec.Op{Name: "ArgMax", Attrs: dropAxes.With("axis", axis)}, x)
}

// Softmax returns exp(x), scaled to add up to 1 along an axis.
func (s *Scope) Softmax(x *Tensor, axis int) *Tensor {
	return s.apply("Softmax", exec.Op{Name: "Softmax", Attrs: along(axis)}, x)
}
