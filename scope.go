package ebb

import (
	"context"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/exec"
)

// Scope owns the tensors that are made through it, and has the operations on them as its
// methods. Those run in order, and beside the operations of other scopes. They may read
// tensors of any scope of the same runtime.
type Scope run.Scope

func (s *Scope) core() *run.Scope { return (*run.Scope)(s) }

// Scope returns a scope, which must be closed. When ctx ends, its work fails with the context's error.
func (rt *Runtime) Scope(ctx context.Context) *Scope { return (*Scope)(rt.core.Scope(ctx)) }

// Admit declares what the scope will need, and waits until that is safe: inputBytes are set aside
// for its inputs, and other scopes are let in only as far as it can still get runBytes more.
// The declaration lasts until the scope closes or calls Admit again. Call it before reading
// inputs that arrive slowly, as from a network. A [Plan] gives both sizes.
func (s *Scope) Admit(inputBytes, runBytes int64) error { return s.core().Admit(inputBytes, runBytes) }

// Wait waits for the scope's operations so far. It returns those of their errors that
// nobody has seen yet.
func (s *Scope) Wait() error { return s.core().Wait() }

// Close releases the scope's tensors, and then is like Wait. Closing twice is harmless.
func (s *Scope) Close() error { return s.core().Close() }

// RecordGradients says whether the scope's operations from now on record for Grad, as they do at first.
func (s *Scope) RecordGradients(on bool) { s.core().RecordGradients(on) }

// Grad returns the gradient of a loss of one element for each of some tensors, which
// [Tensor.RequireGrad] has marked or which were computed from such. What the operations
// saved is released as it is used, so their gradient cannot be taken again. It is an error if
// a saved value has since been overwritten.
func (s *Scope) Grad(loss *Tensor, of ...*Tensor) ([]*Tensor, error) {
	return outerResults(s.core().Grad(loss.core(), inner(of), false))
}

// GradAndKeep is like Grad, but keeps what was saved until its scope closes, so that it can be called again.
func (s *Scope) GradAndKeep(loss *Tensor, of ...*Tensor) ([]*Tensor, error) {
	return outerResults(s.core().Grad(loss.core(), inner(of), true))
}

// Detach returns a view of x that has no gradient.
func (s *Scope) Detach(x *Tensor) *Tensor { return outer(s.core().Detach(x.core())) }

// apply queues an operator. Its errors are in the name of a method.
func (s *Scope) apply(method string, op exec.Op, tensors ...*Tensor) *Tensor {
	operands := make([]*run.Tensor, 0, 4) // on the stack
	for _, t := range tensors {
		operands = append(operands, t.core())
	}
	return outer(s.core().Apply(method, op, operands...))
}

// applyAll is like apply, for an operator with several results.
func (s *Scope) applyAll(method string, op exec.Op, tensors ...*Tensor) []*Tensor {
	return outerAll(s.core().ApplyAll(method, op, inner(tensors)...))
}

// refuse returns a tensor that carries the error of a call, and leaves the call's moved operands usable.
func (s *Scope) refuse(method string, err error, operands ...*Tensor) *Tensor {
	run.Unmove(inner(operands)...)
	return outer(s.core().Refuse(method, err))
}
