package oip

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Named is a tensor in a message.
type Named struct {
	Name   string
	Tensor feed.Tensor
	Binary bool
}

// Message is a message to write. It is a reply if Model is set, and otherwise a request
// that asks for a binary reply.
type Message struct {
	ID, Model string
	Tensors   []Named
	// Version is the model's, and is 1 if it is empty.
	Version string
	// Strict writes NaN and the infinities as strings, as Protocol Buffers' JSON does. Otherwise
	// they are bare words as in Python, which is not valid JSON.
	Strict bool
}

// A counter is a writer that only counts bytes.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Sizes returns the length of the message's head and its total length, or -1 for both if it is all JSON.
func (m *Message) Sizes() (head, size int64, err error) {
	for _, t := range m.Tensors {
		if _, err := TypeName(t.Tensor.DType()); err != nil {
			return 0, 0, fmt.Errorf("%q: %w", t.Name, err)
		}
	}
	if !slices.ContainsFunc(m.Tensors, func(t Named) bool { return t.Binary }) {
		return -1, -1, nil
	}
	var n counter
	err = m.writeHead(&n)
	head = int64(n)
	if err == nil {
		err = m.writeBinaryData(&n)
	}
	return head, int64(n), err
}

// Write writes the message.
func (m *Message) Write(w io.Writer) error {
	if err := m.writeHead(w); err != nil {
		return err
	}
	return m.writeBinaryData(w)
}

// unclosedJSON returns an object's JSON without its closing brace.
func unclosedJSON(object any) []byte {
	text, _ := json.Marshal(object) // strings and numbers cannot fail
	return text[:len(text)-1]
}

func (m *Message) writeHead(to io.Writer) error {
	w := bufio.NewWriterSize(to, bufferedBytes) // Flush reports the first error of any write
	if m.Model == "" {
		fmt.Fprint(w, `{"parameters":{"binary_data_output":true},"inputs":[`)
	} else {
		fmt.Fprintf(w, `%s,"outputs":[`, unclosedJSON(struct {
			Model   string `json:"model_name"`
			Version string `json:"model_version"`
			ID      string `json:"id,omitempty"`
		}{m.Model, cmp.Or(m.Version, "1"), m.ID}))
	}
	for i, t := range m.Tensors {
		if i > 0 {
			fmt.Fprint(w, ",")
		}
		if err := t.writeEntry(w, m.Strict); err != nil {
			return err
		}
	}
	fmt.Fprint(w, "]}")
	return w.Flush()
}

func (t Named) writeEntry(w *bufio.Writer, strict bool) error {
	dtype := onWire(t.Tensor.DType())
	e := entry{Name: t.Name, Datatype: typeNames[dtype], Shape: append([]int{}, t.Tensor.Shape()...)}
	if t.Tensor.DType() == tensor.Map {
		e.Shape = []int{1}
	}
	if t.Binary {
		e.Parameters.Size = new(int64)
		err := t.writeBinary((*counter)(e.Parameters.Size))
		fmt.Fprintf(w, "%s}", unclosedJSON(e))
		return err
	}
	fmt.Fprintf(w, `%s,"data":[`, unclosedJSON(e))
	defer fmt.Fprint(w, "]}")
	return t.Tensor.ViewBytes(func(data []byte) (err error) {
		if dtype != tensor.String {
			return writeNumbers(w, dtype, data, strict)
		}
		count, at := t.strings(data)
		for i := 0; i < count && err == nil; i++ {
			text, _ := json.Marshal(at(i))
			_, err = fmt.Fprintf(w, "%s%s", ","[:min(i, 1)], text)
		}
		return err
	})
}

// strings returns the elements of a tensor that is sent as strings.
func (t Named) strings(data []byte) (count int, at func(i int) string) {
	if box.IsMap(t.Tensor.DType()) {
		return feed.MapsAsJSON(data)
	}
	all := box.OpenStrings(data)
	return all.Shape.Len(), all.At
}

func (m *Message) writeBinaryData(w io.Writer) error {
	for _, t := range m.Tensors {
		if !t.Binary {
			continue
		}
		if err := t.writeBinary(w); err != nil {
			return err
		}
	}
	return nil
}

func (t Named) writeBinary(w io.Writer) error {
	return t.Tensor.ViewBytes(func(data []byte) (err error) {
		if onWire(t.Tensor.DType()) != tensor.String {
			_, err = w.Write(data)
			return err
		}
		count, at := t.strings(data)
		for i := 0; i < count && err == nil; i++ {
			text := at(i)
			_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
		}
		return err
	})
}
