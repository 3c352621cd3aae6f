package onnx

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Encode returns a model as an ONNX file. Its nodes must have the form of that opset.
// Values without a name get one.
func Encode(m *graph.Model, opset int) ([]byte, error) {
	var file bytes.Buffer
	err := Write(&file, m, opset, nil)
	return file.Bytes(), err
}

// Initializer is a constant of a graph whose elements are not in the graph, but are supplied while the file is written.
type Initializer struct {
	Value *graph.Value
	Write func(io.Writer) error
}

// Write is like Encode, with more initializers.
func Write(w io.Writer, m *graph.Model, opset int, initializers []Initializer) error {
	const modelVersion, irVersion = 1, 10
	e := &encoder{names: map[*graph.Value]string{}, domains: map[string]bool{}}
	body := []piece{literal(e.graph(m.Graph, m.Inputs, m.Outputs))}
	for _, i := range initializers {
		header := literal(tensorHeader(e.name(i.Value), i.Value.Type, i.Value.Shape))
		body = append(body, wrapped(graphInitializer, append([]piece{header}, wrapped(tensorRaw, piece{int64(i.Value.Bytes()), i.Write})...)...)...)
	}
	head := message{}.number(modelVersion, irVersion).bytes(modelOpset, message{}.number(opsetVersion, opset))
	for _, domain := range slices.Sorted(maps.Keys(e.domains)) {
		head = head.bytes(modelOpset, message{}.text(opsetDomain, domain).number(opsetVersion, 1))
	}
	for _, p := range append([]piece{literal(head)}, wrapped(modelGraph, body...)...) {
		if e.err == nil {
			e.err = p.write(w)
		}
	}
	return e.err
}

type message []byte

func (m message) number(field protowire.Number, value int) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

func (m message) float(field protowire.Number, value float32) message {
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), math.Float32bits(value))
}

func (m message) bytes(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) text(field protowire.Number, value string) message {
	return m.bytes(field, []byte(value))
}

type encoder struct {
	names   map[*graph.Value]string
	domains map[string]bool // besides the default one
	err     error
}

func (e *encoder) name(v *graph.Value) string {
	if v != nil && e.names[v] == "" {
		e.names[v] = v.Name
		if v.Name == "" {
			e.names[v] = fmt.Sprintf("ebb_%d", len(e.names))
		}
	}
	return e.names[v]
}

func (e *encoder) graph(g *graph.Graph, inputs, outputs []graph.Port) message {
	const graphName = 2
	m, written := message{}.text(graphName, "ebb"), map[*graph.Value]bool{}
	constants := func(values []*graph.Value) {
		for _, v := range values {
			if v != nil && v.Constant() && !written[v] {
				written[v], m = true, m.bytes(graphInitializer, e.tensor(v))
			}
		}
	}
	ports := func(field protowire.Number, values []*graph.Value, declared []graph.Port) {
		for i, v := range values {
			port := graph.Port{Type: v.Type}
			if i < len(declared) {
				port = declared[i]
			}
			m = m.bytes(field, encodePort(e.name(v), port))
		}
	}
	ports(graphInput, g.Inputs[:len(g.Inputs)-g.Captures], inputs)
	for _, n := range g.Nodes {
		constants(n.Inputs)
		m = m.bytes(graphNode, e.node(n))
	}
	constants(g.Outputs)
	ports(graphOutput, g.Outputs, outputs)
	return m
}

func encodePort(name string, p graph.Port) message {
	kind := message{}.number(tensorElement, int(p.Type))
	var shape message
	for i, d := range p.Shape {
		dim := message{}.text(dimName, axisName(p, i))
		if d >= 0 {
			dim = message{}.number(dimValue, d)
		}
		shape = shape.bytes(shapeDim, dim)
	}
	if p.Shape != nil {
		kind = kind.bytes(tensorShape, shape)
	}
	return message{}.text(infoName, name).bytes(infoType, message{}.bytes(typeTensor, kind))
}

func axisName(p graph.Port, axis int) string {
	if axis < len(p.Axes) {
		return p.Axes[axis]
	}
	return ""
}

func (e *encoder) tensor(v *graph.Value) message {
	d := v.Const
	if d == nil {
		var err error
		d, err = v.Weight.Dense()
		if err != nil {
			e.err = err
		}
	}
	return EncodeTensor(e.name(v), d)
}

// EncodeTensor writes a TensorProto.
func EncodeTensor(name string, d *tensor.Dense) []byte {
	if d.Type == tensor.String {
		texts := box.OpenStrings(d.Data)
		m := tensorHeader(name, d.Type, texts.Shape)
		for i := range texts.Shape.Len() {
			m = m.text(tensorStrings, texts.At(i))
		}
		return m
	}
	data, bits := d.Data, tensor.Bits(d.Type)
	if bits < 8 {
		data = make([]byte, (len(d.Data)*bits+7)/8)
		for i, x := range d.Data {
			data[i*bits/8] |= x & (1<<bits - 1) << (i * bits % 8)
		}
	}
	return tensorHeader(name, d.Type, d.Shape).bytes(tensorRaw, data)
}

func tensorHeader(name string, t tensor.DType, shape tensor.Shape) (m message) {
	for _, size := range shape {
		m = m.number(tensorDims, size)
	}
	return m.number(tensorType, int(t)).text(tensorName, name)
}

func (e *encoder) node(n *graph.Node) message {
	dot := strings.LastIndex(n.Op, ".")
	m, own := message{}.text(nodeOp, n.Op[dot+1:]), len(n.Inputs)
	if dot > 0 {
		m, e.domains[n.Op[:dot]] = m.text(nodeDomain, n.Op[:dot]), true
	}
	for _, a := range n.Attrs {
		if sub, ok := a.Value.(*graph.Graph); ok { // in a file, a subgraph refers to captured values by their outer names
			own = len(n.Inputs) - sub.Captures
			for i, v := range sub.Inputs[len(sub.Inputs)-sub.Captures:] {
				e.names[v] = e.name(n.Inputs[own+i])
			}
		}
		m = m.bytes(nodeAttribute, e.attribute(a))
	}
	for _, v := range n.Inputs[:own] {
		m = m.text(nodeInput, e.name(v))
	}
	for _, v := range n.Outputs {
		m = m.text(nodeOutput, e.name(v))
	}
	return m
}

func (e *encoder) attribute(a graph.Attr) message {
	const typeTensorAttr, typeGraph = 4, 5
	m := message{}.text(attrName, a.Name)
	switch v := a.Value.(type) {
	case int:
		return m.number(attrInt, v).number(attrType, typeInt)
	case float32:
		return m.float(attrFloat, v).number(attrType, typeFloat)
	case string:
		return m.text(attrString, v).number(attrType, typeString)
	case *graph.Value:
		return m.bytes(attrTensor, e.tensor(v)).number(attrType, typeTensorAttr)
	case *graph.Graph:
		return m.bytes(attrGraph, e.graph(v, nil, nil)).number(attrType, typeGraph)
	case []int:
		return appendEach(m, attrInts, v, message.number).number(attrType, typeInts)
	case []float32:
		return appendEach(m, attrFloats, v, message.float).number(attrType, typeFloats)
	case []string:
		return appendEach(m, attrStrings, v, message.text).number(attrType, typeStrings)
	}
	e.err = fmt.Errorf("attribute %q has no form in ONNX", a.Name)
	return m
}

func appendEach[T any](m message, field protowire.Number, values []T, add func(message, protowire.Number, T) message) message {
	for _, v := range values {
		m = add(m, field, v)
	}
	return m
}
