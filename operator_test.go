package ebb_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func oneNode(operator string, attrs graph.Attrs) *graph.Graph {
	g := &graph.Graph{}
	y := g.Add(operator, attrs, floatInput(g, "x"))
	y.Name, g.Outputs = "y", []*graph.Value{y}
	return g
}

func loadError(t *testing.T, rt *ebb.Runtime, g *graph.Graph) error {
	_, err := rt.LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
	return err
}

func TestCustomOperatorIsPlannedExactly(t *testing.T) {
	const columns = 100_000
	g, specs := oneNode("com.example.Quantile", graph.Of("q", float32(1))), map[string]ebb.Spec{"x": {Shape: []int{2, columns}}}
	model := load(t, newRuntime(t, 16*ebb.MiB, ebb.WithOperator(quantile)), g)
	if p := must(model.Plan(specs)); !p.Exact || p.Scratch < 4*columns {
		t.Errorf("the plan has %d bytes of scratch, and exact is %v", p.Scratch, p.Exact)
	}
	minimum := must(model.MinBudget(specs))
	run := func(rt *ebb.Runtime) (ebb.Outputs, error) {
		s := newScope(t, rt)
		return load(t, rt, g).Run(s, ebb.Inputs{"x": ebb.Full[float32](s, 3, 2, columns)})
	}
	rt := newRuntime(t, minimum, ebb.WithOperator(quantile))
	expect[float32](t, must(run(rt))["y"], []int{2}, 3, 3)
	if peak := rt.Stats().Peak; peak != minimum {
		t.Errorf("the peak is %d, and the minimum budget %d", peak, minimum)
	}
	_, err := run(newRuntime(t, minimum-1, ebb.WithOperator(quantile)))
	expectIs(t, err, ebb.ErrTooLarge)
}

func TestCustomOperatorIsCheckedAndBelongsToOneRuntime(t *testing.T) {
	rt := newRuntime(t, ebb.MiB, ebb.WithOperator(quantile))
	expectError(t, loadError(t, rt, oneNode("com.example.Quantile", graph.Of("p", 1))), "com.example.Quantile", `"p" is not supported`)
	expectError(t, loadError(t, rt, oneNode("com.example.Quantile", graph.Of("q", "half"))), `"q" has the wrong type`)
	expectError(t, loadError(t, rt, oneNode("Custom", graph.Of("custom", 1))), "does not have")
	expectError(t, loadError(t, newRuntime(t, ebb.MiB), oneNode("com.example.Quantile", nil)), "com.example.Quantile", "WithOperator")

	for want, change := range map[string]func(*ebb.Operator){
		"built in":      func(o *ebb.Operator) { o.Domain, o.Name = "ai.onnx", "Relu" },
		"defined twice": func(*ebb.Operator) {},
		"a kernel":      func(o *ebb.Operator) { o.Name, o.Kernel = "Other", nil },
		"float64":       func(o *ebb.Operator) { o.Name, o.Attributes = "Other", ebb.Attributes{"q": 0.5} },
	} {
		other := quantile
		change(&other)
		_, err := ebb.New(ebb.WithOperator(quantile), ebb.WithOperator(other))
		expectError(t, err, want)
	}
}

func TestFaultsOfACustomOperatorNameTheNode(t *testing.T) {
	errKernel := errors.New("the kernel gave up")
	faulty := ebb.Operator{
		Domain: "test", Name: "Faulty", Attributes: ebb.Attributes{"fault": ""},
		Shapes: func(a ebb.Attributes, in []ebb.Operand) ([]ebb.Operand, int, error) {
			switch a["fault"] {
			case "shape rule panicked at operator_test.go":
				return []ebb.Operand{in[3]}, 0, nil
			case "bytes of scratch":
				return in, -1, nil
			case "negative size":
				in[0].Shape[0] = -1
			case "shape rule gives 0":
				return nil, 0, nil
			case "no type of numbers":
				in[0].Type = ebb.String
			}
			return in, 0, nil
		},
		Kernel: func(a ebb.Attributes, _, out []ebb.Operand, _ []byte) error {
			if a["fault"] != errKernel.Error() {
				clear(out[0].Data[:len(out[0].Data)+1])
			}
			return errKernel
		},
	}
	rt := newRuntime(t, ebb.MiB, ebb.WithOperator(faulty))
	s := newScope(t, rt)
	x := ebb.Full[float32](s, 1, 4)
	for _, fault := range []string{
		"shape rule panicked at operator_test.go", "bytes of scratch", "negative size", "shape rule gives 0", "no type of numbers",
		"kernel panicked at operator_test.go", errKernel.Error(),
	} {
		_, err := load(t, rt, oneNode("test.Faulty", graph.Of("fault", fault))).Call(s, x)
		expectError(t, err, `test.Faulty producing "y"`, fault)
		expectError(t, s.Apply("test.Faulty", ebb.Attributes{"fault": fault}, x).Err(), "test.Faulty", fault)
	}
	expectIs(t, s.Apply("test.Faulty", ebb.Attributes{"fault": errKernel.Error()}, x).Err(), errKernel)
}

