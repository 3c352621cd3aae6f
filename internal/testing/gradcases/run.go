package gradcases

import (
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// Case is a graph with one output, and inputs for it.
type Case struct {
	*graphtest.Builder
	Inputs []*tensor.Dense
	// File is the graph as a model.
	File string
}

// Names lists the cases.
func Names() []string { return slices.Sorted(maps.Keys(cases)) }

// Build returns a case, with a file that lasts as long as the test.
func Build(t *testing.T, name string) *Case {
	s := &builder{Builder: graphtest.Builder{Random: rand.New(rand.NewPCG(3, 4))}}
	s.Outputs = []value{cases[name](s)}
	return &Case{&s.Builder, s.data, ebbtest.Write(t, filepath.Join(t.TempDir(), "model.onnx"), graphtest.Encode(&s.Graph))}
}

// Call runs the case in a new runtime, so that dropout draws the same each time. With
// weights, it also returns the gradient of their product with the result.
func (c *Case) Call(t *testing.T, data []*tensor.Dense, weights []float32, options ...ebb.Option) (result []float32, gradients [][]float32) {
	t.Helper()
	rt := ebbtest.Must(ebb.New(append(options, ebb.WithBudget(ebb.GiB), ebb.WithThreads(2))...))
	s := rt.Scope(t.Context())
	model := ebbtest.Must(rt.LoadTrainable(t.Context(), c.File, func(string) bool { return true }))
	var inputs []*ebb.Tensor
	for _, d := range data {
		inputs = append(inputs, ebb.FromSlice(s, tensor.As[float32](d.Data), d.Shape...))
		if weights != nil {
			inputs[len(inputs)-1].RequireGrad()
		}
	}
	y := ebbtest.Must(model.Call(s, inputs...))[0]
	result = ebbtest.Must(ebb.ToSlice[float32](y))
	if weights != nil {
		for _, g := range ebbtest.Must(s.Grad(s.Sum(s.Mul(y, ebb.FromSlice(s, weights, y.Shape()...))), inputs...)) {
			gradients = append(gradients, ebbtest.Must(ebb.ToSlice[float32](g)))
		}
	}
	ebbtest.Check(t, errors.Join(s.Close(), rt.Close()))
	return result, gradients
}
