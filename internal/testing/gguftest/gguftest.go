// Package gguftest writes GGUF files for tests.
package gguftest

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"

	"github.com/ebb/ebb/internal/format/gguf"
)

// Tensor is a tensor with its bytes. Its shape has the outermost axis first.
type Tensor struct {
	Name  string
	Shape []int
	Type  gguf.Type
	Data  []byte
}

// Write writes the file that [Encode] returns.
func Write(path string, metadata map[string]any, tensors []Tensor) error {
	return os.WriteFile(path, Encode(metadata, tensors), 0o600)
}

// Encode returns a file of version 3. A metadata value is a string, a bool, a number or a slice of these.
// An int is written as an int32. It panics on any other type.
func Encode(metadata map[string]any, tensors []Tensor) []byte {
	out := appendAll([]byte(gguf.Magic), uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		out = appendAll(out, key)
		v := reflect.ValueOf(metadata[key])
		if v.Kind() != reflect.Slice {
			out = appendAll(out, numberOf(v.Kind()), metadata[key])
			continue
		}
		out = appendAll(out, numberOf(reflect.Slice), numberOf(v.Type().Elem().Kind()), uint64(v.Len()))
		for i := range v.Len() {
			out = appendAll(out, v.Index(i).Interface())
		}
	}
	var data []byte
	for _, t := range tensors {
		out = appendAll(out, t.Name, uint32(len(t.Shape)))
		for _, size := range slices.Backward(t.Shape) {
			out = appendAll(out, uint64(size))
		}
		data = aligned(data)
		out = appendAll(out, uint32(t.Type), uint64(len(data)))
		data = append(data, t.Data...)
	}
	return append(aligned(out), data...)
}

func aligned(data []byte) []byte { return append(data, make([]byte, -len(data)&31)...) }

// kinds is in the order of the format's numbers for them.
var kinds = []reflect.Kind{
	reflect.Uint8, reflect.Int8, reflect.Uint16, reflect.Int16, reflect.Uint32, reflect.Int32, reflect.Float32,
	reflect.Bool, reflect.String, reflect.Slice, reflect.Uint64, reflect.Int64, reflect.Float64,
}

func numberOf(k reflect.Kind) uint32 {
	if k == reflect.Int {
		k = reflect.Int32
	}
	return uint32(slices.Index(kinds, k))
}

func appendAll(out []byte, values ...any) []byte {
	for _, value := range values {
		var err error
		switch v := value.(type) {
		case string:
			out = append(binary.LittleEndian.AppendUint64(out, uint64(len(v))), v...)
		case int:
			out = binary.LittleEndian.AppendUint32(out, uint32(v))
		default:
			out, err = binary.Append(out, binary.LittleEndian, v)
		}
		if err != nil {
			panic(fmt.Sprintf("GGUF has no type for %T", value))
		}
	}
	return out
}
