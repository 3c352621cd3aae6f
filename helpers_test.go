package ebb_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// closeClean fails the test if the runtime reports a leak, or keeps a byte.
func closeClean(t testing.TB, rt *ebb.Runtime) {
	t.Helper()
	if err := rt.Close(); err != nil {
		t.Errorf("closing the runtime: %v", err)
	}
	checkEmpty(t, rt)
}

func checkEmpty(t testing.TB, rt *ebb.Runtime) {
	t.Helper()
	if s := rt.Stats(); s.Used != 0 || s.Blocks != 0 || s.Mapped != 0 {
		t.Errorf("after Close %d bytes are used, in %d blocks, and %d mapped", s.Used, s.Blocks, s.Mapped)
	}
}

func newRuntime(t testing.TB, budget int64, options ...ebb.Option) *ebb.Runtime {
	t.Helper()
	rt := must(ebb.New(append([]ebb.Option{ebb.WithBudget(budget), ebb.WithThreads(2)}, options...)...))
	t.Cleanup(func() { closeClean(t, rt) })
	return rt
}

func newScope(t testing.TB, rt *ebb.Runtime) *ebb.Scope {
	t.Helper()
	s := rt.Scope(context.Background()) // the test's own ends before its cleanups, while work may be queued
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Errorf("closing the scope: %v", err)
		}
	})
	return s
}

func load(t testing.TB, rt *ebb.Runtime, g *graph.Graph) *ebb.Model {
	t.Helper()
	model, err := rt.LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

// floatInput adds an input of type float32.
func floatInput(g *graph.Graph, name string) *graph.Value { return typedInput(g, name, tensor.Float32) }

func typedInput(g *graph.Graph, name string, t tensor.DType) *graph.Value {
	v := g.Input(name)
	v.Type = t
	return v
}

func planFor(t testing.TB, model *ebb.Model, inputs ...*tensor.Dense) *ebb.Plan {
	t.Helper()
	p, err := model.Plan(ebbtest.Specs(model, inputs...))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func expect[T ebb.Element](t testing.TB, x *ebb.Tensor, shape []int, want ...T) {
	t.Helper()
	got, err := ebb.ToSlice[T](x)
	if err != nil || !slices.Equal(x.Shape(), shape) || fmt.Sprintf("%.5v", got) != fmt.Sprintf("%.5v", want) {
		t.Errorf("got %v %v (error %v), want %v %v", x, got, err, shape, want)
	}
}

func expectError(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got error %v, want one that says %q", err, word)
		}
	}
}

func expectIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}
