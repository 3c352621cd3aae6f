package ebb_test

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/mem"
)

const floatsPerMiB = ebb.MiB / 4

func TestTenThousandQueuedAdditionsNeedNoCollector(t *testing.T) {
	additions := 10_000
	if !pages.OffHeap || checking.On {
		additions = 100 // these builds are slow, and keep tensors on the Go heap
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for name, step := range map[string]func(s *ebb.Scope, x, one *ebb.Tensor) *ebb.Tensor{
		"moved": func(s *ebb.Scope, x, one *ebb.Tensor) *ebb.Tensor { return s.Add(x.Move(), one) },
		"released": func(s *ebb.Scope, x, one *ebb.Tensor) *ebb.Tensor {
			defer x.Release()
			return s.Add(x, one)
		},
	} {
		rt := newRuntime(t, 8*ebb.MiB, ebb.WithWait(0))
		s := newScope(t, rt)
		x, one := ebb.Full[float32](s, 0, floatsPerMiB), ebb.Full[float32](s, 1)
		for range additions {
			x = step(s, x, one)
		}
		got, err := ebb.ToSlice[float32](x)
		if err != nil || slices.Min(got) != float32(additions) || slices.Max(got) != float32(additions) {
			t.Errorf("%s: wrong sums, with error %v", name, err)
		}
		if peak, most := rt.Stats().Peak, map[string]int64{"moved": 1, "released": 2}[name]*ebb.MiB+pages.Size; peak > most {
			t.Errorf("%s: the peak is %d, want %d", name, peak, most)
		}
	}
}

func TestManyJobsShareASmallBudget(t *testing.T) {
	const workers, input = 32, 2 * floatsPerMiB
	jobs := map[string]func(*ebb.Runtime, int) func(*ebb.Scope, *ebb.Tensor) (*ebb.Tensor, error){
		"model": func(rt *ebb.Runtime, copies int) func(*ebb.Scope, *ebb.Tensor) (*ebb.Tensor, error) {
			model := load(t, rt, graphtest.Tiling(copies))
			return func(s *ebb.Scope, x *ebb.Tensor) (*ebb.Tensor, error) {
				out, err := model.Run(s, ebb.Inputs{"x": s.Reshape(x, 1<<10, -1)})
				return out["y0"], err
			}
		},
		"eager": func(_ *ebb.Runtime, copies int) func(*ebb.Scope, *ebb.Tensor) (*ebb.Tensor, error) {
			return func(s *ebb.Scope, x *ebb.Tensor) (*ebb.Tensor, error) {
				mean := s.Mean(s.Concat(0, slices.Repeat([]*ebb.Tensor{x}, copies)...).Move())
				return mean, mean.Err()
			}
		},
	}
	for name, newJob := range jobs {
		rt := newRuntime(t, 25*ebb.MiB, ebb.WithWait(time.Minute))
		job, hugeJob := newJob(rt, 5), newJob(rt, 20)
		work := func(i int) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s := rt.Scope(ctx)
			defer s.Close()
			x := ebb.FromSlice(s, slices.Repeat([]float32{float32(i)}, input), input)
			switch i {
			case workers / 2:
				_, err := hugeJob(s, x)
				expectIs(t, err, ebb.ErrTooLarge)
			case workers / 3:
				cancel()
				_, err := job(s, x)
				expectIs(t, err, context.Canceled)
			default:
				mean, err := job(s, x)
				if got, _ := ebb.ToSlice[float32](mean); err != nil || got[0] < float32(i)-0.1 || got[0] > float32(i)+0.1 {
					t.Errorf("%s %d: got %v, with error %v", name, i, got, err)
				}
			}
		}
		work(0) // what an eager job needs is known only once such a job has run
		var all sync.WaitGroup
		for i := range workers + 2 {
			all.Go(func() { work(i) })
		}
		all.Wait()
		if s := rt.Stats(); s.Used != 0 || s.Reserved != 0 || s.Peak < 12*ebb.MiB {
			t.Errorf("%s: afterwards %+v", name, s)
		}
	}
}

