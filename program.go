package ebb

import (
	"io"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
)

const exportOpset = 21

// Program is a computation that runs as one planned, differentiable call. Its plans are
// cached for each set of shapes, forward and backward.
type Program program.Program

func (p *Program) core() *program.Program { return (*program.Program)(p) }

// Trace returns a program for a function, which must be closed. The function is called once
// for each set of input shapes, with a scope that records operations instead of running them.
// So it cannot read its tensors, and whatever else it does happens just that once.
//
// Tensors from outside that it uses, such as parameters, are read anew in each call, and must
// outlive the program. It may call other programs, and [Scope.CopyTo] such tensors.
func (rt *Runtime) Trace(f func(s *Scope, inputs ...*Tensor) ([]*Tensor, error)) *Program {
	return (*Program)(program.Trace(rt.core, func(s *run.Scope, inputs []*run.Tensor) ([]*run.Tensor, error) {
		results, err := f((*Scope)(s), outerAll(inputs)...)
		return inner(results), err
	}))
}

// Call runs the program, and returns when its results are ready. If any tensor that it reads
// requires a gradient, it keeps just what its backward half needs, for [Scope.Grad].
func (p *Program) Call(s *Scope, inputs ...*Tensor) ([]*Tensor, error) {
	return outerResults(p.core().Call(s.core(), inner(inputs)))
}

// Export writes the program, as it is for inputs like these, as an ONNX file. The tensors
// that it reads from outside become initializers, called as in names where that has them.
//
// Inputs are called x, x1, x2 and so on, and outputs y, y1, y2. The first axis of each is a
// batch of any size, unless the program depends on it. It must not draw random numbers or write to tensors.
func (p *Program) Export(s *Scope, w io.Writer, names map[string]*Tensor, inputs ...*Tensor) error {
	return p.core().Export(s.core(), inner(inputs), innerNamed(names), func(model *graph.Model, constants []program.Constant) error {
		return onnx.Write(w, model, exportOpset, convert(constants, func(c program.Constant) onnx.Initializer {
			return onnx.Initializer{Value: c.Value, Write: c.Tensor.WriteBytes}
		}))
	})
}

// Close waits for the calls under way, and frees all that the program holds. Closing twice is harmless.
func (p *Program) Close() error { return p.core().Close() }
