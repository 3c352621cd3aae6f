package ebb

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

const exportOpset = 21

// Export writes the program, as it is for inputs like these, as an ONNX file. The tensors
// that it reads from outside become initializers, called as in names where that has them.
//
// Inputs are called x, x1, x2 and so on, and outputs y, y1, y2. The first axis of each is a
// batch of any size, unless the program depends on it. It must not draw random numbers or write to tensors.
func (p *Program) Export(s *Scope, w io.Writer, names map[string]*Tensor, inputs ...*Tensor) error {
	b, err := p.enter(s, inputs)
	if err != nil {
		return err
	}
	defer b.users.Done()
	if b.takesKey || b.assigned != nil {
		return errors.New("a program that draws random numbers or writes to tensors cannot be exported: trace it for inference")
	}
	model, err := b.describe(inputs)
	if err != nil {
		return err
	}
	g, nameOf := model.Graph, map[*Tensor]string{}
	for name, t := range names {
		nameOf[t] = max(nameOf[t], name)
	}
	var initializers []onnx.Initializer
	for i, v := range g.Inputs[len(inputs):] {
		t := b.captured[i]
		v.Name, v.Type, v.Shape = nameOf[t], t.DType(), t.Shape()
		initializers = append(initializers, onnx.Initializer{Value: v, Write: t.writeTo})
	}
	g.Inputs = g.Inputs[:len(inputs)]
	return onnx.Write(w, model, exportOpset, initializers)
}

func (t *Tensor) writeTo(w io.Writer) error {
	return t.ViewBytes(func(data []byte) error {
		_, err := w.Write(data)
		return err
	})
}

// describe returns a copy of the body's graph in ONNX's own terms, with its inputs and outputs.
func (b *body) describe(inputs []*Tensor) (*graph.Model, error) {
	shaped := func(more int) (*graph.Graph, error) {
		var kinds []*graph.Value
		for i, t := range slices.Concat(inputs, b.captured) {
			if kinds = append(kinds, &graph.Value{Type: t.DType(), Shape: t.Shape()}); i < len(inputs) && len(kinds[i].Shape) > 0 {
				kinds[i].Shape[0] += more
			}
		}
		return rewrite.Specialise(b.scope.state.rt.device, b.program.Graph, kinds)
	}
	given, err := shaped(0)
	if err != nil {
		return nil, err
	}
	larger, err := shaped(3)
	if err != nil {
		larger = given
	}
	g := b.program.Graph.Clone()
	for _, n := range g.Nodes {
		if n.Op == "Detach" {
			n.Op = "Identity"
		}
		n.Attrs, n.Outputs[0].Name = op.Lookup(n.Op).Standard(n.Attrs), ""
	}
	for i, v := range g.Outputs { // so that each has a name of its own
		g.Outputs[i] = g.Add("Identity", nil, v)
	}
	ports := func(name string, values, given, larger []*graph.Value) (ports []graph.Port) {
		for i, v := range values {
			if v.Name = name; i > 0 {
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