func TestWorkWaitsForAReleaseAndCanBeCancelled(t *testing.T) {
	rt := newRuntime(t, 4*ebb.MiB, ebb.WithWait(time.Minute))
	holder := newScope(t, rt)
	held := ebb.Full[float32](holder, 0, 3*floatsPerMiB)
	must(0, holder.Wait())

	ctx, cancel := context.WithCancel(t.Context())
	impatient, patient := rt.Scope(ctx), newScope(t, rt)
	wide := func(s *ebb.Scope) *ebb.Tensor { return s.Neg(s.Broadcast(ebb.Full[float32](s, 1), 2, floatsPerMiB)) }
	wide(impatient)
	// The second scope must not queue behind the first, which waits for what this goroutine holds.
	ebbtest.Eventually(t, "the first waits", func() bool { return rt.Stats().Waiting == 1 })
	sum := patient.Sum(wide(patient))
	ebbtest.Eventually(t, "both wait", func() bool { return rt.Stats().Waiting == 2 })
	cancel()
	expectIs(t, impatient.Close(), context.Canceled)
	held.Release()
	expect[float32](t, sum, []int{}, -2*floatsPerMiB)
}

func TestAWaitEndsAtItsLimitAndNamesTheHolders(t *testing.T) {
	rt := newRuntime(t, 4*ebb.MiB, ebb.WithWait(20*time.Millisecond))
	holder, s := newScope(t, rt), newScope(t, rt)
	must(0, ebb.Full[float32](holder, 0, 3*floatsPerMiB).Err())
	err := s.Neg(s.Broadcast(ebb.Full[float32](s, 1), 2, floatsPerMiB)).Err()
	expectIs(t, err, ebb.ErrBusy)
	expectError(t, err, "Neg", "need 2.0 MiB", "activations 3.0 MiB")
	if cause, ok := errors.AsType[*mem.Error](err); !ok || cause.Need != 2*ebb.MiB {
		t.Errorf("the error does not carry its figures: %v", err)
	}
}

func TestScopesThatWaitForEachOtherDoNotDeadlock(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB, ebb.WithWait(time.Hour))
	var holding, done sync.WaitGroup
	errs := make([]error, 2)
	holding.Add(len(errs))
	for i := range errs {
		done.Go(func() {
			s := rt.Scope(t.Context())
			defer s.Close()
			x := s.Neg(s.Broadcast(ebb.Full[float32](s, 1), 3*floatsPerMiB))
			must(0, x.Err())
			holding.Done()
			holding.Wait()
			errs[i] = s.Neg(x).Err()
		})
	}
	done.Wait()
	if (errs[0] == nil) == (errs[1] == nil) || !errors.Is(errors.Join(errs...), ebb.ErrBusy) {
		t.Errorf("want one to fail as busy and the other to finish, got %v", errs)
	}
}

func TestWorkThatCanFinishPassesWorkThatWaitsForIt(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB, ebb.WithWait(time.Hour))
	first, large := rt.Scope(t.Context()), newScope(t, rt)
	x := first.Neg(first.Broadcast(ebb.Full[float32](first, 1), 4*floatsPerMiB))
	must(0, x.Err())
	sum := large.Sum(large.Neg(large.Broadcast(ebb.Full[float32](large, 1), 6, floatsPerMiB)))
	ebbtest.Eventually(t, "the large request waits", func() bool { return rt.Stats().Waiting == 1 })
	must(0, errors.Join(first.Neg(first.Slice(x, 0, 0, floatsPerMiB)).Err(), first.Close()))
	expect[float32](t, sum, []int{}, -6*floatsPerMiB)
}

func TestLongLivedTensorsDoNotKeepNewInputsOut(t *testing.T) {
	rt := newRuntime(t, 8*ebb.MiB)
	must(0, ebb.Full[float32](newScope(t, rt), 0, 6*floatsPerMiB).Err())
	if err := ebb.Full[float32](newScope(t, rt), 0, floatsPerMiB).Err(); err != nil {
		t.Error(err)
	}
}

func TestPressureOverridesBatchedRelease(t *testing.T) {
	rt := newRuntime(t, 4*ebb.MiB, ebb.WithBatchedRelease(ebb.GiB), ebb.WithWait(0))
	s := newScope(t, rt)
	for i := range 20 {
		x := ebb.Full[float32](s, 1, floatsPerMiB)
		must(0, x.Err())
		x.Release()
		if i == 1 && rt.Stats().Used != 2*ebb.MiB {
			t.Errorf("%d bytes are used, so releases were not batched", rt.Stats().Used)
		}
	}
	rt.Trim()
	if rt.Stats().Used != 0 {
		t.Errorf("Trim left %d bytes", rt.Stats().Used)
	}
}

// weighty multiplies a row by that many MiB of ones.
func weighty(mib int) *graph.Graph {
	g, ones := &graph.Graph{}, slices.Repeat([]float32{1}, mib*floatsPerMiB)
	g.Outputs = []*graph.Value{g.Add("MatMul", nil, floatInput(g, "x"), graph.Const("", tensor.Of(tensor.Shape{256, len(ones) / 256}, ones...)))}
	return g
}

