package ebb_test

import (
	"flag"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

var seedCount = flag.Uint64("seeds", 120, "how many random graphs or programs to try; a sixth with -short")

func seeds() uint64 {
	if testing.Short() {
		return *seedCount / 6
	}
	return *seedCount
}

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	t.Helper()
	for seed := range seeds() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed) })
	}
}

func TestRandomGraphsMatchTheReference(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		g, inputs := graphtest.Random(seed, 6+int(seed%4)*7)
		want := must(graphtest.Reference(g, inputs))
		for _, isa := range kernel.Available() {
			t.Setenv("EBB_ISA", isa.Name)
			rt := newRuntime(t, ebb.GiB, ebb.WithThreads(1+int(seed%3)))
			got, err := ebbtest.Run(t, rt, load(t, rt, g), inputs...)
			for i := 0; err == nil && i < len(want); i++ {
				err = graphtest.Compare(got[i], want[i], 2e-4)
			}
			if err != nil {
				t.Fatalf("%s: %v\n%v", isa.Name, err, g)
			}
		}
	})
}

func TestMovedInputsGiveTheSameResults(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		g, inputs := graphtest.Random(seed, 8)
		rt := newRuntime(t, ebb.GiB)
		model, s, moved := load(t, rt, g), newScope(t, rt), ebb.Inputs{}
		want := must(ebbtest.Run(t, rt, model, inputs...))
		for i, p := range model.Inputs() {
			moved[p.Name] = ebbtest.Upload(s, inputs[i]).Move()
		}
		outputs := must(model.Run(s, moved))
		for i, p := range model.Outputs() {
			if err := graphtest.Compare(must(ebbtest.Download(outputs[p.Name])), want[i], 0); err != nil {
				t.Error(err)
			}
		}
		expectIs(t, moved["x0"].Err(), ebb.ErrReleased)
	})
}

// checkBudgets holds a model to the promises about its budget, from one byte below the least
// up to plenty. It returns the results, and the plans that it met.
func checkBudgets(t *testing.T, g *graph.Graph, inputs ...*tensor.Dense) (want []*tensor.Dense, plans []*ebb.Plan) {
	t.Helper()
	return checkBudgetsWith(t, ebb.WithPrecision(ebb.PrecisionFloat32), g, inputs...)
}

func checkBudgetsWith(t *testing.T, option ebb.Option, g *graph.Graph, inputs ...*tensor.Dense) (want []*tensor.Dense, plans []*ebb.Plan) {
	t.Helper()
	roomy := newRuntime(t, ebb.GiB, option)
	model := load(t, roomy, g)
	least, most := must(model.MinBudget(ebbtest.Specs(model, inputs...))), planFor(t, model, inputs...).Peak
	want = must(ebbtest.Run(t, roomy, model, inputs...))
	for _, part := range []float64{0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.99, 1} {
		budget := least + int64(part*float64(most-least))
		rt := newRuntime(t, budget, option, ebb.WithWait(0))
		model := load(t, rt, g)
		p := planFor(t, model, inputs...)
		for range 2 {
			if got, err := ebbtest.Run(t, rt, model, inputs...); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("in %d bytes: error %v, or other bits\n%v%v", budget, err, p, g)
			}
		}
		if peak := rt.Stats().Peak; !p.Exact || peak != p.Peak || part == 0 && peak != least {
			t.Errorf("peaked at %d in %d bytes, where the least is %d\n%v", peak, budget, least, p)
		}
		closeClean(t, rt)
		plans = append(plans, p)
	}
	short := newRuntime(t, least-1, option, func(s *settings.Settings) {
		s.Observe = func(step *plan.Step, _ time.Duration) { t.Errorf("%s ran in too small a budget", step.Name) }
	})
	_, err := ebbtest.Run(t, short, load(t, short, g), inputs...)
	expectIs(t, err, ebb.ErrTooLarge)
	return want, plans
}

func checkMinimum(t *testing.T, g *graph.Graph, inputs ...*tensor.Dense) []*tensor.Dense {
	t.Helper()
	results, _ := checkBudgets(t, g, inputs...)
	return results
}

func TestRandomGraphsGiveTheSameBitsInEveryBudget(t *testing.T) {
	var measures strings.Builder
	eachSeed(t, func(t *testing.T, seed uint64) {
		g, inputs := graphtest.Random(seed, []int{10, 40, 40, 40, 60, 110}[seed%6])
		if !pages.OffHeap && seed%6 == 5 {
			t.Skip("too slow on the portable kernels")
		}
		_, plans := checkBudgets(t, g, inputs...)
		fmt.Fprint(&measures, plans)
	})
	for _, measure := range []string{"another order", "from the file", "along axis 0", "along axis 1", "along axis 2", "along axis 3"} {
		if !strings.Contains(measures.String(), measure) && seeds() >= 100 {
			t.Errorf("no plan says %q, so the test did not try that", measure)
		}
	}
}
