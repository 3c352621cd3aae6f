package onnx

import (
	"errors"
	"io"
	"math"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Editable is a model whose file can be written again with other weights.
type Editable struct {
	*graph.Model
	// Stored maps each constant that is stored as a tensor in the file to whether it is an initializer.
	Stored map[*graph.Value]bool
	// Resized lists the constants whose shapes have changed since they were read. If there are any, Save also
	// writes the shapes that the model's Outputs have now.
	Resized []*graph.Value
	// Properties are added to the metadata. An empty value removes its key.
	Properties map[string]string

	loader *loader
}

// OpenEditable is like Open.
func OpenEditable(name string) (*Editable, error) {
	m, l, err := load(diskFolder(filepath.Dir(name)), filepath.ToSlash(filepath.Base(name)))
	if err != nil {
		return nil, err
	}
	e := &Editable{Model: m, Stored: map[*graph.Value]bool{}, loader: l}
	for v, at := range l.positions {
		if at > l.main.start && at < l.main.end { // a function's constants are shared by all its calls
			e.Stored[v] = l.initializers[v]
		}
	}
	return e, nil
}

// CheckSize fails if the model is too large to save.
func (e *Editable) CheckSize() error {
	size := int64(0)
	for _, f := range e.Files {
		size += f.Size
	}
	if size > math.MaxInt32 {
		return errors.New("with its data it is over 2 GiB, which one ONNX file cannot hold")
	}
	return nil
}

// Save writes the model in inference mode, as one file with no external data. A constant that is in elements
// gets the elements that its function writes.
func (e *Editable) Save(w io.Writer, elements map[*graph.Value]func(io.Writer) error) error {
	l := *e.loader
	l.wire = newWire(l.file)
	ed := &editor{loader: &l, elements: map[int64]func(io.Writer) error{}, buffer: make([]byte, 64<<10)}
	ed.resize(e.Resized, e.Outputs)
	for v, write := range elements {
		ed.elements[l.positions[v]] = write
	}
	file := ed.message(extent{0, l.file.Size}, func(f field) []piece {
		switch f.number {
		case modelGraph:
			return ed.graph(f)
		case modelProperty:
			key, _ := l.property(f.payload)
			if _, changed := e.Properties[key]; changed {
				return dropped
			}
		}
		return nil
	})
	file = append(file, literal(encodeProperties(e.Properties)))
	for i := 0; i < len(file) && l.err == nil; i++ {
		l.fail(file[i].write(w))
	}
	return l.err
}

// A piece is a part of the new file. Protobuf puts a length before its contents, so the sizes of all pieces
// are computed before any is written.
type piece struct {
	size  int64
	write func(io.Writer) error
}

// dropped is the replacement that removes a field.
var dropped = []piece{}

type editor struct {
	*loader
	elements map[int64]func(io.Writer) error // keyed by the tensor's offset in the file
	buffer   []byte
	// These are nil unless a shape has changed. They hold the new shapes of tensors, by offset, and of ports, by name.
	resized map[int64]*graph.Value
	ports   map[string]graph.Port
}

// message copies each field of a message, unless change returns a replacement for it.
func (e *editor) message(rest extent, change func(field) []piece) (pieces []piece) {
	for {
		start := rest.start
		f, ok := e.next(&rest)
		if !ok {
			return pieces
		}
		if other := change(f); other != nil {
			pieces = append(pieces, other...)
		} else {
			pieces = append(pieces, e.copied(e.file.At(start), rest.start-start))
		}
	}
}

func (e *editor) copied(from weight.Source, size int64) piece {
	return piece{size, func(w io.Writer) (err error) {
		for at := 0; at < int(size) && err == nil; at += len(e.buffer) {
			chunk := e.buffer[:min(len(e.buffer), int(size)-at)]
			err = from.Read(chunk, at)
			if err == nil {
				_, err = w.Write(chunk)
			}
		}
		return err
	}}
}

func wrapped(number protowire.Number, contents ...piece) []piece {
	size := int64(0)
	for _, p := range contents {
		size += p.size
	}
	return append([]piece{literal(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(size)))}, contents...)
}

func literal(data []byte) piece {
	return piece{int64(len(data)), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}}
}

func (e *editor) graph(g field) []piece {
	return wrapped(g.number, e.message(g.payload, func(f field) []piece {
		switch f.number {
		case graphNode:
			return e.node(f)
		case graphInitializer:
			return e.edited(f)
		case graphInput, graphOutput, graphValueInfo:
			return e.declaration(f, g.payload == e.main)
		}
		return nil
	})...)
}

func (e *editor) node(n field) []piece {
	e.nodes = 0
	name, counts := e.rawNode(n.payload).op, map[protowire.Number]int{}
	return wrapped(n.number, e.message(n.payload, func(f field) []piece {
		counts[f.number]++
		switch {
		case name == "BatchNormalization" && f.number == nodeOutput && counts[f.number] > 1,
			name == "Dropout" && f.number == nodeInput && counts[f.number] > 2:
			return dropped
		case f.number == nodeAttribute:
			return e.editedAttribute(f, name == "BatchNormalization")
		}
		return nil
	})...)
}

func (e *editor) editedAttribute(a field, ofBatchNorm bool) []piece {
	training := false
	pieces := e.message(a.payload, func(f field) []piece {
		switch f.number {
		case attrName:
			training = ofBatchNorm && e.text(f) == "training_mode"
		case attrTensor:
			return e.edited(f)
		case attrGraph:
			return e.graph(f)
		}
		return nil
	})
	if training {
		return dropped
	}
	return wrapped(a.number, pieces...)
}

// edited returns a tensor's message. If its elements are new or external, they are written into it as raw data.
func (e *editor) edited(t field) []piece {
	if v := e.resized[t.payload.start]; v != nil {
		data := wrapped(tensorRaw, piece{int64(v.Bytes()), e.elements[t.payload.start]})
		return wrapped(t.number, append([]piece{literal(tensorHeader(v.Name, v.Type, v.Shape))}, data...)...)
	}
	external := false
	header := e.message(t.payload, func(f field) []piece {
		external = external || f.number == tensorLocation && f.value == locationExternal
		switch f.number {
		case tensorFloats, tensorRaw, tensorExternal, tensorLocation:
			return dropped
		}
		return nil
	})
	write := e.elements[t.payload.start]
	if write == nil && !external {
		return nil
	}
	w := e.storedForm(t.payload)
	data := piece{storedBytes(w), write}
	if write == nil {
		data = e.copied(w.Source, data.size)
	}
	return wrapped(t.number, append(header, wrapped(tensorRaw, data)...)...)
}
