package program

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
)

// A tracer turns the operations of its scope into a graph.
type tracer struct {
	*body
	graph       *graph.Graph
	values      map[any]*graph.Value           // by the tensor's Identity
	inputs      map[any]int                    // the tensors that can be assigned to, and their places among the graph's inputs
	sizes       map[*graph.Value]*tensor.Dense // the results of shape arithmetic, which later shapes may follow from
	key         *graph.Value
	writes      []*run.Tensor
	randomNodes int
}

// trace runs a function on placeholders like some tensors.
func trace(ctx context.Context, rt *run.Runtime, f Function, like []*run.Tensor) (*body, error) {
	b, err := newBody(rt, "the traced function", func() error { return nil })
	if err != nil {
		return nil, err
	}
	t := &tracer{body: b, graph: &graph.Graph{}, values: map[any]*graph.Value{}, inputs: map[any]int{}, sizes: map[*graph.Value]*tensor.Dense{}}
	t.scope.SetTracer(t)
	defer func() {
		t.scope.SetTracer(nil)
		if t.Program == nil {
			_ = t.Close() // its errors have been returned
		}
	}()
	placeholders := make([]*run.Tensor, len(like))
	for i, x := range like {
		placeholders[i] = t.placeholder(t.graph.Input(""), x.DType(), x.Shape())
		t.inputs[placeholders[i].Identity()] = i
	}
	results, err := f(t.scope, placeholders)
	if err != nil {
		return nil, err
	}
	for _, result := range results {
		v, err := t.value(result)
		if err != nil {
			return nil, run.Seen(err)
		}
		t.graph.Outputs = append(t.graph.Outputs, v)
	}
	if err := t.scope.Wait(); err != nil {
		return nil, err
	}
	t.results = len(t.graph.Outputs)
	for _, x := range t.writes {
		t.graph.Outputs, t.assigned = append(t.graph.Outputs, t.values[x.Identity()]), append(t.assigned, t.inputs[x.Identity()])
	}
	t.takesKey = t.key != nil
	if t.takesKey {
		t.graph.Inputs = append(t.graph.Inputs, t.key)
	}
	t.graph.Sweep()
	return t.body, t.Define(ctx, t.graph)
}

func (t *tracer) placeholder(v *graph.Value, dtype tensor.DType, shape tensor.Shape) *run.Tensor {
	x := t.scope.Placeholder(dtype, shape)
	t.values[x.Identity()] = v
	return x
}

// RandomKey implements run.Tracer.
func (t *tracer) RandomKey() *run.Tensor {
	if t.key == nil {
		t.key = new(graph.Value)
	}
	return t.placeholder(t.key, tensor.Int64, tensor.Shape{1})
}

// value returns a tensor's place in the graph. A real one becomes an input, so that each
// call sees its elements as they are then, unless it is a small one that the function made.
func (t *tracer) value(x *run.Tensor) (*graph.Value, error) {
	if x.DType() == tensor.Invalid {
		return nil, x.Refusal()
	}
	h := x.Identity()
	switch {
	case t.values[h] != nil:
	case x.Refusal() != nil:
		return nil, x.Refusal()
	case x.OwnedBy(t.scope, graph.SmallBytes):
		d := tensor.NewDense(x.DType(), x.Shape())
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
func (t *tracer) operands(tensors []*run.Tensor) (values, described []*graph.Value, err error) {
	for _, x := range tensors {
		v, err := t.value(x)
		if err != nil {
			return nil, nil, err
		}
		values, described = append(values, v), append(described, &graph.Value{Type: x.DType(), Shape: x.Shape(), Const: cmp.Or(v.Const, t.sizes[v])})
	}
	return values, described, nil
}

// inline adds a copy of a graph, and returns placeholders for its outputs.
func (t *tracer) inline(g *graph.Graph, tensors []*run.Tensor) ([]*run.Tensor, error) {
	values, described, err := t.operands(tensors)
	if err != nil {
		return nil, err
	}
	shaped, err := rewrite.Specialise(t.Runtime().Device, g, described)
	if err != nil {
		return nil, err
	}
	copies := graph.Copier{}
	for i, v := range g.Inputs {
		copies[v] = values[i]
	}
	for _, n := range g.Nodes {
		copied := copies.Node(t.graph, n)
		if n.Op == "Dropout" || n.Op == "Drop" {
			t.randomNodes++
			copied.Attrs = n.Attrs.With("seed", t.randomNodes)
		}
	}
	var results []*run.Tensor
	for i, v := range copies.Values(g.Outputs) {
		if !shaped.Outputs[i].Known() {
			return nil, fmt.Errorf("the shape of its output %d depends on data, so it cannot be traced", i)
		}
		if out := shaped.Outputs[i]; out.Const != nil && out.Type == tensor.Int64 {
			t.sizes[v] = out.Const
		}
		results = append(results, t.placeholder(v, shaped.Outputs[i].Type, shaped.Outputs[i].Shape))
	}
	return results, nil
}

// Apply implements run.Tracer.
func (t *tracer) Apply(method string, g *graph.Graph, tensors []*run.Tensor) []*run.Tensor {
	if len(g.Nodes) > 0 && g.Nodes[0].Origin == nil {
		g.Nodes[0].Origin = &graph.Origin{Op: method}
	}
	results, err := t.inline(g, tensors)
	if err != nil {
		return slices.Repeat([]*run.Tensor{t.scope.Refuse("tracing", err)}, len(g.Outputs))
	}
	return results
}

// Assign implements run.Tracer. Each call of the program will end by writing src over dst.
func (t *tracer) Assign(dst, src *run.Tensor) error {
	values, _, err := t.operands([]*run.Tensor{dst, t.scope.Broadcast(t.scope.Detach(src), dst.Shape())})
	if err != nil {
		return err
	}
	if _, ok := t.inputs[dst.Identity()]; !ok || dst.DType() != src.DType() || !tensor.Covers(dst.Shape(), src.Shape()) || dst.Repeats() {
		return fmt.Errorf("a traced function can write %v only over a whole input or outside tensor that it fits", src)
	}
	t.values[dst.Identity()] = values[1]
	if !slices.ContainsFunc(t.writes, func(x *run.Tensor) bool { return x.Identity() == dst.Identity() }) {
		t.writes = append(t.writes, dst)
	}
	return nil
}

// call inlines another program.
func (t *tracer) call(b *body, inputs []*run.Tensor) ([]*run.Tensor, error) {
	tensors := slices.Concat(inputs, b.captured)
	if b.takesKey {
		tensors = append(tensors, t.RandomKey())
	}
	results, err := t.inline(b.Program.Graph, tensors)
	for i, x := range b.captured { // so that a report can name the parameters
		if v := t.values[x.Identity()]; v != nil && v.Producer == nil && !v.Constant() {
			v.Name = b.Program.Graph.Inputs[len(inputs)+i].Name
		}
	}
	for k := 0; k < len(b.assigned) && err == nil; k++ {
		err = t.Assign(tensors[b.assigned[k]], results[b.results+k])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.Name, err)
	}
	t.Files = append(t.Files, b.Files...)
	return results[:b.results], nil
}