func TestIdleWeightsGoBeforeAServersSlackIsTaken(t *testing.T) {
	const budget, slack = 8 * ebb.MiB, 2 * ebb.MiB
	rt := newRuntime(t, budget, func(s *settings.Settings) { s.Slack = slack })
	x := tensor.NewDense(tensor.Float32, tensor.Shape{1, 256})
	for range 3 {
		must(ebbtest.Run(t, rt, load(t, rt, weighty(3)), x))
	}
	s := newScope(t, rt)
	must(0, ebb.Full[float32](s, 0, 4*floatsPerMiB).Err())
	if peak := rt.Stats().Peak; peak > budget-slack {
		t.Errorf("the peak is %d, although idle weights could have gone", peak)
	}
	must(0, ebb.Full[float32](s, 0, 4*floatsPerMiB).Err())
}

func TestRunsShareWeightsAndIdleModelsAreEvicted(t *testing.T) {
	rt := newRuntime(t, 3*ebb.MiB, ebb.WithWait(time.Minute))
	models := []*ebb.Model{load(t, rt, weighty(2)), load(t, rt, weighty(2))}
	var all sync.WaitGroup
	for i := range 16 {
		all.Go(func() {
			rows := 1 + i%3
			got, err := ebbtest.Run(t, rt, models[i%2], tensor.Of(tensor.Shape{rows, 256}, slices.Repeat([]float32{2}, rows*256)...))
			if err != nil || slices.Min(tensor.As[float32](got[0].Data)) != 512 {
				t.Errorf("run %d: a wrong result, or error %v", i, err)
			}
		})
	}
	all.Wait()
	if err := errors.Join(models[0].Close(), models[1].Close()); err != nil || rt.Stats().Used != 0 || rt.Stats().Plans != 0 {
		t.Errorf("closing the models left %+v, with error %v", rt.Stats(), err)
	}
}

func TestARunTakesASmallerPlanRatherThanFailInACrowd(t *testing.T) {
	rt := newRuntime(t, 10*ebb.MiB)
	model := load(t, rt, convolutions(3))
	var holding, done sync.WaitGroup
	holding.Add(2)
	for range 2 { // each plans for all that its own input leaves, so the other's is in the way
		done.Go(func() {
			s := rt.Scope(t.Context())
			defer s.Close()
			x := ebb.Full[float32](s, 1, 1, 8, 256, 360)
			must(0, x.Err())
			holding.Done()
			holding.Wait()
			if _, err := model.Run(s, ebb.Inputs{"x": x}); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	if s := rt.Stats(); s.PlanMisses < 2 {
		t.Errorf("%d plans were made, so this shows nothing", s.PlanMisses)
	}
}

func TestRunsPlanAroundALongLivedTensorWhileItLasts(t *testing.T) {
	rt := newRuntime(t, 10*ebb.MiB, ebb.WithWait(time.Minute))
	model := load(t, rt, convolutions(3))
	run := func() []float32 {
		s := rt.Scope(t.Context())
		defer s.Close()
		return must(ebb.ToSlice[float32](must(model.Call(s, ebb.Full[float32](s, 1, 1, 8, 256, 360)))[0]))
	}
	want := run()
	hits := rt.Stats().PlanHits
	run()
	plansPerRun := rt.Stats().PlanHits - hits

	table := ebb.Full[float32](newScope(t, rt), 0, 2*floatsPerMiB)
	must(0, table.Err())
	if !slices.Equal(run(), want) {
		t.Error("the smaller plan gives another result")
	}
	if waits := rt.Stats().Delays; waits != 0 {
		t.Errorf("it waited %d times, although nothing was running", waits)
	}

	table.Release()
	must(0, rt.Wait(t.Context()))
	hits = rt.Stats().PlanHits
	run()
	if rt.Stats().PlanHits-hits != plansPerRun {
		t.Error("runs still take the smaller plan")
	}
}

func TestARunThatCannotShrinkWaitsForItsMemory(t *testing.T) {
	onFakeClock(t, 16*ebb.MiB, func(t *testing.T, rt *ebb.Runtime) {
		model, s := load(t, rt, graphtest.Tiling(5)), newScope(t, rt)
		x := ebb.Full[float32](s, 1, 1<<10, 1<<9)
		table := ebb.Full[float32](newScope(t, rt), 0, 8*floatsPerMiB)
		must(0, table.Err())
		time.AfterFunc(time.Second, table.Release)
		expectTime(t, time.Second, func() { must(model.Call(s, x)) })
	})
}