func TestCustomOperatorGetsItsOperandsAsTheyAre(t *testing.T) {
	// It copies its last input, and also says how many inputs are absent.
	echo := ebb.Operator{
		Name: "Echo",
		Shapes: func(_ ebb.Attributes, in []ebb.Operand) ([]ebb.Operand, int, error) {
			if len(in) == 0 {
				return []ebb.Operand{{Type: ebb.Float32, Shape: []int{2}}}, 0, nil
			}
			return []ebb.Operand{in[len(in)-1], {Type: ebb.Int64}}, 0, nil
		},
		Kernel: func(_ ebb.Attributes, in, out []ebb.Operand, _ []byte) error {
			for _, x := range in {
				copy(out[0].Data, x.Data)
				if x.Shape == nil {
					ebb.Elements[int64](out[1].Data)[0]++
				}
			}
			return nil
		},
	}
	s := newScope(t, newRuntime(t, ebb.MiB, ebb.WithOperator(echo)))
	x := s.Transpose(ebb.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2))
	expect[float32](t, s.Apply("Echo", nil, x), []int{2, 2}, 1, 3, 2, 4)
	expect[float32](t, s.Apply("Echo", nil), []int{2}, 0, 0)
	results := s.ApplyAll("Echo", nil, 2, nil, nil, s.Cast(x, ebb.Float16))
	if results[0].DType() != ebb.Float16 {
		t.Errorf("float16 became %v", results[0])
	}
	expect[int64](t, results[1], nil, 2)
	expectError(t, s.Apply("Echo", nil, ebb.FromStrings(s, []string{"a"}, 1)).Err(), "string")
}

func TestCustomOperatorIsTracedAndExportedButHasNoGradient(t *testing.T) {
	rt := newRuntime(t, ebb.MiB, ebb.WithOperator(quantile))
	s := newScope(t, rt)
	p := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		return []*ebb.Tensor{s.Neg(s.Apply("com.example.Quantile", ebb.Attributes{"q": 0}, in[0]))}, nil
	})
	x := ebb.FromSlice(s, []float32{9, 1, 5}, 1, 3)
	expect[float32](t, must(p.Call(s, x))[0], []int{1}, -1)
	var file bytes.Buffer
	ebbtest.Check(t, p.Export(s, &file, nil, x))
	expect[float32](t, must(ebbtest.Load(t, rt, file.Bytes()).Call(s, x))[0], []int{1}, -1)

	expectError(t, s.Apply("com.example.Quantile", nil, x.RequireGrad()).Err(), "no gradient for com.example.Quantile")
	_, err := p.Call(s, x)
	expectError(t, err, "no gradient for com.example.Quantile")
}

func TestApply(t *testing.T) {
	s := newScope(t, newRuntime(t, 4*ebb.MiB))
	x, ints := ebb.FromSlice(s, []float32{0, 2, 0, 4}, 4), func(v ...int64) *ebb.Tensor { return ebb.FromSlice(s, v, len(v)) }
	expect[float32](t, s.Apply("Tile", nil, s.Slice(x, 0, 0, 2), ints(1)), []int{2}, 0, 2)
	expect[float32](t, s.Apply("Tile", nil, s.Slice(x, 0, 0, 2), ints(2)), []int{4}, 0, 2, 0, 2)
	expect[int64](t, s.Apply("NonZero", nil, x), []int{1, 2}, 1, 3)
	expect[int64](t, s.Apply("Shape", nil, x), []int{1}, 4)
	expect[float32](t, s.Apply("Identity", nil, x), []int{4}, 0, 2, 0, 4)
	expect[float32](t, s.Apply("Pad", ebb.Attributes{"mode": "edge"}, x, ints(0, 1), nil, ints(0), nil), []int{5}, 0, 2, 0, 4, 4)
	expect[float32](t, s.ApplyAll("Split", ebb.Attributes{"num_outputs": 2}, 2, x)[1], []int{2}, 0, 4)
	expect[float32](t, s.Apply("CumSum", ebb.Attributes{"reverse": true}, x, ebb.Full[int64](s, 0)), []int{4}, 6, 6, 4, 4)
	expect[int32](t, s.Apply("Cast", ebb.Attributes{"to": ebb.Int32}, x), []int{4}, 0, 2, 0, 4)
	expect[float32](t, s.Apply("ai.onnx.ml.Scaler", ebb.Attributes{"offset": []int{1}, "scale": []float64{0.5}}, x), []int{4}, -0.5, 0.5, -0.5, 1.5)
	for _, v := range []int32{7, 8} {
		expect(t, s.Apply("ConstantOfShape", ebb.Attributes{"value": ebb.Full(s, v, 1)}, ints(2)), []int{2}, v, v)
	}
	joined := s.Apply("StringConcat", nil, ebb.FromStrings(s, []string{"a"}, 1), ebb.FromStrings(s, []string{"b"}, 1))
	if got := must(ebb.ToStrings(joined)); !slices.Equal(got, []string{"ab"}) {
		t.Errorf("joined %q", got)
	}

	expectError(t, s.Apply("Relu", ebb.Attributes{"alpha": 1}, x.Move()).Err(), "operator_test.go", "Relu", `"alpha" is not supported`)
	expectError(t, s.Apply("Softmax", ebb.Attributes{"axis": 0.5}, x).Err(), `"axis" has the wrong type`)
	expectError(t, s.Apply("Softmax", ebb.Attributes{"axis": nil}, x).Err(), `"axis"`)
	expectError(t, s.Apply("Add", nil, x, nil).Err(), "input 1 is missing")
	expectError(t, s.Apply("Detach", nil, x).Err(), "does not have")
	expectError(t, s.ApplyAll("Relu", nil, 2, x)[1].Err(), "2 outputs")
	expectError(t, s.ApplyAll("Relu", nil, -1, x)[0].Err(), "-1 outputs")
	expect[float32](t, x, []int{4}, 0, 2, 0, 4)
}

