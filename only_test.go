package ebb_test

import (
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestOnlyTheNamedOutputsAreComputed(t *testing.T) {
	g := must(graphtest.Parse(`input x float32[8,128]
		hidden = MatMul(x, weight[128,128])
		logits = MatMul(hidden, weight[128,4096])
		pooled = ReduceMax(hidden, [0])
		return hidden, logits, pooled`))
	x, rt := graphtest.RandomInputs(g), newRuntime(t, 16*ebb.MiB)
	model := load(t, rt, g)
	some := must(model.Only("pooled", "hidden", "pooled"))
	got := must(ebbtest.Run(t, rt, some, x...))
	if p, peak := planFor(t, some, x...), rt.Stats().Peak; len(got) != 2 || p.Peak != peak || p.Weights != 128*128*4 {
		t.Errorf("%d outputs took %d bytes, and the plan says:\n%v", len(got), peak, p)
	}
	specs := ebbtest.Specs(model, x...)
	if part, whole := must(some.MinBudget(specs)), must(model.MinBudget(specs)); part >= whole {
		t.Errorf("the minimum budget is %d for some outputs, and %d for all", part, whole)
	}

	must(0, some.Close()) // which leaves the model open
	all := must(ebbtest.Run(t, rt, model, x...))
	expectDense(t, got, all[2], all[0])
	if used, weights := rt.Stats().Used, planFor(t, model, x...).Weights; used != weights {
		t.Errorf("%d bytes are in use for %d bytes of weights", used, weights)
	}
	expectDense(t, must(ebbtest.Run(t, rt, must(some.Only("hidden")), x...)), all[0])
	misses := rt.Stats().PlanMisses
	must(ebbtest.Run(t, rt, must(model.Only("hidden")), x...))
	if rt.Stats().PlanMisses != misses {
		t.Error("the same outputs were planned again")
	}

	_, err := some.Only("logits")
	expectError(t, err, `no output "logits"`, "pooled")
	_, err = model.Only()
	expectError(t, err, "at least one output")
	must(0, model.Close())
	_, err = ebbtest.Run(t, rt, some, x...)
	expectIs(t, err, ebb.ErrClosed)
	if s := rt.Stats(); s.Used != 0 || s.Plans != 0 {
		t.Errorf("the closed model left %d bytes and %d plans", s.Used, s.Plans)
	}
}

func TestOnlyAllowsFeedingAnInputWithADefault(t *testing.T) {
	rt, s := ebbtest.Open(t, ebb.MiB)
	g := new(graph.Graph)
	g.Input("k") // an initializer of the same name gives its default
	x := g.Input("x")
	g.Outputs = []*graph.Value{g.Add("Neg", nil, x), g.Add("Mul", nil, x, graph.Const("k", tensor.Scalar[float32](2)))}
	model, five := must(load(t, rt, g).Only("y1")), ebbtest.Upload(s, tensor.Scalar[float32](5))
	outputs := must(model.Run(s, ebb.Inputs{"x": five, "k": five}))
	if len(outputs) != 1 {
		t.Fatalf("the outputs are %v", outputs)
	}
	expect[float32](t, outputs["y1"], []int{}, 25)
}
