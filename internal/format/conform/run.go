package conform

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Formats lie below package ebb and cannot import it, so these interfaces name the parts of it
// that running a case needs. Go infers all of their type parameters from an *ebb.Runtime.
type (
	// Tensor is *ebb.Tensor.
	Tensor[T any] interface {
		feed.Tensor
		Move() T
	}
	// Scope is *ebb.Scope.
	Scope[T feed.Tensor] interface {
		feed.Scope[T]
		Sequence(items ...T) T
		Close() error
	}
	// Model is *ebb.Model.
	Model[S, Port, Inputs, Outputs any] interface {
		Inputs() []Port
		Defaults() []Port
		Outputs() []Port
		Run(S, Inputs) (Outputs, error)
		Close() error
	}
	// Runtime is *ebb.Runtime.
	Runtime[M, S any] interface {
		Load(ctx context.Context, file string) (M, error)
		Scope(context.Context) S
	}
)

// Run loads a case's model once, runs its data sets in order, and returns the first failure.
// Call it as Run(ctx, rt, ebb.FromStrings, dir, tolerance).
func Run[T Tensor[T], S Scope[T], M Model[S, P, I, O], P ~feed.Port, I, O ~map[string]T](
	ctx context.Context, rt Runtime[M, S], fromStrings func(S, []string, ...int) T, dir string, tolerance Tolerance,
) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // a panic in one case must not stop the others
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	tolerance, err = tolerance.forCase(dir)
	if err != nil {
		return err
	}
	model, err := rt.Load(ctx, filepath.Join(dir, modelFile))
	if err != nil {
		return err
	}
	defer model.Close()
	sets := numbered(dir, "test_data_set_", "")
	if sets == nil {
		return errors.New("it has no folder test_data_set_0")
	}
	inputs := feed.Ports(model.Inputs())
	for _, p := range feed.Ports(model.Defaults()) {
		p.Optional = false // its file holds a plain value, and not one of ONNX's optional type
		inputs = append(inputs, p)
	}
	for _, set := range sets {
		s := rt.Scope(ctx)
		r := setRunner[T]{
			scope: s, alloc: feed.NewAllocator(s, fromStrings),
			inputs: inputs, outputs: feed.Ports(model.Outputs()),
			runModel: func(inputs map[string]T) (map[string]T, error) { return model.Run(s, inputs) },
		}
		if err := errors.Join(r.run(set, tolerance), s.Close()); err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(set), err)
		}
	}
	return nil
}

// A setRunner runs one data set in one scope.
type setRunner[T Tensor[T]] struct {
	scope           Scope[T]
	alloc           feed.Allocator[T]
	inputs, outputs []feed.Port
	runModel        func(inputs map[string]T) (map[string]T, error)
}

// run checks that the model gives the data set's outputs, and leaves its inputs unchanged.
func (r setRunner[T]) run(set string, tolerance Tolerance) error {
	inputs := map[string]T{}
	err := eachTensor(set, "input", r.inputs, func(port string, w *weight.Weight) (err error) {
		if w.Type != tensor.None {
			inputs[port], err = r.upload(w)
		}
		return err
	})
	if err != nil {
		return err
	}
	outputs, err := r.runModel(inputs)
	if err != nil {
		return err
	}
	check := func(tensors map[string]T, t Tolerance) func(string, *weight.Weight) error {
		return func(port string, want *weight.Weight) error {
			result, present := tensors[port]
			if !present && want.Type == tensor.None {
				return nil
			}
			return feed.View(result, func(got *tensor.Dense) error { return compare(got, want, t) })
		}
	}
	if err := eachTensor(set, "output", r.outputs, check(outputs, tolerance)); err != nil {
		return err
	}
	if err := eachTensor(set, "input", r.inputs, check(inputs, Tolerance{new(0.0), new(0.0)})); err != nil {
		return fmt.Errorf("the run changed its %w", err)
	}
	return nil
}

// upload copies a value from a file into the scope.
func (r setRunner[T]) upload(w *weight.Weight) (T, error) {
	if !tensor.IsBoxed(w.Type) {
		return r.alloc.Make(w.Type, w.Shape, func(data []byte) error { return w.Read(data, 0) })
	}
	d, _ := w.Dense() // a boxed value is already in memory, so this cannot fail
	if d.Type != tensor.Sequence {
		return r.alloc.FromDense(d)
	}
	items := make([]T, box.Sequence(d.Data).Len())
	for i := range items {
		item, err := r.upload(weight.FromDense("", new(box.Sequence(d.Data).At(i).Dense)))
		if err != nil {
			return item, err
		}
		items[i] = item.Move()
	}
	sequence := r.scope.Sequence(items...)
	return sequence, feed.Cause(sequence)
}
