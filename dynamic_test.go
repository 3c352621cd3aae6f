package ebb_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// filterOf starts a graph in which the data decides how many of the rows are in kept.
func filterOf(rows int) string {
	return fmt.Sprintf("input x float32[%d,256]\nkept = Compress(x, Greater(Gather(x, 0, axis=1), 0.0), axis=0)\n", rows)
}

var filter = filterOf(24)

// Each of these has 2 MiB of weights after the filter.
var afterAFilter = map[string]string{
	"layers":    "return " + strings.Repeat("Relu(MatMul(", 8) + "kept" + strings.Repeat(", weight[256,256]))", 8),
	"wide":      "return ReduceMax(Gemm(kept, weight[2048,256], weight[2048], transB=1), [1])",
	"conv":      "return ReduceMax(Conv(Reshape(kept, [-1,64,2,2]), weight[2048,64,2,2]), [1])",
	"half":      "return ReduceMax(MatMul(kept, Cast(weight float16[256,4096], to=1)), [1])",
	"quantized": "return ReduceMax(Gemm(kept, DequantizeLinear(weight int8[8192,256], weight[8192], axis=0), transB=1), [1])",
	"half conv": "return ReduceMax(Conv(Reshape(kept, [-1,64,2,2]), Cast(weight float16[4096,64,2,2], to=1)), [1])",
	"both sides": `a = MatMul(MatMul(x, weight[256,256]), weight[256,256])
		return MatMul(MatMul(kept, weight[256,768]), weight[768,256]), a`,
	"branch": `return If(Greater(Size(kept), 0), kept, then_branch={
			capture k
			return MatMul(MatMul(k, weight[256,1024]), weight[1024,256])
		}, else_branch={
			capture k
			return Neg(k)
		})`,
	"loop": `return Loop(3, _, kept, body={
			input i
			input going
			input k
			return Identity(going), Relu(MatMul(MatMul(k, weight[256,1024]), weight[1024,256]))
		})`,
}

func TestWeightsAfterADataDependentSizeFitTheBudget(t *testing.T) {
	for name, rest := range afterAFilter {
		t.Run(name, func(t *testing.T) {
			g := must(graphtest.Parse(filter + rest))
			x, ample := graphtest.RandomInputs(g), newRuntime(t, ebb.GiB)
			model := load(t, ample, g)
			p, want := planFor(t, model, x...), must(ebbtest.Run(t, ample, model, x...))
			expectDense(t, want, must(graphtest.Reference(g, x))...)
			if peak := ample.Stats().Peak; p.Exact || p.Peak > peak || !strings.Contains(p.String(), "lower bound") {
				t.Errorf("the run took %d bytes, and the plan says:\n%v", peak, p)
			}
			if inSubgraph := name == "branch" || name == "loop"; !inSubgraph && p.Weights < 2*ebb.MiB {
				t.Errorf("the plan counts only %d bytes of weights", p.Weights)
			}
			for _, budget := range []int64{900 << 10, 1500 << 10, 2300 << 10} {
				rt := newRuntime(t, budget)
				model := load(t, rt, g)
				for range 2 { // the second run knows what the first took
					if got, err := ebbtest.Run(t, rt, model, x...); err != nil || !reflect.DeepEqual(got, want) {
						t.Fatalf("in %d bytes the results differ, or: %v", budget, err)
					}
				}
			}
		})
	}
}

func TestWeightsAfterADataDependentSizeFitBesideOtherTensors(t *testing.T) {
	g := must(graphtest.Parse(filter + afterAFilter["wide"]))
	x, rt := graphtest.RandomInputs(g), newRuntime(t, 8*ebb.MiB)
	model, s := load(t, rt, g), newScope(t, rt)
	want := must(ebbtest.Run(t, rt, model, x...))
	held := ebb.Full[float32](s, 1, 7*ebb.MiB/4)
	must(0, s.Wait())
	if got, err := ebbtest.Run(t, rt, model, x...); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the results differ, or: %v", err)
	}
	held.Release()
}

func TestChangingSizesLeaveThePlanCacheAlone(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB)
	model := load(t, rt, must(graphtest.Parse(filter+afterAFilter["layers"])))
	x := tensor.NewDense(tensor.Float32, tensor.Shape{24, 256})
	must(ebbtest.Run(t, rt, model, x))
	before := rt.Stats().Plans
	for row := range 24 {
		tensor.As[float32](x.Data)[256*row] = 1
		if y := must(ebbtest.Run(t, rt, model, x))[0]; y.Shape[0] != row+1 {
			t.Fatalf("%d rows passed the filter, and the result is %v", row+1, y.Shape)
		}
	}
	if after := rt.Stats().Plans; after != before {
		t.Errorf("the cache went from %d plans to %d", before, after)
	}
}

// A later run reserves what the first took. It fits only if the first layer's weight, drawn from that reservation, is evicted.
func TestARunEvictsItsEarlierWeightsToUseItsReservation(t *testing.T) {
	rt := newRuntime(t, 5*ebb.MiB)
	model := loadText(t, rt, filterOf(512)+"return MatMul(Relu(MatMul(kept, weight[256,1024])), weight[1024,256])")
	for range 3 {
		s := rt.Scope(t.Context())
		_, err := model.Call(s, ebb.Full[float32](s, 1, 512, 256))
		must(0, errors.Join(err, s.Close()))
	}
}

// The budget holds the weight once. A run that streamed it would need buffers beside the copy that the other run holds.
func TestOverlappingRunsShareAWeightAfterADataDependentSize(t *testing.T) {
	var calls atomic.Int32
	paused, resume, pausing := make(chan struct{}), make(chan struct{}), quantile
	pausing.Domain, pausing.Name = "", "Pause"
	pausing.Kernel = func(attributes ebb.Attributes, in, out []ebb.Operand, scratch []byte) error {
		if calls.Add(1) == 1 {
			close(paused)
			<-resume
		}
		return quantile.Kernel(attributes, in, out, scratch)
	}
	rt := newRuntime(t, 4*ebb.MiB, ebb.WithOperator(pausing))
	model := loadText(t, rt, filterOf(1)+`return If(Greater(Size(kept), 0), kept, then_branch={
			capture k
			return Pause(MatMul(k, weight[256,2048]))
		}, else_branch={
			capture k
			return ReduceMax(k, [1], keepdims=0)
		})`)
	call := func() error {
		s := rt.Scope(t.Context())
		_, err := model.Call(s, ebb.Full[float32](s, 1, 1, 256))
		return errors.Join(err, s.Close())
	}
	first := make(chan error)
	go func() { first <- call() }()
	<-paused
	alone, err := rt.Stats().Peak, call()
	close(resume)
	must(0, errors.Join(err, <-first))
	if together := rt.Stats().Peak; together > 2*alone-2*ebb.MiB {
		t.Errorf("one run took %d bytes with the weight, and two took %d", alone, together)
	}
}
