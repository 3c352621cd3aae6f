package rewrite

import (
	"context"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Specialise returns a copy of g for inputs of known types and shapes, some of which may be constants.
// It computes shape arithmetic and inlines branches on constant conditions. A node whose shapes
// depend on data stays as it is, with outputs that are not Known.
func Specialise(d target.Target, g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	return SpecialiseContext(context.Background(), d, g, inputs)
}

// SpecialiseContext is like [Specialise], but stops with the context's cause once that is cancelled.
func SpecialiseContext(ctx context.Context, d target.Target, g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	return (&specialiser{ctx: ctx, device: d}).specialise(g, inputs)
}

func (s *specialiser) specialise(g *graph.Graph, inputs []*graph.Value) (*graph.Graph, error) {
	s.nodes = make([]*graph.Node, 0, len(g.Nodes))
	out, args := &graph.Graph{}, slices.Clone(inputs)
	for i, v := range inputs {
		in := out.Input(g.Inputs[i].Name)
		in.Type, in.Shape = v.Type, v.Shape
		if !v.Constant() {
			args[i] = in
		}
	}
	var err error
	out.Outputs, err = s.inline(g, args)
	if err != nil {
		return nil, err
	}
	out.Nodes = s.nodes
	out.Sweep()
	if err := verifyAfter("Specialise", out); err != nil {
		return nil, err
	}
	return out, nil
}

// A specialiser builds a list of nodes. It infers the shapes of each node that it is given, and
// decomposes the node or folds it into a constant where it can.
type specialiser struct {
	ctx    context.Context //nolint:containedctx // a specialiser lasts for one call; nil if that cannot be cancelled
	device target.Target
	nodes  []*graph.Node
	// New nodes get this origin and role.
	origin *graph.Origin
	role   graph.Role
	// deriveWeights allows folding to make new weights, which only Prepare may do.
	deriveWeights bool
	// forTraining keeps whole the operators that have their own gradient rules.
	forTraining bool
}

// cancelled returns the cause of the context's cancellation, or nil.
func (s *specialiser) cancelled() error {
	if s.ctx == nil || s.ctx.Err() == nil {
		return nil
	}
	return context.Cause(s.ctx)
}

// inline adds the nodes of a swept graph, and returns its outputs.
func (s *specialiser) inline(g *graph.Graph, args []*graph.Value) ([]*graph.Value, error) {
	byID := append(make([]*graph.Value, 0, len(args)+len(g.Nodes)), args...)
	resolve := func(out, values []*graph.Value) []*graph.Value {
		for _, v := range values {
			if isVariable(v) {
				v = byID[v.ID]
			}
			out = append(out, v)
		}
		return out
	}
	var inputs []*graph.Value
	for _, n := range g.Nodes {
		if err := s.cancelled(); err != nil {
			return nil, err
		}
		inputs = resolve(inputs[:0], n.Inputs)
		results, err := s.apply(n, inputs)
		if err != nil {
			return nil, err
		}
		byID = append(byID, results...)
	}
	return resolve(nil, g.Outputs), nil
}

// apply emits a copy of a node that reads other inputs, and returns its results.
func (s *specialiser) apply(like *graph.Node, inputs []*graph.Value) (results []*graph.Value, err error) {
	defer op.Catch(like, &err)
	s.origin = like.Origin
	n := s.node(like.Op, like.Attrs, inputs, len(like.Outputs))
	for i, v := range like.Outputs {
		n.Outputs[i].Name = v.Name
	}
	results = s.emit(n)[:len(like.Outputs)]
	for i, v := range results {
		if v.Name == "" && v.Producer != nil {
			v.Name = like.Outputs[i].Name
		}
	}
	return results, nil
}

// node returns a new node, with a copy of the list of inputs.
func (s *specialiser) node(name string, attrs graph.Attrs, inputs []*graph.Value, outputs int) *graph.Node {
	n := graph.NewNode(name, inputs, outputs)
	n.Attrs, n.Origin, n.Role = attrs, s.origin, s.role
	return n
}

// Add implements op.Builder.
func (s *specialiser) Add(name string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return s.emit(s.node(name, attrs, inputs, 1))[0]
}

// AddMany implements op.Builder.
func (s *specialiser) AddMany(name string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) []*graph.Value {
	return s.emit(s.node(name, attrs, inputs, outputs))[:outputs]
}

// keep appends n as it is.
func (s *specialiser) keep(n *graph.Node) []*graph.Value {
	s.nodes = append(s.nodes, n)
	return n.Outputs
}

func isUnknown(v *graph.Value) bool { return v != nil && !v.Known() }

func isBoxed(v *graph.Value) bool { return v != nil && tensor.IsBoxed(v.Type) }

// emit appends n, or the nodes that replace it, and returns the values that stand for its outputs.
func (s *specialiser) emit(n *graph.Node) []*graph.Value {
	def := op.Lookup(n.Op)
	if s.forTraining { // since gradients are in float32
		op.DropFloat64(n)
	}
	switch {
	case n.Op == "If":
		return s.specialiseIf(n)
	case n.Op == "Loop":
		return s.specialiseLoop(n)
	case slices.ContainsFunc(n.Inputs, isUnknown) || !readValueInputs(n, def):
		return s.keep(n)
	case !def.Boxes && slices.ContainsFunc(n.Inputs, isBoxed):
		return op.ExpandBoxed(s, n)
	case op.StashesFloat64(n):
		return op.ExpandInFloat64(s, n)
	case needsWidening(n, def):
		return s.widen(n)
	}
	if def.Expand != nil {
		if results := def.Expand(s, n); results != nil {
			return results
		}
	}
	def.Infer(n)
	switch {
	case def.Random:
		return s.keep(n)
	case def.Lower == nil:
		return s.fold(n)
	case s.forTraining:
		return s.keep(n)
	}
	return []*graph.Value{def.Lower(s, n)}
}

// readValueInputs reads the weights whose elements decide n's shapes. It reports false if such an input is not a constant.
func readValueInputs(n *graph.Node, def *op.Def) bool {
	for _, i := range def.ValueInputs {
		switch v := n.Input(i); {
		case v == nil || v.Const != nil:
		case v.Bytes() > op.MaxValueBytes:
			op.Reject(fmt.Errorf("its input %d has %d elements, too many for a list of sizes", i, v.Shape.Len()))
		case v.Weight == nil:
			return false
		default:
			d, err := v.Weight.Dense()
			if err != nil {
				op.Reject(err)
			}
			n.Inputs[i] = graph.Const(v.Name, d)
		}
	}
	return true
}

// foldWithoutKernel folds the nodes that make up most shape arithmetic, which only rearrange lists of sizes.
// That is much quicker than binding a kernel. It reports whether n was such a node.
func foldWithoutKernel(n *graph.Node) bool {
	out := n.Outputs[0]
	var data []byte
	switch {
	case out.Type != tensor.Int64:
		return false
	case op.Reshapes(n):
		data = n.Inputs[0].Const.Data
	case n.Op == "Concat" && len(out.Shape) == 1:
		data = tensor.Aligned(out.Bytes())[:0]
		for _, v := range n.Inputs {
			data = append(data, v.Const.Data...)
		}
	default:
		return false
	}
	out.Const, out.Producer = &tensor.Dense{Type: out.Type, Shape: out.Shape, Data: data}, nil
	return true
}

// fold replaces n by a small constant or a derived weight if it can, and otherwise keeps it.
func (s *specialiser) fold(n *graph.Node) []*graph.Value {
	small := n.Op != "Dequantize" && !slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Const == nil }) &&
		!slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v.Bytes() > graph.SmallBytes })
	if small {
		if foldWithoutKernel(n) {
			return n.Outputs
		}
		if err := target.Evaluate(s.device, n); err != nil {
			op.Reject(err)
		}
		return n.Outputs
	}
	if !s.deriveWeights {
		return s.keep(n)
	}
	w := derivedWeight(n)
	if w == nil {
		return n.Outputs
	}
	v, err := graph.FromWeight(w)
	if err != nil {
		op.Reject(err)
	}
	return []*graph.Value{v}
}