func TestApplyHasGradientsEagerlyAndInTraces(t *testing.T) {
	rt := newRuntime(t, 4*ebb.MiB)
	s := newScope(t, rt)
	f := func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		tiled := s.Apply("Tile", nil, s.Apply("LeakyRelu", ebb.Attributes{"alpha": 0.25}, in[0]), s.Apply("Shape", nil, in[0]))
		return []*ebb.Tensor{s.Sum(s.Mul(tiled, ebb.Full(s, 0.5)))}, nil
	}
	x := ebb.FromSlice(s, []float32{-1, 2, 3}, 3).RequireGrad()
	losses := []*ebb.Tensor{must(f(s, x))[0], must(rt.Trace(f).Call(s, x))[0]}
	for i := range 600 { // so many graphs that the earlier ones are closed
		s.Apply("Elu", ebb.Attributes{"alpha": i}, s.Detach(x).Move()).Release()
	}
	for _, loss := range losses {
		expect[float32](t, must(s.Grad(loss, x))[0], []int{3}, 0.375, 1.5, 1.5)
	}
	_, err := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		return s.ApplyAll("NonZero", nil, 1, in...), nil
	}).Call(s, x)
	expectError(t, err, "depends on data")
}

func TestTopKPadNormalizeAndKeptAxes(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x := ebb.FromSlice(s, []float32{3, 4, 0, 0}, 2, 2)
	expect[float32](t, s.Normalize(x, 1), []int{2, 2}, 0.6, 0.8, 0, 0)
	expect[float32](t, s.Pad(x, -1, 1, 0), []int{2, 3}, 0, 3, 4, 0, 0, 0)
	expect[float32](t, s.Pad(x, 0, 0, -1), []int{1, 2}, 3, 4)
	expect[float32](t, s.SumKeepAxes(x), []int{1, 1}, 7)
	expect[float32](t, s.MeanKeepAxes(x, 1), []int{2, 1}, 3.5, 0)
	expect[float32](t, s.MaxKeepAxes(x, 0), []int{1, 2}, 3, 4)
	expect[float32](t, s.MinKeepAxes(x, -1), []int{2, 1}, 3, 0)
	_, indices := s.TopK(x, 1, 3)
	expectError(t, indices.Err(), "TopK at operator_test.go")
	values, indices := s.TopK(x.RequireGrad(), 0, 1)
	expect[int64](t, indices, []int{1, 2}, 0, 0)
	expect[float32](t, must(s.Grad(s.Sum(s.Mul(values, values)), x))[0], []int{2, 2}, 6, 8, 0, 0)
	expect[float32](t, must(s.Grad(s.Sum(s.Normalize(x, 1)), x))[0], []int{2, 2}, 0.032, -0.024, 1, 1)
}

func TestScalarOfFullTakesTheOtherType(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x, small, half := ebb.FromSlice(s, []float32{1, 4}, 2), ebb.FromSlice(s, []uint8{1, 4}, 2), ebb.Full(s, 0.5)
	expect[float32](t, s.Sub(half, x), []int{2}, -0.5, -3.5)
	expect[float32](t, s.Where(s.Less(x, ebb.Full(s, 2.0)), half, x), []int{2}, 0.5, 4)
	expect[float32](t, s.Cast(s.Mul(s.Cast(x, ebb.Float16), half), ebb.Float32), []int{2}, 0.5, 2)
	expect[float32](t, s.Apply("Max", nil, half, x, ebb.Full(s, 2.0)), []int{2}, 2, 4)
	// These worked before, and keep their types.
	expect(t, s.Pow(half, x), []int{2}, 0.5, 0.0625)
	expect(t, s.Add(half, half), nil, 1.0)
	for _, refused := range []*ebb.Tensor{
		s.Mul(small, half), s.Add(small, ebb.Full[int64](s, 1)), s.Mul(x, ebb.Full(s, 1e300)),
		s.Mul(x, ebb.Full(s, 1e-300)), s.Mul(x, ebb.Full(s, 0.5, 2)), s.Mul(x, ebb.FromSlice(s, []float64{0.5})),
	} {
		expectError(t, refused.Err(), "mixes elements")
	}
	ebbtest.Check(t, s.CopyTo(x, half))
	expect[float32](t, x, []int{2}, 0.5, 0.5)
}
