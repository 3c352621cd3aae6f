package onnx

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Fields of NodeProto.
const (
	nodeInput     = 1
	nodeOutput    = 2
	nodeName      = 3
	nodeOp        = 4
	nodeAttribute = 5
	nodeDomain    = 7
	nodeOverload  = 8
)

// Fields of AttributeProto, and the values of its type field.
const (
	attrName      = 1
	attrFloat     = 2
	attrInt       = 3
	attrString    = 4
	attrTensor    = 5
	attrGraph     = 6
	attrFloats    = 7
	attrInts      = 8
	attrStrings   = 9
	attrType      = 20
	attrReference = 21
	attrSparse    = 22

	typeFloat, typeInt, typeString    = 1, 2, 3
	typeFloats, typeInts, typeStrings = 6, 7, 8
)

type rawNode struct {
	op, name, overload string
	inputs, outputs    []string
	attributes         []extent
	started            bool
}

// symbol reads the name of an operator or an attribute. Equal names share their memory.
func (l *loader) symbol(f field) string {
	text := l.text(f)
	if earlier, seen := l.symbols[text]; seen {
		return earlier
	}
	l.symbols[text] = text
	return text
}

// qualify prefixes an operator with its domain, unless that is the default one.
func qualify(domain, op string) string {
	if domain == "" || domain == "ai.onnx" {
		return op
	}
	return domain + "." + op
}

func (l *loader) rawNode(message extent) *rawNode {
	l.nodes++
	if l.nodes > maxNodes {
		l.failf("the model has more nodes than the limit of %d", maxNodes)
	}
	n, domain := &rawNode{}, ""
	for f := range l.fields(message) {
		switch f.number {
		case nodeInput:
			n.inputs = append(n.inputs, l.text(f))
		case nodeOutput:
			n.outputs = append(n.outputs, l.text(f))
		case nodeName:
			n.name = l.text(f)
		case nodeOp:
			n.op = l.symbol(f)
		case nodeAttribute:
			n.attributes = append(n.attributes, f.payload)
		case nodeDomain:
			domain = l.text(f)
		case nodeOverload:
			n.overload = l.text(f)
		}
	}
	n.op = qualify(domain, n.op)
	for len(n.outputs) > 0 && n.outputs[len(n.outputs)-1] == "" {
		n.outputs = n.outputs[:len(n.outputs)-1]
	}
	return n
}

// build adds a node to the scope's graph, after the nodes that it reads. It does not recurse into those, since
// a file may list a long chain from its end.
func (l *loader) build(s *scope, raw *rawNode) {
	if raw.started {
		return
	}
	type visit struct {
		node      *rawNode
		nextInput int
	}
	raw.started = true
	stack := append(make([]visit, 0, 8), visit{node: raw})
	for len(stack) > 0 && l.err == nil {
		top := &stack[len(stack)-1]
		if top.nextInput == len(top.node.inputs) {
			l.add(s, top.node)
			stack = stack[:len(stack)-1]
			continue
		}
		name := top.node.inputs[top.nextInput]
		top.nextInput++
		if producer := s.pending[name]; name != "" && producer != nil && !producer.started {
			producer.started = true
			stack = append(stack, visit{node: producer})
		}
	}
}

// add adds a node whose inputs have been built.
func (l *loader) add(s *scope, raw *rawNode) {
	n := &graph.Node{Op: raw.op, Inputs: make([]*graph.Value, 0, len(raw.inputs)), Origin: &graph.Origin{Op: raw.op, Name: raw.name, Opset: s.opset}}
	for _, name := range raw.inputs {
		var v *graph.Value
		if name != "" {
			v = l.resolve(s, name)
			if v == nil && !s.omitted(name) {
				l.failf("%s reads %q, which nothing defines", n.Label(), name)
			}
		}
		n.Inputs = append(n.Inputs, v)
	}
	var subgraphs []*scope
	for _, message := range raw.attributes {
		a, isList := l.weightList(raw.op, message)
		if !isList {
			a = l.attribute(s, message, &subgraphs)
		}
		if a.Value != nil {
			n.Attrs = append(n.Attrs, a)
		}
	}
	if raw.op == "ai.onnx.ml.DictVectorizer" && n.Input(0) != nil { // its result has the type that the map declares
		n.Attrs = n.Attrs.With("value_type", int(l.mapValues[n.Inputs[0].Name]))
	}
	if subgraphs != nil {
		passCaptures(n, subgraphs)
	}

	var outputs []*graph.Value
	switch f := l.functions[raw.op+":"+raw.overload]; {
	case l.err != nil:
	case f != nil:
		outputs = l.call(s, f, n)
	case raw.op == "Constant":
		outputs = []*graph.Value{l.constantNode(n, raw)}
	default:
		for _, name := range raw.outputs {
			outputs = append(outputs, &graph.Value{Name: name})
		}
		n.Produce(outputs...)
		s.graph.Nodes = append(s.graph.Nodes, n)
	}
	if len(outputs) < len(raw.outputs) {
		l.failf("%s has %d outputs, not %d", n.Label(), len(outputs), len(raw.outputs))
		return
	}
	for i, name := range raw.outputs {
		s.values[name] = outputs[i]
	}
	*raw = rawNode{started: true}
}

