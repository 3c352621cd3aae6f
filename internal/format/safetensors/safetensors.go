// Package safetensors reads and writes the header of a safetensors file. Such a file holds the length of a
// JSON header, the header itself, and then each tensor's row-major, little-endian bytes.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	metadataKey = "__metadata__"
	maxHeader   = 16 << 20
)

// Entry is one tensor. Its offsets count from the end of the header.
type Entry struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

// Header describes a file.
type Header struct {
	Metadata map[string]string
	Tensors  map[string]Entry
	// Start is the file offset at which the tensors' bytes begin. Read sets it.
	Start int64

	size int64
}

// TypeName returns the format's name for a type.
func TypeName(t tensor.DType) string {
	return strings.ToUpper(strings.NewReplacer("bfloat", "bf", "float", "f", "uint", "u", "int", "i").Replace(t.String()))
}

// Add records a tensor whose bytes follow those of the tensors added so far.
func (h *Header) Add(name string, t tensor.DType, shape tensor.Shape) error {
	if _, taken := h.Tensors[name]; taken || name == metadataKey || strings.ToValidUTF8(name, "") != name {
		return fmt.Errorf("a tensor cannot be called %q", name)
	}
	end := h.size + int64(tensor.Bytes(t, shape.Len()))
	h.Tensors[name], h.size = Entry{TypeName(t), append([]int{}, shape...), [2]int64{h.size, end}}, end
	return nil
}

// Write writes the header.
func (h *Header) Write(w io.Writer) error {
	all := map[string]any{metadataKey: h.Metadata}
	for name, entry := range h.Tensors {
		all[name] = entry
	}
	text, err := json.Marshal(all)
	if err != nil {
		return err
	}
	text = append(text, "       "[:-len(text)&7]...)
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	return err
}

// Read reads the header of a file of the given size, and checks that each tensor lies inside the file.
func Read(r io.Reader, size int64) (*Header, error) {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil || length > maxHeader {
		return nil, errors.New("it is not a safetensors file")
	}
	var fields map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(r, int64(length))).Decode(&fields); err != nil {
		return nil, errors.New("its header is damaged or cut short")
	}
	h := &Header{Tensors: map[string]Entry{}, Start: 8 + int64(length)}
	for name, text := range fields {
		var e Entry
		switch {
		case name == metadataKey && json.Unmarshal(text, &h.Metadata) == nil:
		case name == metadataKey || json.Unmarshal(text, &e) != nil || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0]:
			return nil, fmt.Errorf("its entry %q is damaged", name)
		case e.Offsets[1] > size-h.Start:
			return nil, errors.New("it is cut short")
		default:
			h.Tensors[name] = e
		}
	}
	return h, nil
}
