package ebb_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func expectStrings(t *testing.T, x *ebb.Tensor, want string) {
	t.Helper()
	if got, err := ebb.ToStrings(x); fmt.Sprintf("%v%q", x, got) != want {
		t.Errorf("got %v%q (error %v), want %s", x, got, err, want)
	}
}

func TestStringsAreMovedConvertedAndCharged(t *testing.T) {
	rt, g := newRuntime(t, ebb.MiB), new(graph.Graph)
	x := typedInput(g, "x", tensor.String)
	numbers := g.Add("Cast", graph.Of("to", int(tensor.Float32)), g.Add("Gather", graph.Of("axis", 1), x, op.Ints(1)))
	g.Outputs = []*graph.Value{
		g.Add("Transpose", nil, g.Add("Pad", nil, g.Add("StringConcat", nil, x, x), op.Ints(0, 0, 0, 1))),
		g.Add("Cast", graph.Of("to", int(tensor.String)), g.Add("Neg", nil, numbers)),
	}
	model, s := load(t, rt, g), newScope(t, rt)
	out := must(model.Run(s, ebb.Inputs{"x": ebb.FromStrings(s, []string{"é", "1.5", "", "-INF"}, 2, 2)}))
	expectStrings(t, out["y0"], `string[3,2]["éé" "" "1.51.5" "-INF-INF" "" ""]`)
	expectStrings(t, out["y1"], `string[2,1]["-1.5" "INF"]`)
	_, err := model.Run(s, ebb.Inputs{"x": ebb.FromStrings(s, []string{"", "one"}, 1, 2)})
	expectError(t, err, "Cast", `"one" is not a number`)
	_, err = model.Run(s, ebb.Inputs{"x": ebb.FromStrings(s, []string{strings.Repeat("x", 400<<10), "1"}, 1, 2).Move()})
	expectIs(t, err, ebb.ErrTooLarge)
	expectError(t, s.Reshape(out["y0"], -1).Err(), "only models")
}

func TestSequences(t *testing.T) {
	rt, g, body := newRuntime(t, ebb.MiB), new(graph.Graph), new(graph.Graph)
	body.Outputs = []*graph.Value{body.Add("Add", nil, body.Input(""), body.Input(""))}
	x := typedInput(g, "x", tensor.Invalid)
	g.Outputs = []*graph.Value{g.Add("SequenceMap", graph.Of("body", body), g.Add("SequenceInsert", nil, x, op.Ints(7), op.Ints(0)), op.Ints(10))}
	model, s := load(t, rt, g), newScope(t, rt)
	turned := s.Transpose(ebb.FromSlice(s, []int64{1, 2, 3, 4}, 2, 2))
	out := must(model.Run(s, ebb.Inputs{"x": s.Sequence(turned.Move(), ebb.Full[int64](s, 0, 0))}))["y0"]
	items := must(s.Items(out))
	if len(items) != 3 || !slices.Equal(out.Shape(), []int{3}) {
		t.Fatalf("got %v: %v", out, items)
	}
	expect[int64](t, items[0], []int{1}, 17)
	expect[int64](t, items[1], []int{2, 2}, 11, 13, 12, 14)
	expect[int64](t, items[2], []int{0})
}

// runningSums scans x backwards along its second axis.
func runningSums() *graph.Graph {
	g, body := new(graph.Graph), new(graph.Graph)
	sum := body.Add("Add", nil, body.Input(""), body.Input(""))
	body.Outputs = []*graph.Value{sum, body.Add("ReduceMax", nil, sum)}
	attrs := graph.Of("body", body, "num_scan_inputs", 1, "scan_input_axes", []int{-1}, "scan_input_directions", []int{1}, "scan_output_axes", []int{1})
	g.Outputs = graphtest.AddNode(g, "Scan", attrs, 2, floatInput(g, "start"), floatInput(g, "x"))
	return g
}

