package npy

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func TestAMatrixWrittenByRowsEqualsOneWrittenWhole(t *testing.T) {
	const width = 7
	for _, rows := range []int{0, 1, 12345} {
		values := make([]float32, rows*width)
		for i := range values {
			values[i] = float32(i) / 3
		}
		var want bytes.Buffer
		if err := Write(&want, tensor.Of(tensor.Shape{rows, width}, values...)); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"", "rows"} {
			got, err := writeByRows(filepath.Join(t.TempDir(), "out"), name, values, width)
			if err != nil || !bytes.Equal(got, want.Bytes()) {
				t.Errorf("%d rows named %q: %d bytes, want %d: %v", rows, name, len(got), want.Len(), err)
			}
		}
	}
}

// writeByRows returns the .npy contents of the file that it writes. Reading an archive verifies its checksum.
func writeByRows(path, name string, values []float32, width int) ([]byte, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	m, err := NewMatrixWriter(file, name, width)
	for ; err == nil && len(values) > 0; values = values[width:] {
		err = m.Add(values[:width])
	}
	if err := errors.Join(err, m.Close(), file.Close()); err != nil {
		return nil, err
	}
	if name == "" {
		return os.ReadFile(path)
	}
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return fs.ReadFile(archive, name+".npy")
}
