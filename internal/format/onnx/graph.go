package onnx

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Fields of GraphProto.
const (
	graphNode        = 1
	graphInitializer = 5
	graphInput       = 11
	graphOutput      = 12
	graphSparse      = 15
)

// Fields of ValueInfoProto and the messages inside it.
const (
	infoName, infoType                     = 1, 2
	typeTensor, typeSequence, typeOptional = 1, 4, 9
	typeMap                                = 5
	optionalElement                        = 1
	tensorElement, tensorShape             = 1, 2
	shapeDim, dimValue, dimName            = 1, 1, 2
)

// A frame is the context in which nodes are built: the model itself, or one call of a function.
type frame struct {
	opset     int
	arguments graph.Attrs // the call's attributes
}

// A scope resolves the names of one graph or function body. Nodes are built when
// their result is first asked for, so the file may list them in any order.
type scope struct {
	*frame
	depth    int
	parent   *scope
	graph    *graph.Graph
	values   map[string]*graph.Value
	pending  map[string]*rawNode
	captured []*graph.Value // outer values, in the order of the inputs that stand for them
}

func (s *scope) child(f *frame, parent *scope, g *graph.Graph) *scope {
	return &scope{
		frame: f, depth: s.depth + 1, parent: parent, graph: g,
		values: map[string]*graph.Value{}, pending: map[string]*rawNode{},
	}
}

func (l *loader) graph(message extent, outer *scope) (g *graph.Graph, inputs, outputs []graph.Port) {
	s := outer.child(outer.frame, nil, &graph.Graph{})
	inputs, outputs = l.body(message, s)
	return s.graph, inputs, outputs
}

// body fills a scope's graph from a GraphProto.
func (l *loader) body(message extent, s *scope) (inputs, outputs []graph.Port) {
	if s.depth > maxNesting {
		l.failf("graphs nest deeper than the limit of %d", maxNesting)
	}
	var nodes []*rawNode
	for f := range l.fields(message) {
		switch f.number {
		case graphNode:
			nodes = append(nodes, l.rawNode(f.payload))
		case graphInitializer:
			v := l.stored(f.payload)
			s.values[v.Name], l.initializers[v] = v, true
		case graphInput:
			inputs = append(inputs, l.port(f.payload))
		case graphOutput:
			outputs = append(outputs, l.port(f.payload))
		case graphSparse:
			v := l.constant(l.sparse(f.payload))
			s.values[v.Name] = v
		}
	}
	// An input that is also an initializer has a default value. Before IR version 4 that meant nothing, since
	// every initializer had to be listed as an input.
	for _, p := range inputs {
		if v := s.values[p.Name]; v != nil && message == l.main && l.irVersion >= 4 {
			l.defaults = append(l.defaults, graph.Default{Port: p, Value: v})
		}
	}
	inputs = slices.DeleteFunc(inputs, func(p graph.Port) bool { return s.values[p.Name] != nil })
	for _, p := range inputs {
		if s.values[p.Name] != nil {
			l.failf("input %q is declared twice", p.Name)
		}
		s.values[p.Name] = s.graph.Input(p.Name)
	}
	l.buildAll(s, nodes)
	for _, p := range outputs {
		v := l.resolve(s, p.Name)
		if v == nil {
			l.failf("output %q is never produced", p.Name)
		}
		s.graph.Outputs = append(s.graph.Outputs, v)
	}
	return inputs, outputs
}

// stored reads a TensorProto as a constant.
func (l *loader) stored(message extent) *graph.Value {
	v := l.constant(l.tensor(message))
	l.positions[v] = message.start
	return v
}

func (l *loader) constant(w *weight.Weight) *graph.Value {
	if l.err != nil {
		return &graph.Value{}
	}
	v, err := graph.FromWeight(w)
	if err != nil {
		l.fail(err)
		return &graph.Value{}
	}
	return v
}

func (l *loader) buildAll(s *scope, nodes []*rawNode) {
	for _, n := range nodes {
		for _, name := range n.outputs {
			if name != "" && (s.values[name] != nil || s.pending[name] != nil) {
				l.failf("%q is assigned twice", name)
			}
			s.pending[name] = n
		}
	}
	for _, n := range nodes {
		l.build(s, n)
	}
}

// resolve returns the value that a name refers to, or nil. A value of an outer graph is captured as a new input.
func (l *loader) resolve(s *scope, name string) *graph.Value {
	if n := s.pending[name]; n != nil && s.values[name] == nil {
		if n.started {
			l.failf("the graph has a cycle: %q depends on itself", name)
		}
		l.build(s, n)
	}
	if v := s.values[name]; v != nil || s.parent == nil {
		return v
	}
	v := l.resolve(s.parent, name)
	if v != nil && !v.Constant() {
		s.captured = append(s.captured, v)
		v = s.graph.Input(name)
	}
	s.values[name] = v
	return v
}

// passCaptures gives all of a node's subgraphs the same captures, and passes them as its last inputs.
func passCaptures(n *graph.Node, subgraphs []*scope) {
	var all []*graph.Value
	index := map[*graph.Value]int{}
	for _, s := range subgraphs {
		for _, v := range s.captured {
			if _, seen := index[v]; !seen {
				index[v], all = len(all), append(all, v)
			}
		}
	}
	for _, s := range subgraphs {
		own := len(s.graph.Inputs) - len(s.captured)
		inner := make([]*graph.Value, len(all))
		for i, v := range s.captured {
			inner[index[v]] = s.graph.Inputs[own+i]
		}
		for i, v := range inner {
			if v == nil {
				inner[i] = &graph.Value{Name: all[i].Name}
			}
		}
		s.graph.Inputs, s.graph.Captures = append(s.graph.Inputs[:own], inner...), len(all)
	}
	n.Inputs = append(n.Inputs, all...)
}

// port reads a ValueInfoProto.
func (l *loader) port(message extent) (p graph.Port) {
	for f := range l.fields(message) {
		if f.number == infoName {
			p.Name = l.text(f)
		}
		if f.number == infoType {
			l.portType(f.payload, &p)
		}
	}
	return p
}

func (l *loader) portType(message extent, p *graph.Port) {
	for kind := range l.fields(message) {
		if kind.number == typeSequence || kind.number == typeMap {
			l.containerType(kind, p)
		}
		if kind.number != typeTensor && kind.number != typeOptional {
			continue
		}
		for f := range l.fields(kind.payload) {
			switch {
			case kind.number == typeOptional && f.number == optionalElement && !p.Optional:
				p.Optional = true
				l.portType(f.payload, p)
			case kind.number == typeTensor && f.number == tensorElement:
				p.Type = tensor.FromCode(int64(f.value))
			case kind.number == typeTensor && f.number == tensorShape:
				p.Shape, p.Axes = l.dimensions(f.payload)
			}
		}
	}
}

func (l *loader) dimensions(message extent) (sizes []int, names []string) {
	sizes = []int{}
	for dim := range l.fields(message) {
		size, name := -1, ""
		for f := range l.fields(dim.payload) {
			switch f.number {
			case dimValue:
				size = max(int(f.value), -1)
			case dimName:
				name = l.text(f)
			}
		}
		sizes, names = append(sizes, size), append(names, name)
	}
	return sizes, names
}
