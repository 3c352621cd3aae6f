package onnx

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/forest"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// holdsWeights reports whether an attribute is one of the lists in which ai.onnx.ml keeps a model's weights.
func holdsWeights(op, name string) bool {
	prefix, _, _ := strings.Cut(name, "_")
	return strings.HasPrefix(op, "ai.onnx.ml.") && slices.Contains([]string{"nodes", "class", "target", "leaf", "tree", "coefficients", "support"}, prefix)
}

// weightList reads an attribute that holdsWeights as a vector that stays in the file. The names of nodes_modes
// become their numbers. It reports false for any other attribute.
func (l *loader) weightList(op string, message extent) (graph.Attr, bool) {
	name := ""
	for f := range l.fields(message) {
		s, t := &repeated{file: l.file, number: f.number}, tensor.Int64
		switch {
		case f.number == attrName:
			name = l.text(f)
			if !holdsWeights(op, name) {
				return graph.Attr{}, false
			}
			continue
		case name == "":
			return graph.Attr{}, false
		case f.number == attrFloats:
			s.kind, t = protowire.Fixed32Type, tensor.Float32
		case f.number == attrInts:
			s.kind = protowire.VarintType
		case f.number == attrStrings && name == "nodes_modes":
			s.decode = modeNumber
		default:
			continue
		}
		s.size = t.Size()
		count := s.mark(l.wire, message)
		return graph.Attr{Name: name, Value: l.constant(weight.New(name, t, tensor.Shape{int(count)}, s))}, true
	}
	return graph.Attr{}, false
}

func modeNumber(w *wire, f field) uint64 {
	name := w.peek(f.payload, 64)
	for i, known := range forest.Modes {
		if string(name) == known {
			return uint64(i)
		}
	}
	_, err := forest.ModeNumber(string(name))
	w.fail(err)
	return 0
}
