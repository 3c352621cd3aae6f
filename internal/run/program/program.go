package program

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/run"
)

// A traced function keeps the graphs of this many sets of shapes.
const maxTraces = 64

// Function is code that computes with a scope's operations.
type Function func(s *run.Scope, inputs []*run.Tensor) ([]*run.Tensor, error)

// Program is a differentiable computation, which has a graph for each set of input shapes.
type Program struct {
	rt *run.Runtime
	// bodyFor is called with the lock held.
	bodyFor func(ctx context.Context, inputs []*run.Tensor) (*body, error)
	// dependent, if set, is a program that reads this one's tensors and files, and so closes before it.
	dependent *Program

	mu     sync.Mutex
	closed bool
	bodies []*body // the latest last
}

// A body is one of a program's graphs. Its inputs are the call's, then the captured tensors, and
// then a random key if it takes one.
type body struct {
	*run.Graph
	shapes   string     // of the inputs that it was traced for
	scope    *run.Scope // of the tensors that it owns
	captured []*run.Tensor
	takesKey bool
	ports    []graph.Port // of the call's inputs, if it is a model
	// Its outputs after the results are written over the assigned inputs.
	results  int
	assigned []int
}

// newBody returns an empty body, which also calls cleanUp when it closes.
func newBody(rt *run.Runtime, name string, cleanUp func() error) (b *body, err error) {
	b = &body{scope: rt.ProgramScope()}
	b.Graph, err = rt.NewGraph(name, func() error { return errors.Join(b.scope.Close(), cleanUp()) })
	return b, err
}

// Trace returns a program that traces a function for each new set of input shapes.
func Trace(rt *run.Runtime, f Function) *Program {
	p := &Program{rt: rt}
	p.bodyFor = func(ctx context.Context, inputs []*run.Tensor) (*body, error) {
		var shapes strings.Builder
		for _, x := range inputs {
			shapes.WriteString(x.String())
		}
		if i := slices.IndexFunc(p.bodies, func(b *body) bool { return b.shapes == shapes.String() }); i >= 0 {
			found := p.bodies[i]
			p.bodies = append(slices.Delete(p.bodies, i, i+1), found)
			return found, nil
		}
		b, err := trace(ctx, rt, f, inputs)
		if err != nil {
			return nil, err
		}
		b.shapes, p.bodies = shapes.String(), append(p.bodies, b)
		if len(p.bodies) > maxTraces {
			err = p.bodies[0].Close()
			p.bodies = slices.Delete(p.bodies, 0, 1)
		}
		return b, err
	}
	return p
}

// Close waits for the calls under way, and frees all that the program holds.
func (p *Program) Close() (err error) {
	if p.dependent != nil {
		err = p.dependent.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.bodies {
		err = errors.Join(err, b.Close())
	}
	p.closed, p.bodies = true, nil
	return err
}

// enter returns the body for some inputs, which the caller must Leave. If it fails, moved inputs stay usable.
func (p *Program) enter(s *run.Scope, inputs []*run.Tensor) (_ *body, err error) {
	defer func() {
		if err != nil {
			run.Unmove(inputs...)
		}
	}()
	for _, x := range inputs {
		if err := x.Refusal(); err != nil && !errors.Is(err, run.ErrPlaceholder) {
			return nil, run.Seen(err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, run.ErrClosed
	case s.Runtime() != p.rt:
		return nil, errors.New("the scope belongs to another runtime")
	}
	b, err := p.bodyFor(s.Context(), inputs)
	if err != nil {
		return nil, err
	}
	return b, b.Enter()
}

// invocation returns a call of the body. The key is nil unless the body takes one.
func (b *body) invocation(inputs []*run.Tensor, key *run.Tensor) *run.Invocation {
	tensors := slices.Concat(inputs, b.captured)
	if key != nil {
		tensors = append(tensors, key)
	}
	return &run.Invocation{Name: b.Name, Graph: b.Graph, Inputs: tensors, Results: b.results, Assigned: b.assigned}
}

// Call runs the program. In a scope that is being traced, it adds the program's graph to the trace instead.
func (p *Program) Call(s *run.Scope, inputs []*run.Tensor) ([]*run.Tensor, error) {
	return p.call(s, inputs, true)
}

// CallDetached is like Call, but its results have no gradient, and it keeps nothing for one.
func (p *Program) CallDetached(s *run.Scope, inputs []*run.Tensor) ([]*run.Tensor, error) {
	results, err := p.call(s, inputs, false)
	if s.Tracer() != nil {
		for i, x := range results {
			results[i] = s.Detach(x)
		}
	}
	return results, err
}

// Plan returns the plan that CallDetached would use.
func (p *Program) Plan(s *run.Scope, inputs []*run.Tensor) (*plan.Plan, error) {
	b, err := p.enter(s, inputs)
	if err != nil {
		return nil, err
	}
	defer b.Leave()
	var key *run.Tensor
	if b.takesKey {
		key = s.Key(0)
		defer key.Release()
	}
	v := b.invocation(inputs, key)
	v.PlanOnly = true
	if _, err := s.Invoke(v); err != nil {
		return nil, run.Seen(err)
	}
	return v.Plan.Plan, nil
}

func (p *Program) call(s *run.Scope, inputs []*run.Tensor, differentiable bool) ([]*run.Tensor, error) {
	b, err := p.enter(s, inputs)
	if err != nil {
		return nil, err
	}
	defer b.Leave()
	if t, tracing := s.Tracer().(*tracer); tracing {
		return t.call(b, inputs)
	}
	var key *run.Tensor
	if b.takesKey {
		key = s.RandomKey()
		defer key.Release()
	}
	v := b.invocation(inputs, key)
	v.Differentiable = differentiable
	results, err := s.Invoke(v)
	return results, run.Seen(explainFailure(err, b.ports, func(i int) []int { return inputs[i].Shape() }))
}
