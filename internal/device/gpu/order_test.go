package gpu_test

import (
	"context"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/gpu"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// wrongPrograms runs random programs side by side, which free their blocks while kernels are
// still queued on them, and counts those whose results are not the CPU's.
func wrongPrograms(t *testing.T, config gpu.Config) (wrong int) {
	host, _ := ebbtest.Open(t, ebb.GiB)
	rt, _ := ebbtest.Open(t, 16*ebb.MiB, onGPU(t, config))
	var mu sync.Mutex
	var workers sync.WaitGroup
	for worker := range uint64(3) {
		workers.Go(func() {
			for seed := worker; seed < seeds(120); seed += 3 {
				want := ebbtest.Must(ebbtest.RandomProgram(t, host, seed, func(int) {}))
				got := ebbtest.Must(ebbtest.RandomProgram(t, rt, seed, func(step int) {
					if step == 12 {
						rt.Trim()
					}
				}))
				mu.Lock()
				if !slices.EqualFunc(got, want, func(a, b *tensor.Dense) bool { return graphtest.Compare(a, b, 1e-3) == nil }) {
					wrong++
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return wrong
}

func TestRandomProgramsReuseNothingEarly(t *testing.T) {
	if wrong := wrongPrograms(t, gpu.Config{}); wrong > 0 {
		t.Errorf("%d programs went wrong", wrong)
	}
}

func TestWithoutTheEventWaitTheyGoWrong(t *testing.T) {
	onStandIn(t)
	var config gpu.Config
	config.NoReuseWait = true
	wrong := wrongPrograms(t, config)
	t.Logf("%d of %d went wrong", wrong, seeds(120))
	if wrong == 0 {
		t.Error("so the test of early reuse shows nothing")
	}
}

func TestStreamedWeightsAreCopiedWhileEarlierLayersRun(t *testing.T) {
	const layers = 60
	gauges, s := onStandIn(t), &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}
	x := s.Input("x")
	x.Type = tensor.Float32
	for range layers {
		x = s.Do("Tanh", s.Do("MatMul", x, s.Weights(128, 128)))
	}
	s.Outputs = append(s.Outputs, x)
	input, option := graphtest.Normal(s.Random, 1, 4, 128), onGPU(t, gpu.Config{})
	ample, _ := ebbtest.Open(t, ebb.GiB, option)
	model := ebbtest.Load(t, ample, graphtest.Encode(&s.Graph))
	want := ebbtest.Must(ebbtest.Run(t, ample, model, input))
	tight, _ := ebbtest.Open(t, ebbtest.Must(model.MinBudget(ebbtest.Specs(model, input))), option)
	model, before := ebbtest.Load(t, tight, graphtest.Encode(&s.Graph)), gauges.Overlaps()
	for range 10 {
		if got := ebbtest.Must(ebbtest.Run(t, tight, model, input)); !reflect.DeepEqual(got, want) {
			t.Fatal("streaming gives other bits")
		}
	}
	if overlaps := gauges.Overlaps() - before; overlaps < layers/2 {
		t.Errorf("only %d copies ran before the layer ahead of them had", overlaps)
	}
}

func TestCloseDrainsWhatIsQueued(t *testing.T) {
	option := onGPU(t, gpu.Config{})
	for range 10 { // the stand-in objects to freeing what queued work uses
		rt := ebbtest.Must(ebb.New(option))
		s := rt.Scope(context.Background())
		x := ebb.Full[float32](s, 1, 1<<20)
		for range 5 {
			x = s.Tanh(x)
		}
		ebbtest.Check(t, s.Close())
		ebbtest.Check(t, rt.Close())
	}
}

func TestAKernelsErrorReachesItsCallerAndChangesNothing(t *testing.T) {
	rt, s := ebbtest.Open(t, 8*ebb.MiB, onGPU(t, gpu.Config{}))
	table := ebb.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2).RequireGrad()
	ebbtest.Says(t, s.Gather(s.Detach(table), 0, ebb.FromSlice(s, []int64{0, 7}, 2)).Err(), "index 7 is out of range for an axis of 2")
	ebbtest.Says(t, s.Div(ebb.Full[int32](s, 1), ebb.Full[int32](s, 0)).Err(), "divided by zero")
	loss := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		return []*ebb.Tensor{s.Sum(s.Mul(s.Gather(table, 0, in[0]), in[1]))}, nil
	})
	descent := ebb.Descent{Parameters: []*ebb.Tensor{table}, Rate: 1}
	_, err := descent.Step(s, loss, ebb.FromSlice(s, []int64{1}, 1), ebb.Full(s, float32(math.Inf(1))))
	ebbtest.Says(t, err, "the loss is not finite: it is +Inf")
	_, err = descent.Step(s, loss, ebb.FromSlice(s, []int64{-3}, 1), ebb.Full[float32](s, 1))
	ebbtest.Says(t, err, "index -3")
	ebbtest.Near(t, "the table", ebbtest.Must(ebb.ToSlice[float32](table)), []float32{1, 2, 3, 4}, 0)
}

func TestThePlanSaysWhatRunsOnTheCPU(t *testing.T) {
	rt, _ := ebbtest.Open(t, ebb.MiB, onGPU(t, gpu.Config{}))
	s := &graphtest.Builder{}
	x := s.Input("x")
	x.Type = tensor.Float32
	s.Outputs = append(s.Outputs, s.Do("Neg", s.Do("Det", s.Do("Abs", x))))
	model, input := ebbtest.Load(t, rt, graphtest.Encode(&s.Graph)), tensor.Of[float32](tensor.Shape{2, 2}, 1, -2, 3, 4)
	if p := ebbtest.Must(model.Plan(ebbtest.Specs(model, input))); !slices.Equal(p.OnCPU, []string{"Det"}) || !strings.Contains(p.String(), "run on the CPU: Det.") {
		t.Errorf("got %v and\n%v", p.OnCPU, p)
	}
	ebbtest.Near(t, "the result", tensor.As[float32](ebbtest.Must(ebbtest.Run(t, rt, model, input))[0].Data), []float32{2}, 1e-6)
}
