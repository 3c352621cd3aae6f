package cpu_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// randomMatrix returns the bytes of a matrix, and the floats that they stand for.
func randomMatrix(random *rand.Rand, stored quant.Type, rows, cols int) (data *tensor.Dense, elements []float32) {
	data, elements = tensor.NewDense(tensor.Uint8, tensor.Shape{rows, stored.Bytes(cols)}), make([]float32, rows*cols)
	stored.Encode(data.Data, tensor.As[float32](graphtest.Normal(random, 1, rows, cols).Data))
	stored.Decode(elements, data.Data)
	return data, elements
}

// evaluateStored runs an operator that reads a stored matrix. Inputs may be nil.
func evaluateStored(t *testing.T, isa *kernel.ISA, threads int, name string, stored quant.Type, inputs ...*tensor.Dense) *tensor.Dense {
	t.Helper()
	operands := make([]*graph.Value, len(inputs))
	for i, d := range inputs {
		if d != nil {
			operands[i] = graph.Const("", d)
		}
	}
	out, d := new(graph.Graph).Add(name, graph.Of("stored", int(stored)), operands...), cpu.New(isa, threads)
	defer d.Close()
	op.Lookup(name).Infer(out.Producer)
	ebbtest.Check(t, target.Evaluate(d, out.Producer))
	return out.Const
}

// definedProduct returns start + x*w, where w's elements are depthStep apart along the sum and colStep across it.
func definedProduct(x *tensor.Dense, w []float32, depthStep, colStep int, start *tensor.Dense) *tensor.Dense {
	want, cols, depth := tensor.NewDense(tensor.Float32, start.Shape), start.Shape[1], x.Shape[1]
	for i, first := range tensor.As[float32](start.Data) {
		sum := float64(first)
		for k, a := range tensor.As[float32](x.Data)[i/cols*depth:][:depth] {
			sum += float64(a) * float64(w[k*depthStep+i%cols*colStep])
		}
		tensor.As[float32](want.Data)[i] = float32(sum)
	}
	return want
}

func TestLinearAndItsGradientFollowTheirDefinitions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, stored := range quant.Types {
		for _, size := range [][3]int{{1, 9, 2}, {1, 300, 300}, {7, 67, 70}, {53, 20, 600}} {
			unit := max(stored.BlockLen(), 2)
			rows, outputs, cols := size[0], size[1], (size[2]+unit-1)/unit*unit
			data, w := randomMatrix(random, stored, outputs, cols)
			x, dy, bias := graphtest.Normal(random, 1, rows, cols), graphtest.Normal(random, 1, rows, outputs), graphtest.Normal(random, 1, outputs)
			want, wantGradient := definedProduct(x, w, 1, cols, dy), definedProduct(dy, w, cols, 1, x)
			for i := range rows * outputs {
				tensor.As[float32](want.Data)[i] += tensor.As[float32](bias.Data)[i%outputs]
			}
			tolerance := 2e-5
			if stored.Layout() != nil {
				tolerance = 3e-2 // the input is rounded; the kernel's own tests are exact
			}
			for i, isa := range kernel.Available() {
				if err := graphtest.Compare(evaluateStored(t, isa, 1+i, "Linear", stored, x, data, bias, dy), want, tolerance); err != nil {
					t.Errorf("Linear of %v %v on %s: %v", stored, size, isa.Name, err)
				}
				if err := graphtest.Compare(evaluateStored(t, isa, 1+i, "LinearGrad", stored, dy, data, nil, x), wantGradient, 2e-5); err != nil {
					t.Errorf("LinearGrad of %v %v on %s: %v", stored, size, isa.Name, err)
				}
			}
		}
	}
}

func TestLinearGivesARowTheSameBitsInAnyBatch(t *testing.T) {
	const height, outputs, cols = 110, 83, 512
	random := rand.New(rand.NewPCG(3, 4))
	x := graphtest.Normal(random, 1, height, cols)
	for range height { // outliers, whose blocks are rounded twice
		tensor.As[float32](x.Data)[random.IntN(height*cols)] = 100
	}
	for _, stored := range quant.Types {
		data, _ := randomMatrix(random, stored, outputs, cols)
		for _, isa := range kernel.Available() {
			all := evaluateStored(t, isa, 2, "Linear", stored, x, data)
			for first, rows := 0, 1; rows <= 9; first, rows = first+rows, rows+1 {
				some := &tensor.Dense{Type: x.Type, Shape: tensor.Shape{rows, cols}, Data: x.Data[4*first*cols:][:4*rows*cols]}
				if got := evaluateStored(t, isa, 1+rows%3, "Linear", stored, some, data); !bytes.HasPrefix(all.Data[4*first*outputs:], got.Data) {
					t.Errorf("%v on %s: %d rows differ from the same rows among %d", stored, isa.Name, rows, height)
				}
			}
		}
	}
}

func TestAnOutlierDoesNotDrownTheRestOfItsBlock(t *testing.T) {
	const rows, outputs, cols, outlier = 5, 40, 768, 300
	random := rand.New(rand.NewPCG(5, 6))
	for _, stored := range []quant.Type{quant.Q8_0, quant.Q4_0, quant.Q6_K} { // in which a weight can be exactly zero
		x := graphtest.Normal(random, 1, rows, cols)
		data, w := randomMatrix(random, stored, outputs, cols)
		for i := outlier; i < len(w); i += cols {
			w[i], tensor.As[float32](x.Data)[i%(rows*cols)] = 0, 400
		}
		stored.Encode(data.Data, w)
		stored.Decode(w, data.Data)
		want := definedProduct(x, w, 1, cols, tensor.NewDense(tensor.Float32, tensor.Shape{rows, outputs}))
		for _, isa := range kernel.Available() {
			if err := graphtest.Compare(evaluateStored(t, isa, 1, "Linear", stored, x, data), want, 2e-2); err != nil {
				t.Errorf("%v on %s: %v", stored, isa.Name, err)
			}
		}
	}
}
