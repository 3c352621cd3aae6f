// Package ebbtest has what the tests of the packages above ebb share.
package ebbtest

import (
	"context"
	"math"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ebb/ebb"
)

// Must returns a value, and panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Open returns a runtime and a scope. The test fails if they end with an error or a leak.
func Open(t testing.TB, budget int64, options ...ebb.Option) (*ebb.Runtime, *ebb.Scope) {
	rt := Must(ebb.New(append([]ebb.Option{ebb.WithBudget(budget), ebb.WithThreads(2)}, options...)...))
	s := rt.Scope(context.Background())
	t.Cleanup(func() {
		Check(t, s.Close())
		Check(t, rt.Close())
		if rt.Stats().Used != 0 {
			t.Errorf("%d bytes are left", rt.Stats().Used)
		}
	})
	return rt, s
}

// Write writes a file, and returns its name.
func Write[T string | []byte](t testing.TB, file string, content T) string {
	t.Helper()
	Check(t, os.WriteFile(file, []byte(content), 0o666))
	return file
}

// Says fails the test unless an error has some words.
func Says(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one that says %q", err, words)
	}
}

// Near fails the test unless two lists agree to within a tolerance, both relative and absolute.
func Near(t testing.TB, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d elements, want %d", what, len(got), len(want))
	}
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance*(1+math.Abs(float64(want[i])))) {
			t.Fatalf("%s: element %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

// Eventually ends the test unless a condition comes to hold.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// Python returns a Python with the packages of .ci/python-packages.txt, or skips the test.
func Python(t testing.TB) string {
	python := os.Getenv("EBB_PYTHON")
	if python == "" {
		t.Skip("EBB_PYTHON does not name a Python with the peers and clients that .ci/run installs")
	}
	return python
}

// Load loads a model from its bytes.
func Load(t testing.TB, rt *ebb.Runtime, file []byte) *ebb.Model {
	return Must(rt.LoadFS(t.Context(), fstest.MapFS{"model.onnx": {Data: file}}, "model.onnx"))
}

// Models returns the folder into which the examples' npm packages are unpacked, or skips the test.
func Models(t testing.TB) string {
	dir := os.Getenv("EBB_MODELS")
	if dir == "" || testing.Short() {
		t.Skip("needs the pretrained models that .ci/run unpacks in EBB_MODELS, and no -short")
	}
	return dir
}