func (l *loader) constantNode(n *graph.Node, raw *rawNode) *graph.Value {
	if len(n.Attrs) != 1 || len(raw.outputs) != 1 {
		l.failf("%s must have one value and one output", n.Label())
		return nil
	}
	var d *tensor.Dense
	switch v := n.Attrs[0].Value.(type) {
	case *graph.Value:
		if v.Name == "" && v.Weight != nil {
			v.Name, v.Weight.Name = raw.outputs[0], raw.outputs[0]
		}
		return v
	case int:
		d = tensor.Scalar(int64(v))
	case float32:
		d = tensor.Scalar(v)
	case []int:
		d = tensor.Ints(v...)
	case []float32:
		d = tensor.Vector(v...)
	case string:
		d = box.NewStrings(nil, v)
	case []string:
		d = box.NewStrings(tensor.Shape{len(v)}, v...)
	default:
		l.failf("%s: %q is not supported", n.Label(), n.Attrs[0].Name)
		return nil
	}
	return l.constant(weight.FromDense(raw.outputs[0], d))
}

// unsupported stands for the value of an attribute of a kind that no operator here takes.
type unsupported struct{}

// attribute reads an AttributeProto. Its value is nil if it refers to an argument that was not given.
func (l *loader) attribute(s *scope, message extent, subgraphs *[]*scope) graph.Attr {
	a := graph.Attr{Value: unsupported{}}
	var floats []float32
	var ints []int
	var texts []string
	var kind uint64
	var reference string
	for f := range l.fields(message) {
		switch f.number {
		case attrName:
			a.Name = l.symbol(f)
		case attrType:
			kind = f.value
		case attrReference:
			reference = l.text(f)
		case attrFloat:
			a.Value = math.Float32frombits(uint32(f.value))
		case attrInt:
			a.Value = int(f.value)
		case attrString:
			a.Value = l.text(f)
		case attrTensor:
			a.Value = l.stored(f.payload)
		case attrSparse:
			a.Value = l.constant(l.sparse(f.payload))
		case attrGraph:
			sub := s.child(s.frame, s, &graph.Graph{})
			l.body(f.payload, sub)
			a.Value, *subgraphs = sub.graph, append(*subgraphs, sub)
		case attrFloats:
			for bits := range l.numbers(f, protowire.Fixed32Type) {
				floats = append(floats, math.Float32frombits(uint32(bits)))
			}
		case attrInts:
			for v := range l.numbers(f, protowire.VarintType) {
				ints = append(ints, int(v))
			}
		case attrStrings:
			texts = append(texts, l.text(f))
		}
	}
	_, absent := a.Value.(unsupported)
	switch {
	case reference != "":
		a.Value = graph.Get[any](s.arguments, reference, nil)
	case floats != nil || kind == typeFloats:
		a.Value = floats
	case ints != nil || kind == typeInts:
		a.Value = append([]int{}, ints...)
	case texts != nil || kind == typeStrings:
		a.Value = texts
	// Writers that follow proto3 leave out a scalar that is zero.
	case absent && kind == typeFloat:
		a.Value = float32(0)
	case absent && kind == typeInt:
		a.Value = 0
	case absent && kind == typeString:
		a.Value = ""
	}
	return a
}
