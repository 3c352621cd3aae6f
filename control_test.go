package ebb_test

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func expectDense(t *testing.T, got []*tensor.Dense, want ...*tensor.Dense) {
	t.Helper()
	for i := range want {
		if err := graphtest.Compare(got[i], want[i], 1e-5); err != nil {
			t.Errorf("output %d: %v", i, err)
		}
	}
}

func branch(build func(g *graph.Graph, x *graph.Value) *graph.Value) *graph.Graph {
	g := &graph.Graph{Captures: 1}
	g.Outputs = []*graph.Value{build(g, g.Input(""))}
	return g
}

func TestAnIfOnDataHasAnExactPeak(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	g, weights := &graph.Graph{}, graphtest.Normal(random, 1, 100, 100)
	x := floatInput(g, "x")
	positive := g.Add("Greater", nil, g.Add("ReduceSum", nil, x), graphtest.Scalar(0))
	g.Outputs = []*graph.Value{g.Add("Abs", nil, g.Add("If", graph.Of(
		"then_branch", branch(func(g *graph.Graph, x *graph.Value) *graph.Value {
			return g.Add("Transpose", nil, g.Add("MatMul", nil, x, graph.Const("", weights)))
		}),
		"else_branch", branch(func(g *graph.Graph, x *graph.Value) *graph.Value { return g.Add("Neg", nil, x) }),
	), positive, x))}
	filled := func(x float32) *tensor.Dense {
		return tensor.Of(tensor.Shape{100, 100}, slices.Repeat([]float32{x}, 1e4)...)
	}
	expectDense(t, checkMinimum(t, g, filled(-2)), filled(2))
	if got := checkMinimum(t, g, filled(2)); reflect.DeepEqual(got[0], filled(2)) {
		t.Error("the other branch did not run")
	}
}

// counting adds a captured step to x on each trip, and stacks the sums so far.
func counting(trips *graph.Value, stacks bool, stopAt float64) *graph.Graph {
	body := &graph.Graph{Captures: 1}
	body.Input("")
	going, carried, step := body.Input(""), body.Input(""), body.Input("")
	next := body.Add("Add", nil, carried, step)
	top := body.Add("ReduceMax", graph.Of("keepdims", 0), next)
	if stopAt > 0 {
		going = body.Add("Less", nil, top, graphtest.Scalar(stopAt))
	}
	body.Outputs = []*graph.Value{going, next, top}

	g, outputs := &graph.Graph{}, 1
	if stacks {
		outputs++
	}
	x := floatInput(g, "x")
	g.Outputs = graphtest.AddNode(g, "Loop", graph.Of("body", body), outputs, trips, nil, x, g.Add("Abs", nil, x))
	return g
}

func count(n int64) *graph.Value { return graph.Const("", tensor.Scalar(n)) }

func TestLoops(t *testing.T) {
	x, rt := tensor.Vector[float32](1, -2), newRuntime(t, ebb.MiB)
	expectDense(t, checkMinimum(t, counting(count(3), true, 0), x), tensor.Vector[float32](4, 4), tensor.Vector[float32](2, 3, 4))
	expectDense(t, checkMinimum(t, counting(count(0), true, 0), x), x, tensor.Vector[float32]())
	expectDense(t, must(ebbtest.Run(t, rt, load(t, rt, counting(nil, true, 8)), x)), tensor.Vector[float32](6, 8), tensor.Vector[float32](2, 3, 4, 6, 8))
}

func TestALoopsMemoryDoesNotGrowWithItsTrips(t *testing.T) {
	x := tensor.Vector(slices.Repeat([]float32{1}, 1<<14)...)
	rt := newRuntime(t, ebb.GiB)
	few, many := planFor(t, load(t, rt, counting(count(2), false, 0)), x), counting(count(300), false, 0)
	if got := checkMinimum(t, many, x); tensor.As[float32](got[0].Data)[0] != 301 || planFor(t, load(t, rt, many), x).Peak != few.Peak {
		t.Error("the result is wrong, or the peak grew")
	}
}

func TestAnEndlessLoopCanBeCancelled(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	ctx, cancel := context.WithCancel(t.Context())
	model, s := load(t, rt, counting(nil, false, 0)), rt.Scope(ctx)
	go func() {
		defer cancel()
		ebbtest.Eventually(t, "the loop runs", func() bool { return rt.Stats().PlanHits > 100 })
	}()
	_, err := model.Run(s, ebb.Inputs{"x": ebb.Full[float32](newScope(t, rt), 1, 4)})
	expectIs(t, err, context.Canceled)
	must(0, s.Close())
}

func TestShapesThatDependOnData(t *testing.T) {
	g := &graph.Graph{}
	x := floatInput(g, "x")
	where := g.Add("Reshape", nil, g.Add("NonZero", nil, x), op.Ints(-1))
	kept := g.Add("Gather", nil, x, where)
	g.Outputs = []*graph.Value{g.Add("Mul", nil, kept, kept), kept, kept, g.Add("Shape", nil, kept)}
	rt := newRuntime(t, ebb.MiB, ebb.WithWait(time.Hour))
	model := load(t, rt, g)
	for _, c := range [][2][]float32{{{0, 3, 0, -1}, {3, -1}}, {{0, 0, 0, 0}, {}}, {{0, 2, 0, 0}, {2}}} {
		got := must(ebbtest.Run(t, rt, model, tensor.Vector(c[0]...)))
		expectDense(t, got[1:], tensor.Vector(c[1]...), tensor.Vector(c[1]...), tensor.Ints(len(c[1])))
	}
	sparse := make([]float32, 100_000)
	sparse[5] = 3
	if planFor(t, model, tensor.Vector(sparse...)).Exact {
		t.Error("the plan claims to be exact")
	}
	expectDense(t, must(ebbtest.Run(t, rt, model, tensor.Vector(sparse...))), tensor.Vector[float32](9))
	_, err := ebbtest.Run(t, rt, model, tensor.Vector(slices.Repeat([]float32{1}, len(sparse))...))
	expectIs(t, err, ebb.ErrTooLarge)
	expectError(t, err, "NonZero", "lower bound")
	if rt.Stats().Used != 0 {
		t.Errorf("the failed run left %d bytes", rt.Stats().Used)
	}
}
