package mpi_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/ranks"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/rankstest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

func TestAStepThatFailsOnOneRankHappensOnNone(t *testing.T) {
	j := job{config: adam, batches: []int{6, 6}, middle: func(n *nn.Net) nn.Layer { return n.BatchNorm(130) }}
	j.options = func(int) []ebb.Option { return []ebb.Option{ebb.WithBudget(4 * ebb.MiB)} }
	want := j.run(t, 3)
	for name, c := range map[string]struct {
		spoil func(r *trainee, batch []*ebb.Tensor) error
		kind  error
		words string
	}{
		"a bad label": {words: "out of range", spoil: func(r *trainee, batch []*ebb.Tensor) error {
			_, err := r.step([]*ebb.Tensor{batch[0], ebb.FromSlice(r.scope, []int64{0, 99}, 2)})
			return err
		}},
		"too little memory": {kind: ebb.ErrTooLarge, spoil: func(r *trainee, _ []*ebb.Tensor) error {
			_, err := r.step(r.batch(0, 30_000))
			return err
		}},
		"a loss that is not finite": {kind: ebb.ErrNotFinite, spoil: func(r *trainee, batch []*ebb.Tensor) error {
			infinite := r.rt.Trace(func(s *ebb.Scope, in ...*ebb.Tensor) ([]*ebb.Tensor, error) {
				results, err := r.loss.Call(s, in...)
				return []*ebb.Tensor{s.Mul(results[0], ebb.Full(s, float32(math.Inf(1))))}, err
			})
			defer infinite.Close()
			_, err := r.optimizer.Step(r.scope, infinite, batch...)
			return err
		}},
		"cancellation": {kind: context.Canceled, spoil: func(r *trainee, batch []*ebb.Tensor) error {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			s := r.rt.Scope(ctx)
			defer s.Close()
			_, err := r.optimizer.Step(s, r.loss, batch...)
			return err
		}},
		"a negative weight": {words: "from 0 up", spoil: func(r *trainee, batch []*ebb.Tensor) error {
			_, err := r.optimizer.StepWeighted(r.scope, r.loss, -1, batch...)
			return err
		}},
		"another call": {words: "out of step", spoil: func(r *trainee, _ []*ebb.Tensor) error { return r.group.Sum([]float64{1}) }},
	} {
		each(t, j, 3, func(r *trainee) error {
			first := ebbtest.Must(r.step(r.batch(0, 6)))
			before, batch := r.weights(), r.batch(1, 6)
			var err error
			if r.group.Rank() == 1 {
				err = c.spoil(r, batch)
			} else {
				_, err = r.step(batch)
			}
			if err == nil || c.kind != nil && !errors.Is(err, c.kind) || !slices.Equal(r.weights(), before) {
				t.Errorf("%s: rank %d got the error %v, or changed its weights", name, r.group.Rank(), err)
			}
			ebbtest.Says(t, err, c.words)
			got := r.train(t)
			got.losses = slices.Insert(got.losses, 0, first)
			checkSameBits(t, "runs with and without "+name, got, want)
			return nil
		})
	}
}

func TestRanksMustStartAlike(t *testing.T) {
	for words, differ := range map[string]func(*trainee){
		"with the checksum": func(r *trainee) {
			ebbtest.Check(t, r.scope.CopyTo(r.net.Parameters()[2], ebb.Full[float32](r.scope, 1)))
		},
		"optimizers' settings": func(r *trainee) { r.optimizer.SetSteps(5) },
	} {
		for _, err := range each(t, job{config: adam}, 2, func(r *trainee) error {
			if r.group.Rank() == 1 {
				differ(r)
			}
			_, err := r.step(r.batch(0, 4))
			return err
		}) {
			ebbtest.Says(t, err, words)
		}
	}
}

func TestABatchWithNoExamplesIsRefused(t *testing.T) {
	for _, err := range each(t, job{config: optim.Config{Rate: 1}}, 2, func(r *trainee) error {
		_, err := r.step(r.batch(0, 0))
		return err
	}) {
		ebbtest.Says(t, err, "no rank has any examples")
	}
}

func TestARankThatLeavesEarlyEndsTheOthersWait(t *testing.T) {
	errs := rankstest.Run(t, 3, func(group *ebb.Group) error {
		if group.Rank() == 2 {
			return nil
		}
		return group.Sum([]float64{1})
	})
	ebbtest.Says(t, errs[0], "rank 2 is leaving")
}

// The run frees its buffers while a bucket is on its way, which ebbcheck and the race detector would notice if the transfer went on.
func TestARankThatFailsInMidStepBreaksTheGroup(t *testing.T) {
	j := job{config: adam, options: func(rank int) []ebb.Option {
		return []ebb.Option{func(s *settings.Settings) {
			s.Observe = func(step *plan.Step, _ time.Duration) {
				if rank == 1 && step.Name == "AllGatherStart" {
					panic("a faulty kernel")
				}
			}
		}}
	}}
	var all sync.WaitGroup
	for _, transport := range ranks.InProcess(2) {
		all.Go(func() {
			group := (*ebb.Group)(ebbtest.Must(ranks.Join(transport, time.Second)))
			r := j.open(group)
			_, err := r.step(r.batch(0, 4))
			r.close(t)
			if !errors.Is(err, ebb.ErrGroupBroken) || !errors.Is(group.Close(), ebb.ErrGroupBroken) {
				t.Errorf("rank %d: %v", group.Rank(), err)
			}
			ebbtest.Says(t, err, []string{"rank 1 has not answered", "a faulty kernel"}[group.Rank()])
		})
	}
	all.Wait()
}
