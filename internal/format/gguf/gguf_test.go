package gguf_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/testing/gguftest"
)

var (
	metadata = map[string]any{
		"name": "tiny", "layers": uint32(2), "offset": int8(-3), "wide": int64(-1 << 40), "epsilon": float32(0.25), "tied": true,
		"tokens": []string{"a", "", "é"}, "heads": []uint16{4, 8}, "local": []bool{true, false},
	}
	tensors = []gguftest.Tensor{
		{Name: "norm", Shape: []int{3}, Type: gguf.F16, Data: []byte("abcdef")},
		{Name: "matrix", Shape: []int{3, 64}, Type: gguf.Q4_0, Data: bytes.Repeat([]byte("xyz"), 36)},
	}
)

func write(t *testing.T, folder, name string, content []byte) string {
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, path string) *gguf.File {
	f, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func says(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

func checkTensors(t *testing.T, f *gguf.File) {
	for _, want := range tensors {
		got := f.Tensors[want.Name]
		data := make([]byte, got.Size)
		if err := got.Source().Read(data, 0); err != nil || !got.Shape.Equal(want.Shape) || got.Type != want.Type || !bytes.Equal(data, want.Data) {
			t.Errorf("%s: got %+v with %q, %v", want.Name, got, data, err)
		}
	}
}

func TestValuesAndTensorsComeBack(t *testing.T) {
	path := write(t, t.TempDir(), "unnamed", gguftest.Encode(metadata, tensors))
	if !gguf.Is(path) || gguf.Is(filepath.Dir(path)) || gguf.Is(write(t, t.TempDir(), "text", []byte("words"))) {
		t.Error("Is goes wrong")
	}
	f := open(t, path)
	checkTensors(t, f)
	var tokens []string
	err := f.EachString("tokens", func(_ int, text []byte) error {
		tokens = append(tokens, string(text))
		return nil
	})
	if err != nil || !slices.Equal(tokens, metadata["tokens"].([]string)) || f.Len("tokens") != 3 {
		t.Errorf("got %q, %v", tokens, err)
	}
	got := []any{must(f.String("name")), must(f.Int("layers")), must(f.Int("offset")), must(f.Float("wide")), must(f.Float("epsilon")), must(f.Bool("tied"))}
	if want := []any{"tiny", 2, -3, float64(-1 << 40), 0.25, true}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := slices.Concat(must(f.Ints("heads")), must(f.Ints("local")), must(f.Ints("layers"))); !slices.Equal(got, []int{4, 8, 1, 0, 2}) {
		t.Errorf("got %v", got)
	}
	if _, err := f.Int("absent"); !errors.Is(err, gguf.ErrMissing) {
		t.Errorf("got %v", err)
	}
	for key, words := range map[string]string{"name": "must be numeric", "epsilon": "whole number", "heads": "one number"} {
		_, err := f.Int(key)
		says(t, err, words)
	}
	_, err = f.String("layers")
	says(t, err, "must be text")
}

func TestEveryTruncationIsRefused(t *testing.T) {
	file := gguftest.Encode(metadata, tensors)
	for size := len(gguf.Magic); size < len(file); size++ {
		_, _, err := gguf.ReadHeader(bytes.NewReader(file), int64(size))
		says(t, err, "cut short")
	}
}

func TestBrokenFilesSayWhatIsWrong(t *testing.T) {
	good := gguftest.Encode(metadata, tensors)
	patched := func(offset int, with string) []byte {
		return slices.Concat(good[:offset], []byte(with), good[offset+len(with):])
	}
	one := func(shape []int, kind gguf.Type) []byte {
		return gguftest.Encode(nil, []gguftest.Tensor{{Name: "w", Shape: shape, Type: kind, Data: make([]byte, 256)}})
	}
	for words, file := range map[string][]byte{
		"not a GGUF file":        []byte("version https://git-lfs"),
		"version 1 of GGUF":      patched(4, "\x01"),
		"big-endian":             patched(4, "\x00\x00\x00\x03"),
		"tensors, and the limit": patched(12, "\xff"),
		"keys, and the limit":    patched(20, "\xff"),
		"a string claims":        patched(28, "\xff"),
		"number 99, is unknown":  one([]int{4}, 99),
		"not whole Q8_0 blocks":  one([]int{2, 20}, gguf.Q8_0),
		"5 axes":                 one([]int{1, 1, 1, 1, 1}, gguf.F32),
		"negative size":          one([]int{-1}, gguf.F32),
		"two tensors are called": gguftest.Encode(nil, slices.Concat(tensors, tensors)),
		"not a power of two":     gguftest.Encode(map[string]any{"general.alignment": 0}, nil),
	} {
		_, err := gguf.Open(write(t, t.TempDir(), "m.gguf", file))
		says(t, err, words)
	}
}

func TestASplitModelOpensByItsFirstPart(t *testing.T) {
	folder := t.TempDir()
	part := func(i int) []byte {
		return gguftest.Encode(map[string]any{"split.no": uint16(i), "split.count": uint16(2)}, tensors[i:i+1])
	}
	first := write(t, folder, "m-00001-of-00002.gguf", part(0))
	_, err := gguf.Open(first)
	says(t, err, "part 2 of 2")
	_, err = gguf.Open(write(t, folder, "m-00002-of-00002.gguf", part(1)))
	says(t, err, "name the first part")
	_, err = gguf.Open(write(t, folder, "renamed.gguf", part(0)))
	says(t, err, "must end with -00001-of-00002.gguf")
	checkTensors(t, open(t, first))
}

func FuzzHeader(f *testing.F) {
	f.Add(gguftest.Encode(metadata, tensors))
	f.Add(gguftest.Encode(map[string]any{"general.alignment": 64}, nil))
	f.Fuzz(func(t *testing.T, file []byte) {
		m, table, err := gguf.ReadHeader(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		for _, key := range m.Keys() {
			asNumbers := m.EachNumber(key, func(int, float64) error { return nil })
			asText := m.EachString(key, func(int, []byte) error { return nil })
			if asNumbers != nil && asText != nil {
				t.Errorf("%q cannot be read: %v; %v", key, asNumbers, asText)
			}
		}
		for _, entry := range table {
			if entry.Offset < 0 || entry.Size < 0 || entry.Offset+entry.Size > int64(len(file)) {
				t.Errorf("%+v is outside the %d bytes", entry, len(file))
			}
		}
	})
}
