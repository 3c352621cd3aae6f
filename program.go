package ebb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run/exec"
)

// A traced function keeps the graphs of this many sets of shapes.
const mostTraces = 64

// Program is a computation that runs as one planned, differentiable call. Its plans are
// cached for each set of shapes, forward and backward.
type Program struct {
	rt   *Runtime
	find func(inputs []*Tensor) (*body, error)

	mu     sync.Mutex
	closed bool
	traces []traced // the latest last
}

type traced struct {
	shapes string
	body   *body
}

// A body is a program's graph. Its inputs are the call's, the captured tensors and then, if it takes one, a random key.
type body struct {
	lifetime
	program  *plan.Program
	scope    *Scope // of the tensors that it owns
	captured []*Tensor
	takesKey bool
	// Its outputs after the results are written over the assigned inputs.
	results  int
	assigned []int
	files    []*graph.Model
}

func (rt *Runtime) newBody(name string) *body {
	b := &body{lifetime: lifetime{name: name}, scope: rt.Scope(context.Background())}
	b.scope.state.owned.Store(true)
	return b
}

func (b *body) verify() error {
	for _, f := range b.files {
		if err := f.Verify(); err != nil {
			return err
		}
	}
	return nil
}

func (b *body) close() error {
	if b.end(); b.program != nil {
		b.scope.state.rt.executor.Forget(b.program)
	}
	return b.scope.Close()
}

// Trace returns a program for a function, which must be closed. The function is called once
// for each set of input shapes, with a scope that records operations instead of running them.
// So it cannot read its tensors, and whatever else it does happens just that once.
//
// Tensors from outside that it uses, such as parameters, are read anew in each call, and must
// outlive the program. It may call other programs, and [Scope.CopyTo] such tensors.
func (rt *Runtime) Trace(f func(s *Scope, inputs ...*Tensor) ([]*Tensor, error)) *Program {
	p := rt.newProgram()
	p.find = func(inputs []*Tensor) (*body, error) {
		var shapes strings.Builder
		for _, x := range inputs {
			shapes.WriteString(x.handle.String())
		}
		if i := slices.IndexFunc(p.traces, func(t traced) bool { return t.shapes == shapes.String() }); i >= 0 {
			found := p.traces[i]
			p.traces = append(slices.Delete(p.traces, i, i+1), found)
			return found.body, nil
		}
		b, err := rt.trace("the traced function", f, inputs)
		if err != nil {
			return nil, err
		}
		if p.traces = append(p.traces, traced{shapes.String(), b}); len(p.traces) > mostTraces {
			err = p.traces[0].body.close()
			p.traces = slices.Delete(p.traces, 0, 1)
		}
		return b, err
	}
	return p
}

func (rt *Runtime) newProgram() *Program {
	p := &Program{rt: rt}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if p.closed = rt.closed; !p.closed {
		rt.programs[p] = nil
	}
	return p
}

// Close waits for the calls under way, and frees all that the program holds. Closing twice is harmless.
func (p *Program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, t := range p.traces {
		errs = append(errs, t.body.close())
	}
	p.closed, p.traces = true, nil
	p.rt.mu.Lock()
	defer p.rt.mu.Unlock()
	if source := p.rt.programs[p]; source != nil {
		errs = append(errs, source.Close())
	}
	delete(p.rt.programs, p)
	return errors.Join(errs...)
}

// enter returns the body for some inputs, which stays open until users.Done.
func (p *Program) enter(s *Scope, inputs []*Tensor) (*body, error) {
	for _, x := range inputs {
		if x.missing() {
			return nil, errNoTensor
		}
		if err := x.handle.err; err != nil && !errors.Is(err, errPlaceholder) {
			return nil, seen(err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, ErrClosed
	case s.state.rt != p.rt:
		return nil, errors.New("the scope belongs to another runtime")
	}
	b, err := p.find(inputs)
	if err != nil {
		return nil, err
	}
	return b, b.enter()
}

// operands takes a call's inputs, what the body captured, and any others.
func (b *body) operands(s *Scope, inputs, others []*Tensor) ([]operand, error) {
	tensors := slices.Concat(inputs, b.captured)
	if b.takesKey {
		tensors = append(tensors, s.randomKey().Move())
	}
	operands := make([]operand, len(tensors)+len(others))
	if err := s.state.rt.take(operands, append(tensors, others...)...); err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, seen(err))
	}
	return operands, nil
}

func (b *body) invocation(s *Scope, operands []operand, donate bool, terms exec.Terms) *invocation {
	v := s.invocation(b.name, operands, donate && b.assigned == nil).of(b.program, terms)
	v.verify, v.results, v.assigned = b.verify, b.results, b.assigned
	return v
}

// finish releases the outputs that are not results, and returns the rest.
func (v *invocation) finish() []*Tensor {
	for _, t := range v.outputs[v.results:] {
		t.Release()
	}
	return v.outputs[:v.results:v.results]
}

// Call runs the program, and returns when its results are ready. If any tensor that it reads
// requires a gradient, it keeps just what its backward half needs, for [Scope.Grad].
func (p *Program) Call(s *Scope, inputs ...*Tensor) ([]*Tensor, error) {
	b, err := p.enter(s, inputs)
	if err != nil {
		return nil, err
	}
	defer b.users.Done()
	if t := s.state.tracer; t != nil {
		return t.call(b, inputs)
	}
	operands, err := b.operands(s, inputs, nil)
	if err != nil {
		return nil, err
	}
	defer giveBack(operands)
	var terms exec.Terms
	if wanted := s.state.recorded(operands); wanted != nil {
		terms = exec.Terms{Gradients: wanted, Results: b.results, AnyLayout: true}
	}
	v := b.invocation(s, operands, terms.Gradients == nil, terms)
	if err := v.do(); err != nil {
		return nil, seen(err)
	}
	if terms.Gradients != nil {
		v.record(b.name, b, terms.Gradients)
	}
	return v.finish(), nil
}
