package cpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// tiedModel looks tokens up in a matrix, multiplies by it, and takes the gradient back through it.
func tiedModel(m *quant.Matrix) *graph.Model {
	g := new(graph.Graph)
	x := op.Embedding(g, g.Input("tokens"), m)
	g.Outputs = []*graph.Value{op.LinearGrad(g, g.Add("Softmax", nil, op.Linear(g, x, m)), m, x)}
	g.Sweep()
	return &graph.Model{
		Graph:   g,
		Inputs:  []graph.Port{{Name: "tokens", Type: tensor.Int32, Shape: []int{-1}, Axes: []string{""}}},
		Outputs: []graph.Port{{Name: "y", Type: tensor.Float32}},
	}
}

// runTied returns the model's result, the least budget for it, and the bytes of weights that stay in memory.
func runTied(t *testing.T, m *quant.Matrix, budget int64, tokens []int32, options ...ebb.Option) (y []float32, least, resident int64, err error) {
	_, s := ebbtest.Open(t, budget, append(options, ebb.WithThreads(2))...)
	scope := (*run.Scope)(s)
	model := ebbtest.Must(program.Load(t.Context(), scope.Runtime(), "tied", func(string) (*graph.Model, error) { return tiedModel(m), nil }))
	defer func() { ebbtest.Check(t, model.Close()) }()
	least = ebbtest.Must(model.Plan(t.Context(), map[string]*program.Spec{"tokens": {Shape: []int{len(tokens)}}}, 1)).Peak()
	out, err := model.Run(scope, map[string]*run.Tensor{"tokens": (*run.Tensor)(ebb.FromSlice(s, tokens, len(tokens)))})
	if err == nil {
		y, err = run.ToSlice[float32](out[0])
	}
	return y, least, model.WeightBytes(), err
}

func TestAStoredMatrixIsHeldOnceOrStreamedInParts(t *testing.T) {
	const rows, cols = 2048, 1024
	for _, stored := range []quant.Type{quant.BF16, quant.Q8_0} {
		data, _ := randomMatrix(rand.New(rand.NewPCG(1, 2)), stored, rows, cols)
		m := &quant.Matrix{Type: stored, Rows: rows, Cols: cols, Data: weight.FromDense("table", data)}
		want, least, resident, err := runTied(t, m, ebb.GiB, []int32{5, 0, rows - 1})
		ebbtest.Check(t, err)
		if size := int64(len(data.Data)); resident != size || least > size/3 {
			t.Errorf("%v of %d bytes: %d are resident, and the least budget is %d", stored, size, resident, least)
		}
		got, _, _, err := runTied(t, m, least, []int32{5, 0, rows - 1})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%v in %d bytes: error %v, or other bits", stored, least, err)
		}
		_, _, _, err = runTied(t, m, ebb.GiB, []int32{-1})
		ebbtest.Says(t, err, "index -1 is out of range")
	}
}
