package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func file(version byte, header string, order binary.ByteOrder, values any) []byte {
	out := binary.LittleEndian.AppendUint16([]byte(magic+string([]byte{version, 0})), uint16(len(header)))
	if version > 1 {
		out = append(out, 0, 0)
	}
	out, _ = binary.Append(append(out, header...), order, values)
	return out
}

func header(descr, fortran, shape string) string {
	return "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n"
}

func read(t testing.TB, contents []byte, to tensor.DType) (*tensor.Dense, error) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "x")
	if err := os.WriteFile(name, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if f.Arrays[0].Shape.Len() > 1<<20 {
		return nil, errors.New("too large for a test")
	}
	d := tensor.NewDense(to, f.Arrays[0].Shape)
	return d, f.Arrays[0].Read(d.Data, to)
}

func archive(t testing.TB, d *tensor.Dense) []byte {
	t.Helper()
	var out bytes.Buffer
	a := NewArchive(&out)
	if err := errors.Join(a.Add("a/b", d), a.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

var (
	little = binary.LittleEndian
	six    = tensor.Of[float32](tensor.Shape{2, 3}, 1, 2, 3, 4, 5, 6)
	plain  = file(1, header("<f4", "False", "(2, 3)"), little, six.Data)
)

func TestEveryWayOfSavingGivesTheSameArray(t *testing.T) {
	for name, contents := range map[string][]byte{
		"plain":      plain,
		"big-endian": file(2, header(">f8", "False", "(2L, 3L)"), binary.BigEndian, []float64{1, 2, 3, 4, 5, 6}),
		"by columns": file(3, header("|u1", "True", "(2,3,)"), little, []byte{1, 4, 2, 5, 3, 6}),
		"reordered":  file(1, `{"shape":(2,3),"fortran_order":False,"descr":"=i2"}`, little, []int16{1, 2, 3, 4, 5, 6}),
		"archive":    archive(t, six.To(tensor.Float16)),
		"bfloat16":   archive(t, six.To(tensor.BFloat16)),
	} {
		if got, err := read(t, contents, tensor.Float32); err != nil || !got.Shape.Equal(six.Shape) || !slices.Equal(got.Data, six.Data) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadFilesNameTheirFault(t *testing.T) {
	flipped := archive(t, six)
	flipped[bytes.Index(flipped, six.Data)+2] ^= 0x80 // the 1 becomes 0.5
	flipped[bytes.Index(flipped, six.Data[4:])-1] ^= 0x7f
	for cause, contents := range map[string][]byte{
		"empty":             nil,
		"not a NumPy file":  []byte("1,2,3\n4,5,6\n"),
		"inside its header": plain[:20],
		"cut short":         plain[:len(plain)-1],
		"after its array":   slices.Concat(plain, plain),
		"Python objects":    file(1, header("|O", "False", "(1,)"), little, []byte{0}),
		`"S3"`:              file(1, header("<S3", "False", "(1,)"), little, []byte{0}),
		"over the limit":    file(1, header("<f4", "False", "(9999999999, 9999999999)"), little, []byte{0}),
		"1.5 cannot become": file(1, header("<f4", "False", "()"), little, float32(1.5)),
		"300 cannot become": file(1, header("<i8", "False", "(1,)"), little, int64(300)),
		"damaged":           archive(t, six)[:100],
		"checksum":          flipped,
	} {
		if _, err := read(t, contents, tensor.Uint8); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plain)
	f.Add(archive(f, six))
	f.Fuzz(func(t *testing.T, contents []byte) {
		d, err := read(t, contents, tensor.Float32)
		if err != nil {
			return
		}
		if again, err := read(t, archive(t, d), tensor.Float32); err != nil || !slices.Equal(again.Data, d.Data) {
			t.Errorf("it does not survive writing and reading: %v", err)
		}
	})
}
