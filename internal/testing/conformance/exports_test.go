package conformance

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/conform"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// TestExportsAgreeWithONNXRuntime runs the files that people really have. The scripts in testdata make them, and
// record what ONNX Runtime computes from them.
func TestExportsAgreeWithONNXRuntime(t *testing.T) {
	if os.Getenv("EBB_EXPORTS") == "" {
		t.Skip("set EBB_EXPORTS=1 to download and export pretrained models, which take 2 GB of the user's cache folder")
	}
	for _, script := range []string{"tools", "pretrained"} {
		t.Run(script, func(t *testing.T) {
			cases, err := conform.Find(cachedCases(t, script))
			ebbtest.Check(t, err)
			for _, dir := range cases {
				t.Run(filepath.Base(dir), func(t *testing.T) {
					rt, _ := ebbtest.Open(t, ebb.GiB)
					ebbtest.Check(t, conform.Run(t.Context(), rt, ebb.FromStrings, dir, conform.Tolerance{}))
				})
			}
		})
	}
}

// cachedCases returns the folder of the cases that a script writes. The script runs again only if one of the
// scripts or the list of Python's packages has changed.
func cachedCases(t *testing.T, name string) string {
	python, script, hash := ebbtest.Python(t), filepath.Join("testdata", name+".py"), sha256.New()
	for _, file := range append(ebbtest.Must(filepath.Glob("testdata/*.py")), "../../../.ci/python-packages.txt") {
		hash.Write(ebbtest.Must(os.ReadFile(file)))
	}
	versions := filepath.Join(ebbtest.Must(os.UserCacheDir()), "ebb-ci", "exports", name)
	dir := filepath.Join(versions, fmt.Sprintf("%.8x", hash.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	ebbtest.Check(t, os.RemoveAll(versions))
	unfinished := dir + ".new"
	if out, err := exec.CommandContext(t.Context(), python, "-B", script, unfinished).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	ebbtest.Check(t, os.Rename(unfinished, dir))
	return dir
}
