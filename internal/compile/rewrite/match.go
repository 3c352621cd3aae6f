package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
)

// replaceOp changes what n computes, and leaves its outputs and their readers as they are.
func replaceOp(n *graph.Node, name string, attrs graph.Attrs, inputs ...*graph.Value) {
	n.Op, n.Attrs, n.Inputs = name, attrs, inputs
}

// copyOpFrom gives n the operator, attributes and inputs of an earlier node. The caller then adds n's original work to it.
func copyOpFrom(n, earlier *graph.Node) {
	replaceOp(n, earlier.Op, earlier.Attrs, slices.Clone(earlier.Inputs)...)
	n.Origin = earlier.Origin
}

// producer returns the node that makes v, if it is one of these operators.
func producer(v *graph.Value, ops ...string) *graph.Node {
	if v == nil || v.Producer == nil || !slices.Contains(ops, v.Producer.Op) {
		return nil
	}
	return v.Producer
}

// soleProducer is like producer, but also requires that v has only one reader, so that fusing it repeats no work.
func soleProducer(v *graph.Value, ops ...string) *graph.Node {
	if n := producer(v, ops...); n != nil && v.Readers == 1 {
		return n
	}
	return nil
}

// withScalar matches a binary node of which one input is a constant with one element, and returns
// the other input and that element. The other input must have the result's shape, and must be
// the first unless the operator commutes. n may be nil.
func withScalar(n *graph.Node) (x *graph.Value, c float64, ok bool) {
	if n == nil {
		return nil, 0, false
	}
	x = n.Inputs[0]
	c, ok = n.Inputs[1].Scalar()
	if !ok && (n.Op == "Add" || n.Op == "Mul") {
		x = n.Inputs[1]
		c, ok = n.Inputs[0].Scalar()
	}
	return x, c, ok && x.Shape.Equal(n.Outputs[0].Shape)
}
