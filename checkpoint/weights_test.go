package checkpoint_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/optim"
)

func TestAFileOfWeightsLoadsInAnyFloatType(t *testing.T) {
	for _, stored := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16, tensor.Float64, tensor.Int32} {
		state, advance := begin(t, 4, 8)
		advance(2)
		header, elements := safetensors.Header{Tensors: map[string]safetensors.Entry{}}, []byte(nil)
		for name, w := range state.Weights {
			ebbtest.Check(t, header.Add(name, stored, w.Shape()))
			elements = append(elements, tensor.Vector(slices.Repeat([]float32{1.5}, tensor.Shape(w.Shape()).Len())...).To(stored).Data...)
		}
		var file bytes.Buffer
		ebbtest.Check(t, header.Write(&file))
		err := state.Load(ebbtest.Write(t, t.TempDir()+"/w", append(file.Bytes(), elements...)))
		if stored == tensor.Int32 {
			ebbtest.Says(t, err, `is "I32"`)
			continue
		}
		got := ebbtest.Must(ebb.ToSlice[float32](state.Weights["linear1.weight"]))
		if err != nil || slices.Min(got) != 1.5 || slices.Max(got) != 1.5 || state.Optimizer.Steps() != 2 {
			t.Errorf("from %v it reads %v, after %d steps (%v)", stored, got, state.Optimizer.Steps(), err)
		}
	}
}

func TestARunThatTrainedTheInputsMeanStillLoads(t *testing.T) {
	g := ebbtest.Must(graphtest.Parse("input x float32[1,2] return MatMul(Sub(x, weight[2]), weight[2,2])"))
	model, file := ebbtest.Write(t, t.TempDir()+"/m.onnx", graphtest.Encode(g)), t.TempDir()+"/c"
	rt, _ := ebbtest.Open(t, ebb.MiB)
	stateOf := func(o ebb.TrainableOptions, wantParameters int) checkpoint.Training {
		m := ebbtest.Must(rt.LoadTrainableWith(t.Context(), model, o))
		parameters, names := m.Parameters()
		if len(names) != wantParameters {
			t.Errorf("the parameters are %q", names)
		}
		optimizer := ebbtest.Must(optim.New(rt, parameters, optim.Config{Method: optim.Adam{}}))
		t.Cleanup(func() { ebbtest.Check(t, optimizer.Close()) })
		return checkpoint.Training{Weights: m.Tensors(), Optimizer: optimizer}
	}
	earlier, now := stateOf(ebb.TrainableOptions{TrainNormalization: true}, 2), stateOf(ebb.TrainableOptions{}, 1)
	earlier.Optimizer.SetSteps(3)
	ebbtest.Check(t, earlier.Save(file))
	ebbtest.Check(t, now.Load(file))
	if now.Optimizer.Steps() != 3 {
		t.Errorf("it has taken %d steps", now.Optimizer.Steps())
	}
}
