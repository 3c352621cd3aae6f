package ebb_test

import (
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/nn"
)

// onTwoSequences returns a model whose two inputs both call their axis "sequence".
func onTwoSequences(operator string, attrs graph.Attrs) []byte {
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add(operator, attrs, g.Input("ids"), g.Input("mask"))}
	g.Outputs[0].Name = "scores"
	port := graph.Port{Type: ebb.Float32, Shape: []int{-1}, Axes: []string{"sequence"}}
	return must(onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{port, port}}, 21))
}

func TestFailureIsExplainedByANamedDimension(t *testing.T) {
	const want = `disagree on the dimension "sequence", which is 3 in "ids" (axis 0) but 2 in "mask" (axis 0)`
	rt := newRuntime(t, ebb.MiB)
	s := newScope(t, rt)
	model, ids, mask := ebbtest.Load(t, rt, onTwoSequences("Add", nil)), ebb.Full[float32](s, 1, 3), ebb.Full[float32](s, 2, 2)
	_, err := model.Call(s, ids, mask)
	expectError(t, err, want, "do not broadcast")
	_, err = model.Plan(map[string]ebb.Spec{"ids": {Shape: []int{3}}, "mask": {Shape: []int{2}}})
	expectError(t, err, want)
	if names := model.AxisNames("mask"); !slices.Equal(names, []string{"sequence"}) || model.AxisNames("other") != nil {
		t.Errorf("the axes are %q", names)
	}
	unrelated := ebbtest.Load(t, rt, onTwoSequences("Concat", graph.Of("axis", 0)))
	expect[float32](t, must(unrelated.Call(s, ids, mask))[0], []int{5}, 1, 1, 1, 2, 2)
}

func TestMetadata(t *testing.T) {
	field := func(message []byte, number protowire.Number, text string) []byte {
		return protowire.AppendString(protowire.AppendTag(message, number, protowire.BytesType), text)
	}
	file := field(field(graphtest.Encode(oneNode("Relu", nil)), 2, "exporter"), 6, "a detector")
	file = field(file, 14, string(field(field(nil, 1, "labels"), 2, "cat,dog")))
	model := ebbtest.Load(t, newRuntime(t, ebb.MiB), file)
	if m := must(model.Metadata()); m.Producer != "exporter" || m.Description != "a detector" || !maps.Equal(m.Properties, map[string]string{"labels": "cat,dog"}) {
		t.Errorf("got %+v", m)
	}
	ebbtest.Check(t, model.Close())
	_, err := model.Metadata()
	expectIs(t, err, ebb.ErrClosed)
}

func TestMistypedOutputIsExplained(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s := newScope(t, rt)
	model, x := ebbtest.Load(t, rt, onTwoSequences("Add", nil)), ebb.Full[float32](s, 1, 1)
	out := must(model.Run(s, ebb.Inputs{"ids": x, "mask": x}))
	expect[float32](t, must(out.Get("scores")), []int{1}, 2)
	_, err := out.Get("score")
	expectError(t, err, `no output "score"`, `["scores"]`)
	expectError(t, s.Relu(out["score"]).Err(), "mistyped name", `["scores"]`)
	_, err = model.Run(s, ebb.Inputs{"ids": x, "mask": out["score"]})
	expectError(t, err, `input "mask"`, "mistyped name", `["scores"]`)
	_, err = ebb.ToSlice[float32](out["score"])
	expectError(t, err, "mistyped name")
}

func TestUseAfterMoveNamesTheConsumer(t *testing.T) {
	rt := newRuntime(t, ebb.MiB, ebb.WithTracking())
	s := newScope(t, rt)
	model := load(t, rt, oneNode("Relu", nil))
	for consumer, use := range map[string]func(*ebb.Tensor){
		"Tanh":              func(x *ebb.Tensor) { s.Tanh(x) },
		"Erf":               func(x *ebb.Tensor) { s.Apply("Erf", nil, x) },
		"ToSlice":           func(x *ebb.Tensor) { must(ebb.ToSlice[float32](x)) },
		graphtest.ModelFile: func(x *ebb.Tensor) { must(model.Call(s, x)) },
	} {
		x := ebb.Full[float32](s, 1, 2)
		use(x.Move())
		err := s.Neg(x).Err()
		expectIs(t, err, ebb.ErrReleased)
		expectError(t, err, "float32[2] was moved into "+consumer+" at messages_test.go")
	}
	// A call that is refused consumes nothing.
	x := ebb.Full[float32](s, 1, 2)
	expectError(t, s.Reshape(x.Move(), 3).Err(), "Reshape at messages_test.go")
	x.Release()
	if err := x.Err(); err == nil || err.Error() != ebb.ErrReleased.Error() {
		t.Errorf("got %v", err)
	}
}

func TestShapeErrorInALayerNamesTheUsersLine(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s, net := newScope(t, rt), nn.New(rt, 1)
	defer net.Close()
	model, x := nn.Sequential(net.Linear(2, 4), nn.Tanh, net.Linear(5, 1)), ebb.Full[float32](s, 1, 3, 2)
	expectError(t, model(nn.Pass{Scope: s}, x).Err(), "MatMul at messages_test.go")
	_, err := net.Predictor(model).Call(s, x)
	expectError(t, err, "MatMul", "at messages_test.go")
}
