package mpi_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cuda"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/rankstest"
	"github.com/ebb/ebb/internal/testing/standin"
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

// A large epsilon keeps Adam from magnifying the rounding errors of gradients that are nearly zero.
var adam = optim.Config{Method: optim.AdamW{Epsilon: 1e-3}, Rate: 0.01, WeightDecay: 0.1}

// The batches are even, uneven, too small for all ranks to have an example, and then large enough to outgrow the room for sparse rows.
var unevenBatches = []int{12, 7, 2, 1, 21, 12}

func TestRanksTakeTheStepsOfOneProcess(t *testing.T) {
	for name, config := range map[string]optim.Config{
		"plain":        {Rate: 0.1},
		"decay":        {Rate: 0.1, WeightDecay: 0.1, ClipValue: 0.01},
		"clipped":      {Rate: 0.5, ClipNorm: 0.1},
		"momentum":     {Method: optim.SGD{Momentum: 0.8, Nesterov: true}, Rate: 0.05, ClipNorm: 0.5},
		"AdamW":        adam,
		"with RMSProp": {Method: optim.RMSProp{Epsilon: 1e-2}, Rate: 0.001},
	} {
		if testing.Short() && name != "plain" && name != "AdamW" {
			continue
		}
		j := job{config: config, batches: unevenBatches}
		want := j.run(t, 1)
		for size := 2; size <= 4; size++ {
			got, what := j.run(t, size), fmt.Sprintf("%s on %d ranks", name, size)
			ebbtest.Near(t, what+": losses", got.losses, want.losses, 2e-5)
			ebbtest.Near(t, what+": weights", got.weights, want.weights, 2e-5)
		}
	}
}

func TestEachRanksBudgetChangesNoBit(t *testing.T) {
	configs := []optim.Config{adam, {Rate: 0.1, ClipNorm: 0.1}}
	if testing.Short() {
		configs = configs[:1]
	}
	for _, config := range configs {
		j := job{config: config, batches: []int{384, 384}}
		want := j.run(t, 3)
		j.options = func(int) []ebb.Option { return []ebb.Option{ebb.WithBudget(want.peak / 3)} }
		least := each(t, j, 3, func(r *trainee) int64 {
			_, err := r.optimizer.Plan(r.scope, r.loss, r.batch(0, 384)...)
			refusal, _ := errors.AsType[*mem.Error](err)
			return refusal.Need
		})
		j.options = func(rank int) []ebb.Option {
			return []ebb.Option{ebb.WithBudget([]int64{(least[0] + want.peak) / 2, 4 * want.peak, least[2]}[rank])}
		}
		recomputed := each(t, j, 3, func(r *trainee) int {
			plan := ebbtest.Must(r.optimizer.Plan(r.scope, r.loss, r.batch(0, 384)...))
			checkSameBits(t, "runs in loose and tight budgets", r.train(t), want)
			return plan.Recomputed
		})
		if recomputed[1] > 0 || recomputed[2] == 0 {
			t.Errorf("the ranks recompute %v operators, so their plans do not differ", recomputed)
		}
	}
}

func TestStateIsSharded(t *testing.T) {
	stateLen := func(r *trainee) (count int) {
		_, momenta, squares := r.optimizer.State()
		for _, x := range append(momenta, squares...) {
			count += len(ebbtest.Must(ebb.ToSlice[float32](x)))
		}
		return count
	}
	whole, sum := each(t, job{config: adam}, 1, stateLen)[0], 0
	for rank, count := range each(t, job{config: adam}, 4, stateLen) {
		sum += count
		if count > whole*3/10 {
			t.Errorf("rank %d has %d of %d numbers", rank, count, whole)
		}
	}
	if sum != whole {
		t.Errorf("the shards have %d numbers, and the state %d", sum, whole)
	}
}

func TestATablesGradientStaysSparse(t *testing.T) {
	const rows, tableBytes = 100_000, 100_000 * 32 * 4
	small, large := job{config: optim.Config{Rate: 0.1, ClipNorm: 1}, batches: []int{8}}, job{vocabulary: rows}
	large.config, large.batches = small.config, small.batches
	a, b := small.run(t, 2), large.run(t, 2)
	if more := b.sent - a.sent; more > tableBytes/100 {
		t.Errorf("a table of %d bytes makes a step send %d more", tableBytes, more)
	}
	if more := b.peak - a.peak - tableBytes; more > tableBytes/100 {
		t.Errorf("a table of %d bytes takes %d more beside it", tableBytes, more)
	}
}

// On six ranks, sending each rank's rows to all the others would be five times a table that the batch covers.
func TestManyRanksSendATableAboutTwice(t *testing.T) {
	const tableBytes = 100 * 32 * 4
	j := job{config: optim.Config{Rate: 0.1, ClipNorm: 0.1}, batches: []int{300}, vocabulary: 100}
	got, dense := j.run(t, 6), job{config: j.config, batches: j.batches, vocabulary: 1}.run(t, 6)
	ebbtest.Near(t, "weights", got.weights, j.run(t, 1).weights, 2e-5)
	if more := got.sent - dense.sent; more > 2*tableBytes {
		t.Errorf("a table of %d bytes makes a step send %d more", tableBytes, more)
	}
}

func TestTheDefaultsAreDividedAmongTheRanksOfAMachine(t *testing.T) {
	defaults := func(group *ebb.Group) (config run.Config) {
		rt := ebbtest.Must(ebb.New(ebb.WithGroup(group), func(s *settings.Settings) { s.Adjust = func(rt *run.Runtime) { config = rt.Config } }))
		ebbtest.Check(t, rt.Close())
		return config
	}
	alone, shared := defaults(nil), rankstest.Run(t, 4, defaults)[3]
	if shared.Budget > alone.Budget/3 || shared.Budget < alone.Budget/12 || shared.Threads != max(alone.Threads/4, 1) { // free memory varies
		t.Errorf("one process gets %d bytes and %d threads, and one of four %d and %d", alone.Budget, alone.Threads, shared.Budget, shared.Threads)
	}
}

