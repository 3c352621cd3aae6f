package onnx

import "github.com/ebb/ebb/internal/ir/graph"

// Fields of FunctionProto.
const (
	functionName     = 1
	functionInput    = 4
	functionOutput   = 5
	functionNode     = 7
	functionOpset    = 9
	functionDomain   = 10
	functionDefault  = 11
	functionOverload = 13
)

// A function is one that the model defines. Each call is expanded in place.
type function struct {
	inputs, outputs []string
	nodes, defaults []extent
	opset           int
}

func (l *loader) function(message extent) {
	fn := &function{}
	var name, domain, overload string
	for f := range l.fields(message) {
		switch f.number {
		case functionName:
			name = l.text(f)
		case functionDomain:
			domain = l.text(f)
		case functionOverload:
			overload = l.text(f)
		case functionInput:
			fn.inputs = append(fn.inputs, l.text(f))
		case functionOutput:
			fn.outputs = append(fn.outputs, l.text(f))
		case functionNode:
			fn.nodes = append(fn.nodes, f.payload)
		case functionDefault:
			fn.defaults = append(fn.defaults, f.payload)
		case functionOpset:
			fn.opset = max(fn.opset, l.defaultOpset(f.payload))
		}
	}
	l.functions[qualify(domain, name)+":"+overload] = fn
}

// call expands a function into the caller's graph and returns its results.
func (l *loader) call(caller *scope, fn *function, n *graph.Node) []*graph.Value {
	switch {
	case caller.depth >= maxNesting:
		l.failf("%s: functions nest deeper than the limit of %d", n.Label(), maxNesting)
	case len(n.Inputs) > len(fn.inputs):
		l.failf("%s takes %d inputs, not %d", n.Label(), len(fn.inputs), len(n.Inputs))
	}
	s := caller.child(&frame{opset: l.opset, arguments: n.Attrs}, nil, caller.graph)
	if fn.opset > 0 {
		s.opset = fn.opset
	}
	for _, message := range fn.defaults {
		if a := l.attribute(s, message, new([]*scope)); !s.arguments.Has(a.Name) {
			s.arguments = append(s.arguments, a)
		}
	}
	for i, name := range fn.inputs {
		s.values[name] = n.Input(i)
	}
	nodes := make([]*rawNode, len(fn.nodes))
	for i, message := range fn.nodes {
		nodes[i] = l.rawNode(message)
	}
	l.buildAll(s, nodes)
	outputs := make([]*graph.Value, len(fn.outputs))
	for i, name := range fn.outputs {
		outputs[i] = l.resolve(s, name)
		if outputs[i] == nil {
			l.failf("%s never produces its output %q", n.Label(), name)
		}
	}
	return outputs
}

// omitted reports whether name is an input that the enclosing function's caller left out.
func (s *scope) omitted(name string) bool {
	for s.parent != nil {
		s = s.parent
	}
	v, declared := s.values[name]
	return declared && v == nil
}
