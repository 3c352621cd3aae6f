package ebb

import (
	"context"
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

// Trainable is an ONNX model as a program whose weights are tensors. It takes its inputs in
// the order of Inputs, and runs as it was exported: Dropout and BatchNormalization in training
// mode stay so, and each call updates the running statistics.
type Trainable struct {
	*Program
	model *program.Trainable
	file  *onnx.Editable
}

// LoadTrainable opens an ONNX file, which must be closed, and reads the weights to train into
// tensors that require a gradient. Those that frozen names, if it is not nil, stay constants.
//
// A weight is any float32 initializer of more than one element, or that a layer takes as its
// own, unless it is a running statistic, a size or a bound. If there are none, Constant nodes
// count in the same way. Weights that a subgraph uses are not trained.
func (rt *Runtime) LoadTrainable(ctx context.Context, file string, frozen func(name string) bool) (*Trainable, error) {
	source, err := onnx.OpenEditable(file)
	if err != nil {
		return nil, err
	}
	model, err := program.NewTrainable(ctx, rt.core, file, source.Model, source.Stored, frozen)
	if err != nil {
		return nil, err
	}
	return &Trainable{(*Program)(model.Program), model, source}, nil
}

// Inputs returns what the model takes.
func (t *Trainable) Inputs() []Port { return portsOf(t.file.Inputs) }

// Outputs returns what the model gives.
func (t *Trainable) Outputs() []Port { return portsOf(t.file.Outputs) }

// GivesProbabilities reports whether an output comes from a Softmax, so that a loss needs its logarithm.
func (t *Trainable) GivesProbabilities(output int) bool { return t.model.GivesProbabilities(output) }

// Parameters returns the weights to train, and their names in the file. They belong to t.
func (t *Trainable) Parameters() (tensors []*Tensor, names []string) {
	parameters, names := t.model.Parameters()
	return outerAll(parameters), names
}

// Tensors returns all that training changes, by name: the parameters and the running statistics.
func (t *Trainable) Tensors() map[string]*Tensor {
	tensors := map[string]*Tensor{}
	for name, x := range t.model.Tensors {
		tensors[name] = outer(x)
	}
	return tensors
}

// Save writes the file again, in inference mode and with the weights and running statistics
// as they are now. All else stays as it was, but for external data, which it takes in.
func (t *Trainable) Save(w io.Writer) error {
	return t.model.Save(func(writers map[*graph.Value]func(io.Writer) error) error { return t.file.Save(w, writers) })
}