func TestAScanHasAnExactPeak(t *testing.T) {
	got := checkMinimum(t, runningSums(), tensor.Vector[float32](0, 10), tensor.Of[float32](tensor.Shape{2, 3}, 1, 2, 3, 4, 5, 6))
	expectDense(t, got, tensor.Vector[float32](6, 25), tensor.Of[float32](tensor.Shape{1, 3}, 16, 21, 25))
}

func TestRandomNumbersAreFreshUnlessSeeded(t *testing.T) {
	rt, g, shape := newRuntime(t, ebb.MiB), new(graph.Graph), graph.Of("shape", []int{8})
	g.Outputs = []*graph.Value{g.Add("RandomUniform", shape), g.Add("RandomNormal", shape.With("seed", float32(1)))}
	model := load(t, rt, g)
	first, second := must(ebbtest.Run(t, rt, model)), must(ebbtest.Run(t, rt, model))
	if slices.Equal(first[0].Data, second[0].Data) || !slices.Equal(first[1].Data, second[1].Data) {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestNarrowWeightsStayNarrow(t *testing.T) {
	for kind, want := range map[tensor.DType]int64{tensor.Float16: 512, tensor.BFloat16: 512, tensor.Int8: 256, tensor.Int4: 128} {
		g, w := new(graphtest.Builder), tensor.NewDense(kind, tensor.Shape{512, 512})
		x := floatInput(&g.Graph, "x")
		g.Outputs = []*graph.Value{g.Do("MatMul", x, g.Do("Cast", graph.Of("to", 1), w))}
		if !tensor.IsHalf(kind) {
			g.Outputs[0] = g.Do("MatMul", x, g.Do("DequantizeLinear", w, 0.5))
		}
		p := planFor(t, load(t, newRuntime(t, 8*ebb.MiB), &g.Graph), tensor.NewDense(tensor.Float32, tensor.Shape{1, 512}))
		if p.Weights != want*ebb.KiB || p.Peak > p.Weights+128*ebb.KiB {
			t.Errorf("%v: the weights take %d, and the peak is %d", kind, p.Weights, p.Peak)
		}
	}
}

// growingLoop has a Loop of n iterations whose body makes the next sequence from s and its iteration's number i.
func growingLoop(next string) string {
	return `input n int64
s = Loop(n, _, SequenceConstruct([0]), body={
  input i
  input going
  input s
  return going, ` + next + `
})
return ConcatFromSequence(SequenceMap(s, body={
  input item
  return Neg(item)
}), axis=0)`
}

func TestALoopAddsToALongSequence(t *testing.T) {
	const n = 3000
	for next, at := range map[string]func(i int) int{
		"SequenceInsert(s, Add(SequenceAt(s, -1), 1))":      func(i int) int { return -i },
		"SequenceInsert(s, Add(SequenceLength(s), [0]), 0)": func(i int) int { return i - n },
		"SequenceInsert(s, Add(i, [1]), SequenceLength(s))": func(i int) int { return -i },
	} {
		rt, want := newRuntime(t, 4*ebb.MiB), make([]int64, n+1)
		for i := range want {
			want[i] = int64(at(i))
		}
		s := newScope(t, rt)
		out := must(loadText(t, rt, growingLoop(next)).Run(s, ebb.Inputs{"n": ebb.Full[int64](s, n)}))
		expect(t, out["y0"], []int{n + 1}, want...)
	}
}

func TestALoopRefusesWhatASequenceCannotTake(t *testing.T) {
	for next, message := range map[string]string{
		"SequenceInsert(s, Cast(i, to=1))":      "cannot mix int64 and float32",
		"SequenceInsert(s, [1], Mul(i, 2))":     "position 4 is out of range for a sequence of 3",
		"SequenceInsert(s, Expand(i, [50000]))": "budget",
	} {
		rt := newRuntime(t, 4*ebb.MiB)
		s := newScope(t, rt)
		out, err := loadText(t, rt, growingLoop(next)).Run(s, ebb.Inputs{"n": ebb.Full[int64](s, 100)})
		if err == nil {
			_, err = ebb.ToSlice[int64](out["y0"])
		}
		expectError(t, err, message)
	}
}
