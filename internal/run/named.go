package run

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run/exec"
)

const (
	// maxNamedOutputs is far above what any real node has.
	maxNamedOutputs = 1 << 16
	// maxNamedGraphs is how many combinations of operator and attributes a runtime keeps the graphs of.
	maxNamedGraphs = 256
)

// A namedCall is a call of an operator by its name in ONNX. It runs as a model of one node, so it is
// checked like one, and its shapes may depend on the elements of its inputs.
type namedCall struct {
	operator string
	attrs    graph.Attrs
	present  []bool // for each input
	outputs  int
}

// ApplyNamed runs any operator that a model may use, and returns a tensor for each output. A nil input is absent.
func (s *Scope) ApplyNamed(operator string, attributes map[string]any, outputs int, inputs []*Tensor) []*Tensor {
	const method = "Apply"
	results, err := s.applyNamed(method, &namedCall{operator: operator, outputs: outputs}, attributes, inputs)
	if err != nil {
		Unmove(inputs...)
		return slices.Repeat([]*Tensor{s.Refuse(method, err)}, min(max(outputs, 1), maxNamedOutputs))
	}
	return results
}

func (s *Scope) applyNamed(method string, c *namedCall, attributes map[string]any, inputs []*Tensor) (_ []*Tensor, err error) {
	rt := s.state.rt
	if c.outputs < 1 || c.outputs > maxNamedOutputs {
		return nil, fmt.Errorf("%s: it cannot have %d outputs", c.operator, c.outputs)
	}
	c.attrs, err = convertAttributes(rt.Customs, c.operator, attributes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.operator, err)
	}
	var tensors []*Tensor
	for i, t := range inputs {
		if t != nil { // so absent inputs at the end do not count
			c.present = append(append(c.present, make([]bool, i-len(c.present))...), true)
			tensors = append(tensors, t)
		}
	}
	g, err := rt.named.enter(rt, c)
	if err != nil {
		return nil, err
	}
	defer g.Leave()
	s.matchScalars(method, c.operator, tensors)
	if tracer := s.state.tracer; tracer != nil {
		return tracer.Apply(method, g.Program.Graph, tensors), nil
	}
	return s.Invoke(&Invocation{
		Graph: g, Terms: exec.Terms{AnyLayout: true}, Inputs: tensors, Results: c.outputs, Differentiable: true,
		recordAs: c.operator,
	})
}

// key returns a text that is equal for two calls only if they have the same graph.
func (c *namedCall) key() string {
	key := fmt.Appendf(nil, "%q %v %d", c.operator, c.present, c.outputs)
	for _, a := range c.attrs {
		value := a.Value
		if v, isTensor := value.(*graph.Value); isTensor {
			value = *v.Const
		}
		key = fmt.Appendf(key, " %q %T %#[2]v", a.Name, value)
	}
	return string(key)
}

// nodes returns the call as a checked and swept graph.
func (c *namedCall) nodes(rt *Runtime) (*graph.Graph, error) {
	g, inputs := &graph.Graph{}, make([]*graph.Value, len(c.present))
	for i, present := range c.present {
		if present {
			inputs[i] = g.Input("")
		}
	}
	n := graph.NewNode(c.operator, inputs, c.outputs)
	n.Attrs, n.Origin = c.attrs, &graph.Origin{Op: c.operator, Opset: op.NewestOpset}
	g.Nodes, g.Outputs = []*graph.Node{n}, slices.Clone(n.Outputs)
	if err := rt.CheckGraph(g); err != nil {
		return nil, err
	}
	g.Sweep()
	return g, nil
}

// CheckGraph is [rewrite.Check] for a graph that may also use the runtime's own operators.
func (rt *Runtime) CheckGraph(g *graph.Graph) error {
	if err := rt.Customs.Bind(g); err != nil {
		return err
	}
	return rewrite.Check(g)
}

// namedGraphs keeps the graphs of named calls, since the plan cache knows a plan by its graph.
type namedGraphs struct {
	mu     sync.Mutex
	graphs map[string]*Graph
}

// enter returns the graph of a call, which the caller must Leave.
func (cache *namedGraphs) enter(rt *Runtime, c *namedCall) (*Graph, error) {
	var evicted *Graph
	defer func() {
		if evicted != nil { // outside the lock, since it waits for the graph's calls
			_ = evicted.Close() // it has no files, and so cannot fail
		}
	}()
	key := c.key()
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if g := cache.graphs[key]; g != nil {
		return g, g.Enter()
	}
	nodes, err := c.nodes(rt)
	if err != nil {
		return nil, err
	}
	g, err := rt.NewGraph(c.operator, func() error { return nil })
	if err != nil {
		return nil, err
	}
	if err := g.Define(context.Background(), nodes); err != nil {
		return nil, err
	}
	if len(cache.graphs) == maxNamedGraphs {
		for other, old := range cache.graphs { // any one will do
			evicted = old
			delete(cache.graphs, other)
			break
		}
	}
	cache.graphs[key] = g
	return g, g.Enter()
}
