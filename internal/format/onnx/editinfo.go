package onnx

import (
	"maps"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
)

// A field of GraphProto, and one of NodeProto.
const (
	graphValueInfo = 13
	nodeProperty   = 9
)

// resize notes the constants whose shapes have changed, and the outputs that the model has now.
func (e *editor) resize(constants []*graph.Value, outputs []graph.Port) {
	if constants == nil {
		return
	}
	e.resized, e.ports = map[int64]*graph.Value{}, map[string]graph.Port{}
	for _, v := range constants { // a file may list its initializers among the inputs
		e.resized[e.positions[v]], e.ports[v.Name] = v, graph.Port{Type: v.Type, Shape: v.Shape}
	}
	for _, p := range outputs {
		if p.Shape != nil && !p.Optional {
			e.ports[p.Name] = p
		}
	}
}

// declaration returns the replacement for a ValueInfoProto, or nil to keep it. Once a shape has changed, those of
// the inner values are dropped, since they may be wrong and any runtime can infer them.
func (e *editor) declaration(f field, inMain bool) []piece {
	switch {
	case e.resized == nil || !inMain:
		return nil
	case f.number == graphValueInfo:
		return dropped
	}
	declared := e.port(f.payload)
	port, known := e.ports[declared.Name]
	if !known || slices.Equal(port.Shape, declared.Shape) {
		return nil
	}
	return wrapped(f.number, literal(encodePort(declared.Name, port)))
}

func encodeProperties(properties map[string]string) (m message) {
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		if properties[key] != "" {
			m = m.bytes(modelProperty, message{}.text(propertyKey, key).text(propertyValue, properties[key]))
		}
	}
	return m
}

// Modules returns the path of the module that each node came from, by the node's name, where PyTorch's exporter
// has recorded it. That exporter lists the modules around a node and then the operation, as in "[”, 'body', 'body.0', 'linear']".
func (e *Editable) Modules() (map[string]string, error) {
	w, modules := newWire(e.loader.file), map[string]string{}
	for node := range w.fields(e.loader.main) {
		if node.number != graphNode {
			continue
		}
		var name string
		var scopes []string
		for f := range w.fields(node.payload) {
			switch f.number {
			case nodeName:
				name = w.text(f)
			case nodeProperty:
				if key, value := w.property(f.payload); key == "pkg.torch.onnx.name_scopes" {
					scopes = strings.Split(value, "', '")
				}
			}
		}
		if name != "" && len(scopes) > 2 {
			modules[name] = scopes[len(scopes)-2]
		}
	}
	return modules, w.err
}
