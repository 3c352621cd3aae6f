// Package graph is ebb's intermediate representation: a list of nodes in execution order,
// joined by values that are each assigned once.
package graph

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// SmallBytes is the size of the largest constant that is kept on the Go heap, where the compiler
// can compute with it. It is ample for shapes, axes and scalars.
const SmallBytes = 512

// Value is a tensor in a graph.
type Value struct {
	Name string
	// Type is Invalid and Shape is nil until the graph is specialised for its inputs.
	// They stay so if they depend on the data of a run.
	Type  tensor.DType
	Shape tensor.Shape
	// Weight is set for a constant of the model, and says how to read it. Const holds the
	// elements of a small constant. A small constant of the model has both.
	Weight *weight.Weight
	Const  *tensor.Dense
	// Producer is nil for inputs and constants.
	Producer *Node
	// Sweep sets ID and Readers, except on constants, since graphs share those. IDs count up
	// in order of assignment. Each use as an output of the graph counts as a reader.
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
	v.Const, err = w.Dense()
	if err != nil {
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
	// Origin is the node of the model that this one was rewritten from, for error messages.
	Origin *Origin
	Role   Role
}

// NewNode returns a node with a copy of the list of inputs, and that many new outputs.
func NewNode(op string, inputs []*Value, outputs int) *Node {
	if outputs != 1 {
		n := &Node{Op: op, Inputs: append([]*Value(nil), inputs...), Outputs: make([]*Value, outputs)}
		for i := range n.Outputs {
			n.Outputs[i] = &Value{Producer: n}
		}
		return n
	}
	// Most nodes have one output and at most two inputs, and take one allocation in place of four.
	all := new(struct {
		node    Node
		value   Value
		inputs  [2]*Value
		outputs [1]*Value
	})
	all.value.Producer, all.outputs[0] = &all.node, &all.value
	all.node.Op, all.node.Inputs, all.node.Outputs = op, slices.Clip(append(all.inputs[:0], inputs...)), all.outputs[:]
	return &all.node
}

// Role is a node's part in training.
type Role uint8

// The roles. An Optimize node updates a parameter in place, so Sweep keeps it even though nothing reads its result.
const (
	Forward Role = iota
	Backward
	Optimize
)

// Origin identifies a node as it appears in the model's file.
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

// SetInput sets input i. If the node had fewer inputs, those in between are nil.
func (n *Node) SetInput(i int, v *Value) {
	for len(n.Inputs) <= i {
		n.Inputs = append(n.Inputs, nil)
	}
	n.Inputs[i] = v
}

// Produce replaces n's outputs, and makes n their producer.
func (n *Node) Produce(outputs ...*Value) {
	n.Outputs = outputs
	for _, v := range outputs {
		v.Producer = n
	}
}

// Label names the node for a message, as the model's file does.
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

// Explain puts the node's label before an error. A node with no Origin, such as that of an eager call, adds nothing.
// Nor is the label repeated when the error comes from a copy of the node, which is planned alone if its shapes depend on data.
func (n *Node) Explain(err error) error {
	if n.Origin == nil || strings.HasPrefix(err.Error(), n.Label()+": ") {
		return err
	}
	return fmt.Errorf("%s: %w", n.Label(), err)
}

// Graph is a computation. A subgraph, such as the body of a Loop, never refers directly to a value
// of the outer graph. Its node passes such values as its last inputs, and the subgraph receives
// them as its own last inputs. Captures is their number.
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

// Add appends a node with one output, and returns that output.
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
