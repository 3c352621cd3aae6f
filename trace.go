package ebb

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

var errPlaceholder = errors.New("a tensor inside a traced function has no elements, and serves only that function's scope")

// A tracer turns the operations of its scope into a graph.
type tracer struct {
	*body
	graph   *graph.Graph
	values  map[*handle]*graph.Value
	inputs  map[*handle]int // those that can be assigned to
	random  *graph.Value
	writes  []*handle
	randoms int
}

// trace runs a function on placeholders like some tensors.
func (rt *Runtime) trace(name string, f func(*Scope, ...*Tensor) ([]*Tensor, error), like []*Tensor) (*body, error) {
	t := &tracer{body: rt.newBody(name), graph: &graph.Graph{}, values: map[*handle]*graph.Value{}, inputs: map[*handle]int{}}
	t.scope.state.tracer = t
	defer func() {
		if t.scope.state.tracer = nil; t.program == nil {
			_ = t.close() // its errors are err
		}
	}()
	placeholders := make([]*Tensor, len(like))
	for i, x := range like {
		placeholders[i] = t.placeholder(t.graph.Input(""), x.DType(), x.Shape())
		t.inputs[placeholders[i].handle] = i
	}
	results, err := f(t.scope, placeholders...)
	if err != nil {
		return nil, err
	}
	for _, result := range results {
		v, err := t.value(result)
		if err != nil {
			return nil, seen(err)
		}
		t.graph.Outputs = append(t.graph.Outputs, v)
	}
	if err := t.scope.Wait(); err != nil {
		return nil, err
	}
	t.results = len(t.graph.Outputs)
	for _, h := range t.writes {
		t.graph.Outputs, t.assigned = append(t.graph.Outputs, t.values[h]), append(t.assigned, t.inputs[h])
	}
	if t.takesKey = t.random != nil; t.takesKey {
		t.graph.Inputs = append(t.graph.Inputs, t.random)
	}
	t.graph.Sweep()
	t.program = plan.NewProgram(t.graph)
	return t.body, nil
}

func (t *tracer) placeholder(v *graph.Value, dtype DType, shape tensor.Shape) *Tensor {
	x := t.scope.failed(errPlaceholder)
	x.handle.dtype, x.handle.layout, t.values[x.handle] = dtype, tensor.RowMajor(shape), v
	return x
}

func (t *tracer) key() *Tensor {
	if t.random == nil {
		t.random = new(graph.Value)
	}
	return t.placeholder(t.random, Int64, tensor.Shape{1})
}

// value returns a tensor's place in the graph. A real one becomes an input, so that each
// call sees its elements as they are then, unless it is a small one that the function made.
func (t *tracer) value(x *Tensor) (*graph.Value, error) {
	if x.missing() {
		return nil, errNoTensor
	}
	h := x.handle
	switch {
	case t.values[h] != nil:
	case h.err != nil:
		return nil, h.err
	case h.owner == t.scope.state && h.size <= graph.SmallBytes:
		d := tensor.NewDense(h.dtype, h.layout.Shape)
		t.values[h] = graph.Const("", d)
		return t.values[h], x.Move().ViewBytes(func(data []byte) error {
			copy(d.Data, data)
			return nil
		})
	default:
		t.inputs[h], t.captured = len(t.graph.Inputs), append(t.captured, x)
		t.values[h] = t.graph.Input("")
	}
	return t.values[h], nil
}

// operands returns the values of some tensors, and their types and shapes.
func (t *tracer) operands(tensors []*Tensor) (values, kinds []*graph.Value, err error) {
	for _, x := range tensors {
		v, err := t.value(x)
		if err != nil {
			return nil, nil, err
		}
		values, kinds = append(values, v), append(kinds, &graph.Value{Type: x.DType(), Shape: x.Shape(), Const: v.Const})
	}
	return values, kinds, nil
}

// inline adds a copy of a graph, and returns placeholders for its outputs.
func (t *tracer) inline(g *graph.Graph, tensors []*Tensor) ([]*Tensor, error) {
	values, kinds, err := t.operands(tensors)
	if err != nil {
		return nil, err
	}
	shaped, err := rewrite.Specialise(t.scope.state.rt.device, g, kinds)
	if err != nil {
		return nil, err
	}
	copies := graph.Copier{}
	for i, v := range g.Inputs {
		copies[v] = values[i]
	}
	for _, n := range g.Nodes {
		if copied := copies.Node(t.graph, n); n.Op == "Dropout" || n.Op == "Drop" {
			t.randoms++
			copied.Attrs = n.Attrs.With("seed", t.randoms)
		}
	}
	var results []*Tensor
	for i, v := range copies.Values(g.Outputs) {
		if !shaped.Outputs[i].Known() {
			return nil, fmt.Errorf("the shape of its output %d depends on data, so it cannot be traced", i)
		}
		results = append(results, t.placeholder(v, shaped.Outputs[i].Type, shaped.Outputs[i].Shape))
	}
	return results, nil
}

func (t *tracer) apply(method string, op *exec.Op, tensors []*Tensor) []*Tensor {
	g := op.Graph(len(tensors))
	g.Nodes[0].Origin = &graph.Origin{Op: method}
	results, err := t.inline(g, tensors)
	if err != nil {
		return slices.Repeat([]*Tensor{t.scope.refuse("tracing", err)}, 1+op.Extra)
	}
	return results
}

// assign makes each call end by writing src over dst.
func (t *tracer) assign(dst, src *Tensor) error {
	values, _, err := t.operands([]*Tensor{dst, t.scope.Broadcast(t.scope.Detach(src), dst.Shape()...)})
	if err != nil {
		return err
	}
	if _, ok := t.inputs[dst.handle]; !ok || dst.DType() != src.DType() || !tensor.Covers(dst.Shape(), src.Shape()) || dst.handle.layout.Repeats() {
		return fmt.Errorf("a traced function can write %v only over a whole input or outside tensor that it fits", src)
	}
	if t.values[dst.handle] = values[1]; !slices.Contains(t.writes, dst.handle) {
		t.writes = append(t.writes, dst.handle)
	}
	return nil
}

// call inlines another program.
func (t *tracer) call(b *body, inputs []*Tensor) ([]*Tensor, error) {
	tensors := slices.Concat(inputs, b.captured)
	if b.takesKey {
		tensors = append(tensors, t.key())
	}
	results, err := t.inline(b.program.Graph, tensors)
	for k := 0; k < len(b.assigned) && err == nil; k++ {
		err = t.assign(tensors[b.assigned[k]], results[b.results+k])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	t.files = append(t.files, b.files...)
	return results[:b.results], nil
}
