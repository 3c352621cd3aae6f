package ebb_test

import (
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestAnInputWithADefaultValueMayBeFed(t *testing.T) {
	rt, s := ebbtest.Open(t, 4*ebb.MiB)
	g := new(graph.Graph)
	g.Input("k") // an initializer of the same name gives its default
	g.Outputs = []*graph.Value{g.Add("Mul", nil, g.Input("x"), g.Add("Neg", nil, graph.Const("k", tensor.Scalar[float32](2))))}
	model := ebbtest.Load(t, rt, graphtest.Encode(g))
	if len(model.Inputs()) != 1 || len(model.Defaults()) != 1 {
		t.Fatalf("the inputs are %v, and the defaults %v", model.Inputs(), model.Defaults())
	}
	x := ebbtest.Upload(s, tensor.Scalar[float32](5))
	for want, inputs := range map[float32]ebb.Inputs{-10: {"x": x}, -25: {"x": x, "k": x}} {
		y := ebbtest.Must(ebbtest.Download(ebbtest.Must(model.Run(s, inputs))["y0"]))
		ebbtest.Near(t, "-k*x", tensor.Values[float32](y), []float32{want}, 0)
	}
}
