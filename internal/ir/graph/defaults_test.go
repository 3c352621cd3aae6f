package graph_test

import (
	"testing"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestOverridingReachesSubgraphsAndLeavesTheModelAlone(t *testing.T) {
	k, g, then := graphtest.Scalar(2), new(graph.Graph), new(graph.Graph)
	then.Outputs = []*graph.Value{then.Add("Neg", nil, k)}
	branches := graph.Of("then_branch", then, "else_branch", &graph.Graph{Outputs: []*graph.Value{graphtest.Scalar(0)}})
	g.Outputs = []*graph.Value{g.Add("Mul", nil, g.Add("If", branches, g.Input("condition")), k)}
	m := &graph.Model{Graph: g, Defaults: []graph.Default{{Port: graph.Port{Name: "k"}, Value: k}}}
	fed := ebbtest.Must(m.Overriding([]string{"k"}))
	for want, run := range map[float32]struct {
		g      *graph.Graph
		inputs []*tensor.Dense
	}{-9: {fed.Graph, []*tensor.Dense{tensor.Scalar(true), tensor.Scalar[float32](3)}}, -4: {g, []*tensor.Dense{tensor.Scalar(true)}}} {
		_ = run.g.Walk(func(sub *graph.Graph) error {
			sub.Sweep()
			return nil
		})
		ebbtest.Near(t, "-k*k", tensor.Values[float32](ebbtest.Must(graphtest.Reference(run.g, run.inputs))[0]), []float32{want}, 0)
	}
	_, err := m.Overriding([]string{"condition"})
	ebbtest.Says(t, err, `no input "condition" with a default`)
}
