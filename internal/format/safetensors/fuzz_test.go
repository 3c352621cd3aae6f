package safetensors

import (
	"bytes"
	"errors"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func FuzzRead(f *testing.F) {
	h, file := Header{Tensors: map[string]Entry{}, Metadata: map[string]string{"a": "b"}}, new(bytes.Buffer)
	if err := errors.Join(h.Add("w", tensor.Uint8, []int{2}), h.Write(file)); err != nil {
		f.Fatal(err)
	}
	f.Add(append(file.Bytes(), 1, 2))
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := Read(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		for name, e := range h.Tensors {
			if e.Offsets[0] < 0 || e.Offsets[0] > e.Offsets[1] || h.Start+e.Offsets[1] > int64(len(file)) {
				t.Errorf("%q lies outside the file, at %v", name, e.Offsets)
			}
		}
	})
}
