// Package autodiff adds gradients to graphs, as ordinary nodes with the backward role. So
// training needs no planner or executor of its axisOfV.
package autodiff

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

type value = *graph.Value

// A rule adds the gradients of a node's inputs, given dy, the gradient of its first output.
type rule func(r *backprop, n *graph.Node, dy value)

var rules = map[string]rule{}

func register(r rule, ops ...string) {
	for _, name := range ops {
		rules[name] = r
	}
}

// A backprop is one pass from a graph's outputs back to its inputs.
type backprop struct {
	*rewrite.Builder
	active   map[value]bool // the values that depend on a wanted input
	sums     map[value]value
	partials map[value][]partialGradient // gradients of slices that are not yet in the sums
}

// A partialGradient is the gradient of one slice of a value.
type partialGradient struct {
	op.Tile
	gradient value
}

// gradients returns the gradient of each wanted input of g, or nil where it is zero. The graph must be
// ready for differentiation, and not yet lowered. seeds has the gradient of each output, or nil.
func gradients(b *rewrite.Builder, g *graph.Graph, wanted []value, seeds []value) ([]value, error) {
	r, forward := &backprop{b, map[value]bool{}, map[value]value{}, map[value][]partialGradient{}}, slices.Clone(g.Nodes)
	for _, v := range wanted {
		r.active[v] = true
	}
	for _, n := range forward {
		for _, v := range n.Outputs {
			r.active[v] = n.Op != "Detach" && (tensor.IsFloat(v.Type) || !v.Known()) && slices.ContainsFunc(n.Inputs, r.wants)
		}
	}
	if err := r.checkRules(forward, g.Outputs[:len(seeds)]); err != nil {
		return nil, err
	}
	err := b.Build(graph.Backward, &graph.Node{}, func() {
		for i, seed := range seeds {
			r.addGradient(g.Outputs[i], func() value { return seed })
		}
	})
	for i := len(forward) - 1; i >= 0 && err == nil; i-- {
		n := forward[i]
		err = b.Build(graph.Backward, n, func() {
			if dy := r.sum(n.Outputs[0]); dy != nil && dy.Shape.Len() > 0 || r.lastStateHasGradient(n) {
				rules[n.Op](r, n, dy)
			}
		})
	}
	out := make([]value, len(wanted))
	return out, cmp.Or(err, b.Build(graph.Backward, &graph.Node{}, func() {
		for i, v := range wanted {
			out[i] = r.sum(v)
		}
	}))
}

// checkRules returns an error that names the operators with no gradient between the wanted inputs and the
// outputs.
func (r *backprop) checkRules(nodes []*graph.Node, outputs []value) error {
	reached := map[value]bool{}
	for _, v := range outputs {
		reached[v] = true
	}
	var missing []string
	for _, n := range slices.Backward(nodes) {
		if !slices.ContainsFunc(n.Outputs, func(v value) bool { return reached[v] && r.active[v] && v.Shape.Len() > 0 }) {
			continue
		}
		for _, v := range n.Inputs {
			reached[v] = true
		}
		switch out := n.Outputs[0]; {
		case rules[n.Op] == nil:
			missing = append(missing, n.Label())
		case !out.Known():
			missing = append(missing, n.Label()+", whose shape depends on data")
		case out.Type != tensor.Float32 && n.Op != "Cast":
			missing = append(missing, fmt.Sprintf("%s in %v", n.Label(), out.Type))
		}
	}
	if missing == nil {
		return nil
	}
	const maxNamed = 8
	slices.Reverse(missing)
	if len(missing) > maxNamed {
		missing = append(missing[:maxNamed], fmt.Sprintf("%d more", len(missing)-maxNamed))
	}
	return errors.New("ebb has no gradient for " + strings.Join(missing, "; "))
}

func (r *backprop) wants(v value) bool { return r.active[v] }

// addGradient adds to the gradient of v, if that is wanted. If v was broadcast, it first sums over the
// broadcast axes.
func (r *backprop) addGradient(v value, gradient func() value) {
	if !r.wants(v) || v.Shape.Len() == 0 {
		return
	}
	dx := gradient()
	if dx == nil {
		return
	}
	var axes []int
	for axis, d := range dx.Shape {
		if axisOfV := axis - len(dx.Shape) + len(v.Shape); d != 1 && (axisOfV < 0 || v.Shape[axisOfV] == 1) {
			axes = append(axes, axis)
		}
	}
	if axes != nil {
		dx = r.do("ReduceSum", dx, op.Ints(axes...))
	}
	r.accumulate(v, op.Reshape(r, dx, v.Shape...))
}

func (r *backprop) accumulate(v, dx value) {
	if earlier := r.sums[v]; earlier != nil {
		dx = r.do("Add", earlier, dx)
	}
	r.sums[v] = dx
}

// sum returns the whole gradient of v. The gradients of adjacent slices are concatenated,
// which is cheaper than padding each to the full shape.
func (r *backprop) sum(v value) value {
	partials := r.partials[v]
	delete(r.partials, v)
	slices.SortStableFunc(partials, func(a, b partialGradient) int { return cmp.Or(a.Axis-b.Axis, a.From-b.From, a.To-b.To) })
	for len(partials) > 0 {
		axis, at, rest := partials[0].Axis, 0, []partialGradient(nil)
		var parts []value
		zerosUpTo := func(end int) {
			if end > at {
				parts = append(parts, r.zeros(op.Tile{Axis: axis, From: at, To: end}.Of(v.Shape)))
			}
		}
		for i, b := range partials {
			switch {
			case i > 0 && b.Tile == partials[i-1].Tile && b.Axis == axis && b.To == at && len(rest) == 0:
				parts[len(parts)-1] = r.do("Add", parts[len(parts)-1], b.gradient)
			case b.Axis != axis || b.From < at:
				rest = append(rest, b)
			default:
				zerosUpTo(b.From)
				parts, at = append(parts, b.gradient), b.To
			}
		}
		zerosUpTo(v.Shape[axis])
		r.accumulate(v, r.Add("Concat", graph.Of("axis", axis), parts...))
		partials = rest
	}
	return r.sums[v]
}

func (r *backprop) do(name string, inputs ...value) value { return r.Add(name, nil, inputs...) }

func (r *backprop) mul(a, b value) value { return r.do("Mul", a, b) }

func (r *backprop) apply(x value, funcs ...op.Func) value {
	return r.Add("Map", graph.Of("then", funcs), x)
}

func (r *backprop) scale(x value, factor float64) value { return r.apply(x, op.Affine(factor, 0)) }

func (r *backprop) zeros(shape tensor.Shape) value { return op.Full(r, tensor.Float32, 0, shape...) }

func number(x float64) value { return op.Number(tensor.Float32, x) }
