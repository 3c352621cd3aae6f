// Package graph is the one intermediate representation: nodes in execution order,
// joined by values that are each assigned once.
package graph

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// SmallBytes is the largest constant that is kept on the Go heap and computed with
// while planning. It is ample for shapes, axes and scalars.
const SmallBytes = 512

// Value is a tensor in a graph.
type Value struct {
	Name string
	// Type is Invalid, and Shape nil, until the graph is specialised for its inputs,
	// and afterwards too where they depend on data.
	Type  tensor.DType
	Shape tensor.Shape
	// Weight is set for the model's own constants, and Const for any small constant.
	Weight *weight.Weight
	Const  *tensor.Dense
	// Producer is nil for inputs and constants.
	Producer *Node
	// ID and Readers are set by Sweep, except on constants, which graphs share. IDs
	// count up in order of assignment. Being an output counts as a reader.
	ID, Readers int
}

// Known reports whether the value's type and shape are known.
func (v *Value) Known() bool { return v.Type != tensor.Invalid }

// Constant reports whether the value is the same in every run.
func (v *Value) Constant() bool { return v.Weight != nil || v.Const != nil }

// Bytes returns the size of a known value.
func (v *Value) Bytes() int { return tensor.Bytes(v.Type, v.Shape.Len()) }

// Scalar returns the element of a numeric constant that has just one.
func (v *Value) Scalar() (float64, bool) {
	if v == nil || v.Const == nil || v.Shape.Len() != 1 || !tensor.Convertible(v.Type) {
		return 0, false
	}
	if v.Type == tensor.Float32 {
		return float64(tensor.As[float32](v.Const.Data)[0]), true
	}
	return tensor.Values[float64](v.Const)[0], true
}

// Const returns a value for a small constant.
func Const(name string, d *tensor.Dense) *Value {
	return &Value{Name: name, Type: d.Type, Shape: d.Shape, Const: d}
}

// FromWeight returns a value for w, and reads it if it is small.
func FromWeight(w *weight.Weight) (*Value, error) {
	v := &Value{Name: w.Name, Type: w.Type, Shape: w.Shape, Weight: w}
	if w.Bytes() > SmallBytes {
		return v, nil
	}
	var err error
	if v.Const, err = w.Dense(); err != nil {
		return nil, err
	}
	v.Weight = weight.FromDense(w.Name, v.Const)
	return v, nil
}

// Node applies an operator.
type Node struct {
	Op      string
	Inputs  []*Value // nil where an optional one is left out
	Outputs []*Value
	Attrs   Attrs
	// Origin is shared by all nodes that were rewritten from one.
	Origin *Origin
	Role   Role
}

// Role is a node's part in training.
type Role uint8

// The roles. An Optimize node has an effect, and so is never dropped.
const (
	Forward Role = iota
	Backward
	Optimize
)

// Origin is a node as its author wrote it.
type Origin struct {
	Op, Name string
	Opset    int
}

// Input returns input i, or nil if it is left out.
func (n *Node) Input(i int) *Value {
	if i >= len(n.Inputs) {
		return nil
	}
	return n.Inputs[i]
}

// SetInput sets input i, leaving out those before it that are missing.
func (n *Node) SetInput(i int, v *Value) {
	for len(n.Inputs) <= i {
		n.Inputs = append(n.Inputs, nil)
	}
	n.Inputs[i] = v
}

// Produce makes n the producer of outputs, in place of what it produced.
func (n *Node) Produce(outputs ...*Value) {
	n.Outputs = outputs
	for _, v := range outputs {
		v.Producer = n
	}
}

// Label names the node for a message, in its author's terms.
func (n *Node) Label() string {
	switch {
	case n.Origin != nil && n.Origin.Name != "":
		return fmt.Sprintf("%s %q", n.Origin.Op, n.Origin.Name)
	case n.Origin != nil && len(n.Outputs) > 0 && n.Outputs[0].Name != "":
		return fmt.Sprintf("%s producing %q", n.Origin.Op, n.Outputs[0].Name)
	case n.Origin != nil:
		return n.Origin.Op
	}
	return n.Op
}

// Explain names the node in an error, unless it has no author, as in an eager call.
func (n *Node) Explain(err error) error {
	if n.Origin == nil {
		return err
	}
	return fmt.Errorf("%s: %w", n.Label(), err)
}

// Graph is a computation. A subgraph never refers to an outer value: what it
// captures is passed as its last Captures inputs, and is the last inputs of its node.
type Graph struct {
	Inputs   []*Value
	Outputs  []*Value
	Nodes    []*Node
	Captures int
}

// Input adds an input.
func (g *Graph) Input(name string) *Value {
	v := &Value{Name: name}
	g.Inputs = append(g.Inputs, v)
	return v
}

// Add appends a node with one output, and returns that.
func (g *Graph) Add(op string, attrs Attrs, inputs ...*Value) *Value {
	n := &Node{Op: op, Inputs: inputs, Attrs: attrs}
	n.Produce(&Value{})
	g.Nodes = append(g.Nodes, n)
	return n.Outputs[0]
}

// Walk calls f for every subgraph, innermost first, and then for g.
func (g *Graph) Walk(f func(*Graph) error) error {
	for _, n := range g.Nodes {
		for _, a := range n.Attrs {
			if sub, ok := a.Value.(*Graph); ok {
				if err := sub.Walk(f); err != nil {
					return err
				}
			}
		}
	}
	return f(g)
}
