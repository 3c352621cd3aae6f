package natstest

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// WriteJob writes the inputs of the counting model to dir/n.npz: a vector whose elements all equal n,
// and the number of iterations of the model's loop. It returns the file's path.
func WriteJob(t *testing.T, dir string, n, elements, iterations int) string {
	var file bytes.Buffer
	archive := npy.NewArchive(&file)
	ebbtest.Check(t, errors.Join(archive.Add("x0", tensor.Vector(slices.Repeat([]float64{float64(n)}, elements)...)), archive.Add("x1", tensor.Scalar(int32(iterations))), archive.Close()))
	return ebbtest.Write(t, filepath.Join(dir, fmt.Sprint(n, ".npz")), file.Bytes())
}

// CheckResult fails the test unless file holds the result of the job that [WriteJob] wrote for the same arguments.
func CheckResult(t *testing.T, file string, n, elements, iterations int) {
	t.Helper()
	f, err := npy.Open(file)
	ebbtest.Check(t, err)
	defer f.Close()
	got := make([]float32, f.Arrays[0].Shape.Len())
	if err := f.Arrays[0].Read(tensor.Raw(got), tensor.Float32); err != nil || !slices.Equal(got, slices.Repeat([]float32{float32(n + iterations)}, elements)) {
		t.Errorf("%s is wrong, with error %v", file, err)
	}
}