func TestBucketsAreSentAndFreedDuringTheBackwardPass(t *testing.T) {
	var steps [2][]string
	j := job{config: adam, batches: []int{8}, options: func(rank int) []ebb.Option {
		return []ebb.Option{func(s *settings.Settings) {
			s.Observe = func(step *plan.Step, _ time.Duration) { steps[rank] = append(steps[rank], step.Name) }
		}}
	}}
	j.run(t, 2)
	text := strings.Join(steps[0], " ")
	backward := text[:strings.LastIndex(text, "MatMul")]
	for _, name := range []string{"ReduceScatterStart", "ReduceScatterWait", "Update", "AllGatherStart"} {
		if strings.Count(backward, name) < 2 {
			t.Errorf("%s does not come twice before the last product: %s", name, text)
		}
	}

	j.options = nil
	early := j.run(t, 2)
	j.options = func(int) []ebb.Option {
		return []ebb.Option{func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableReleasePriority }}
	}
	late := j.run(t, 2)
	checkSameBits(t, "early and late release", early, late)
	if early.peak >= late.peak {
		t.Errorf("the peak is %d with early release, and %d without", early.peak, late.peak)
	}
}

// Each rank normalises its own part, and the running mean is that of the whole batch.
func TestRunningStatisticsAreAveraged(t *testing.T) {
	j := job{batches: []int{7, 2}, middle: func(n *nn.Net) nn.Layer { return n.BatchNorm(130) }}
	runningMean := func(r *trainee) []float32 {
		r.train(t)
		return ebbtest.Must(ebb.ToSlice[float32](r.net.Tensors()["batchnorm0.running_mean"]))
	}
	ebbtest.Near(t, "the running mean", each(t, j, 3, runningMean)[1], each(t, j, 1, runningMean)[0], 1e-5)
	j.config.Rate = 0.1
	j.run(t, 3)
}

func TestRanksDropDifferentElements(t *testing.T) {
	dropped := func(r *trainee) []float32 {
		return ebbtest.Must(ebb.ToSlice[float32](r.scope.Dropout(ebb.Full[float32](r.scope, 1, 64), 0.5)))
	}
	masks := each(t, job{}, 2, dropped)
	if slices.Equal(masks[0], masks[1]) || !slices.Equal(masks[0], each(t, job{}, 1, dropped)[0]) {
		t.Errorf("rank 0 should drop what one process does, and rank 1 something else: %v", masks)
	}
	job{config: adam, batches: unevenBatches, middle: func(*nn.Net) nn.Layer { return nn.Dropout(0.3) }}.run(t, 3)
}

func TestGivenGradientsAreAveragedByWeight(t *testing.T) {
	for _, got := range rankstest.Run(t, 3, func(group *ebb.Group) []float32 {
		rt, s := ebbtest.Open(t, ebb.MiB, ebb.WithGroup(group))
		p := ebb.FromSlice(s, []float32{10, 20}, 2)
		optimizer := ebbtest.Must(optim.New(rt, []*ebb.Tensor{p}, optim.Config{Rate: 1}))
		defer optimizer.Close()
		gradient := [][]float32{{4, 8}, {1e30, 1e30}, {8, 0}}[group.Rank()]
		ebbtest.Check(t, optimizer.ApplyWeighted(s, []float64{3, 0, 1}[group.Rank()], ebb.FromSlice(s, gradient, 2).Move()))
		return ebbtest.Must(ebb.ToSlice[float32](p))
	}) {
		ebbtest.Near(t, "the parameter", got, []float32{5, 14}, 0)
	}
}

// The table's gradient is sparse on one rank and dense on the other.
func TestRanksWhoseGraphsDifferStillAgree(t *testing.T) {
	for _, got := range rankstest.Run(t, 2, func(group *ebb.Group) []float32 {
		rt, s := ebbtest.Open(t, ebb.MiB, ebb.WithGroup(group))
		table := ebb.FromSlice(s, make([]float32, 128), 64, 2)
		loss := rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
			if group.Rank() == 0 {
				return []*ebb.Tensor{s.Sum(s.Gather(table, 0, in[0]))}, nil
			}
			return []*ebb.Tensor{s.Sum(table)}, nil
		})
		defer loss.Close()
		optimizer := ebbtest.Must(optim.New(rt, []*ebb.Tensor{table}, optim.Config{Rate: 1}))
		defer optimizer.Close()
		ebbtest.Must(optimizer.Step(s, loss, ebb.FromSlice(s, []int32{1}, 1).Move()))
		return ebbtest.Must(ebb.ToSlice[float32](table))[:6]
	}) {
		ebbtest.Near(t, "the table", got, []float32{-0.5, -0.5, -1, -1, -0.5, -0.5}, 0)
	}
}

func TestAGPUSendsThroughHostCopies(t *testing.T) {
	folder, _ := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	j := job{config: adam, batches: []int{7, 1}}
	j.config.ClipNorm = 0.5
	want := j.run(t, 1)
	j.options = func(rank int) []ebb.Option {
		if rank == 0 {
			return nil
		}
		return []ebb.Option{cuda.WithDevice(0)}
	}
	ebbtest.Near(t, "weights", j.run(t, 2).weights, want.weights, 1e-4)
}
