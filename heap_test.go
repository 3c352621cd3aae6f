package ebb_test

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// chain returns a graph of that many steps, none of which can be fused.
func chain(steps int) *graph.Graph {
	g := &graph.Graph{}
	x := floatInput(g, "x")
	for range steps {
		x = g.Add("Softmax", nil, x)
	}
	g.Outputs = []*graph.Value{x}
	return g
}

func TestALargeGraphAndItsPlanCountInTheMinimumBudget(t *testing.T) {
	g, x := chain(8000), tensor.Vector[float32](1, 2, 3)
	ample := load(t, newRuntime(t, ebb.GiB), g)
	p, minimum := planFor(t, ample, x), must(ample.MinBudget(ebbtest.Specs(ample, x)))
	if p.Heap < 8*ebb.MiB || minimum < p.Heap {
		t.Fatalf("the heap is charged %d, in a minimum budget of %d", p.Heap, minimum)
	}
	rt := newRuntime(t, minimum)
	model := load(t, rt, g)
	for range 3 {
		must(ebbtest.Run(t, rt, model, x))
	}
	if s := rt.Stats(); s.Peak != minimum || s.PlanMisses != 1 {
		t.Errorf("the peak is %d in %d, after %d plans", s.Peak, minimum, s.PlanMisses)
	}
	if err := model.Close(); err != nil || rt.Stats().Used != 0 {
		t.Errorf("the closed model leaves %d bytes, with error %v", rt.Stats().Used, err)
	}
	short := newRuntime(t, minimum-1)
	_, err := ebbtest.Run(t, short, load(t, short, g), x)
	expectIs(t, err, ebb.ErrTooLarge)
}

func TestCachedPlansAreChargedBoundedAndEvicted(t *testing.T) {
	const budget = 32 * ebb.MiB
	rt := newRuntime(t, budget, ebb.WithWait(0))
	model := load(t, rt, chain(200))
	for size := range 200 {
		must(model.Plan(map[string]ebb.Spec{"x": {Shape: []int{1 + size}}}))
	}
	full := rt.Stats()
	if full.Used == 0 || full.Used > budget/16 || full.Plans == 200 {
		t.Fatalf("%d plans are cached, and charged %d", full.Plans, full.Used)
	}
	must(0, ebb.Full[uint8](newScope(t, rt), 0, budget).Err())
	if left := rt.Stats().Plans; left == 0 || left >= full.Plans {
		t.Errorf("pressure left %d of %d plans", left, full.Plans)
	}
}

func TestALargePlanStaysCachedBesideEagerOperations(t *testing.T) {
	rt := newRuntime(t, 64*ebb.MiB)
	model, s := load(t, rt, chain(2600)), newScope(t, rt)
	x := ebb.Full[float32](s, 1, 4)
	round := func() int64 {
		must(model.Call(s, s.Tanh(s.Exp(s.Abs(s.Neg(x))))))
		return rt.Stats().PlanMisses
	}
	if first, second := round(), round(); second != first {
		t.Errorf("the second round made %d plans", second-first)
	}
}

func TestCallersOfALargeGraphDoNotBlockEachOtherByPayingForPlans(t *testing.T) {
	// The budget holds the charge for planning twice, but then no run.
	const rows, columns = 256, 1024
	g := chain(2000)
	g.Outputs[0] = g.Add("Tile", nil, g.Outputs[0], op.Ints(rows, 1))
	p := planFor(t, load(t, newRuntime(t, ebb.GiB), g), tensor.NewDense(tensor.Float32, tensor.Shape{1, columns}))
	if p.Heap == 0 {
		t.Fatal("the graph is too small to be charged")
	}
	synctest.Test(t, func(t *testing.T) {
		rt := newRuntime(t, p.Peak+256*ebb.KiB, ebb.WithWait(time.Hour), ebb.WithThreads(1))
		model := load(t, rt, g)
		var callers sync.WaitGroup
		for i := range 6 {
			callers.Go(func() {
				s := rt.Scope(t.Context())
				_, err := model.Call(s, ebb.Full[float32](s, 1, 1, columns-i))
				if err := errors.Join(err, s.Close()); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if delay := rt.Stats().Delay; delay > 0 {
			t.Errorf("callers waited for %v while nothing ran", delay)
		}
	})
}

func TestADeadlockFailsAtOnceBesideAChargedGraph(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := newRuntime(t, 16*ebb.MiB, ebb.WithWait(time.Hour), ebb.WithThreads(1), ebb.WithSynchronous())
		load(t, rt, chain(12_000))
		charged := rt.Stats().Used
		if charged < 2*ebb.MiB {
			t.Fatalf("the graph is charged only %d", charged)
		}
		// Each scope's second tensor would fit beside the first of both, if it were not for the graph.
		size, scopes := int(16*ebb.MiB-charged/2)/3, []*ebb.Scope{rt.Scope(t.Context()), rt.Scope(t.Context())}
		for _, s := range scopes {
			must(0, ebb.Full[uint8](s, 0, size).Err())
		}
		errs, began := make(chan error), time.Now()
		for _, s := range scopes {
			go func() { errs <- errors.Join(ebb.Full[uint8](s, 0, size).Err(), s.Close()) }()
		}
		first, second := <-errs, <-errs
		expectIs(t, errors.Join(first, second), ebb.ErrBusy)
		if waited := time.Since(began); waited > 0 || first != nil && second != nil {
			t.Errorf("after %v the errors are %v and %v, want one at once", waited, first, second)
		}
	})
}
