package conformance

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/conform"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestClassicalModelsAgreeWithONNXRuntime(t *testing.T) {
	if testing.Short() || checking.On {
		t.Skip("it trains and exports dozens of models")
	}
	root := t.TempDir()
	if out, err := exec.Command(ebbtest.Python(t), "testdata/classic_ml.py", root).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	rt, _ := ebbtest.Open(t, 64*ebb.MiB)
	cases := ebbtest.Must(conform.Find(root))
	if len(cases) < 100 {
		t.Errorf("only %d cases were written", len(cases))
	}
	for _, dir := range cases {
		if err := conform.Run(t.Context(), rt, ebb.FromStrings, dir, conform.Tolerance{Absolute: new(2e-5), Relative: new(1e-4)}); err != nil {
			t.Errorf("%s: %v", filepath.Base(dir), err)
		}
	}
}
