package program

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run"
)

// Constant is an input of an exported graph that the file should store, and the tensor with its elements.
type Constant struct {
	Value  *graph.Value
	Tensor *run.Tensor
}

// Export calls a format's writer with the program as a model, as it is for inputs like these.
// The tensors that it reads from outside become constants, called as in names where that has them.
func (p *Program) Export(s *run.Scope, inputs []*run.Tensor, names map[string]*run.Tensor, write func(*graph.Model, []Constant) error) error {
	b, err := p.enter(s, inputs)
	if err != nil {
		return err
	}
	defer b.Leave()
	if b.takesKey || b.assigned != nil {
		return errors.New("a program that draws random numbers or writes to tensors cannot be exported: trace it for inference")
	}
	model, err := b.describe(inputs)
	if err != nil {
		return err
	}
	g, nameOf := model.Graph, map[*run.Tensor]string{}
	for name, t := range names {
		nameOf[t] = max(nameOf[t], name)
	}
	var constants []Constant
	for i, v := range g.Inputs[len(inputs):] {
		t := b.captured[i]
		v.Name, v.Type, v.Shape = nameOf[t], t.DType(), t.Shape()
		constants = append(constants, Constant{v, t})
	}
	g.Inputs = g.Inputs[:len(inputs)]
	return write(model, constants)
}

// describe returns a copy of the body's graph in ONNX's own terms, with its inputs and outputs.
func (b *body) describe(inputs []*run.Tensor) (*graph.Model, error) {
	// A second pass with a larger batch shows which axes follow the batch.
	shaped := func(more int) (*graph.Graph, error) {
		var described []*graph.Value
		for i, t := range slices.Concat(inputs, b.captured) {
			described = append(described, &graph.Value{Type: t.DType(), Shape: t.Shape()})
			if i < len(inputs) && len(described[i].Shape) > 0 {
				described[i].Shape[0] += more
			}
		}
		return rewrite.Specialise(b.Runtime().Device, b.Program.Graph, described)
	}
	given, err := shaped(0)
	if err != nil {
		return nil, err
	}
	larger, err := shaped(3)
	if err != nil {
		larger = given
	}
	g := b.Program.Graph.Clone()
	for _, n := range g.Nodes {
		if n.Op == "Detach" {
			n.Op = "Identity"
		}
		switch custom, def := op.CustomOf(n), op.Lookup(n.Op); {
		case custom != nil:
			n.Op, n.Attrs = custom.Name, custom.Given
		case def.Internal || strings.HasPrefix(n.Op, "ai.onnx.ml."): // checking these replaces their attributes
			return nil, fmt.Errorf("a program that applies %s cannot be exported", n.Label())
		default:
			n.Attrs = def.Standard(n.Attrs)
		}
		n.Outputs[0].Name = ""
	}
	for i, v := range g.Outputs { // so that each has a name of its own
		g.Outputs[i] = g.Add("Identity", nil, v)
	}
	ports := func(name string, values, given, larger []*graph.Value) (ports []graph.Port) {
		for i, v := range values {
			v.Name = name
			if i > 0 {
				v.Name = fmt.Sprint(name, i)
			}
			port := graph.Port{Type: given[i].Type, Shape: append([]int{}, given[i].Shape...), Axes: []string{"batch"}}
			for axis, size := range larger[i].Shape {
				if size != port.Shape[axis] {
					port.Shape[axis] = -1
				}
			}
			ports = append(ports, port)
		}
		return ports
	}
	return &graph.Model{
		Graph: g, Inputs: ports("x", g.Inputs[:len(inputs)], given.Inputs, larger.Inputs), Outputs: ports("y", g.Outputs, given.Outputs, larger.Outputs),
	}, nil
}
