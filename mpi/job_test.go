package mpi_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/ranks"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/rankstest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

const tokens, classes = 6, 3

// A job trains a classifier of short texts. Its table gets a sparse gradient, its layers fill several
// buckets, and its last bias has fewer elements than some groups have ranks.
type job struct {
	config     optim.Config
	batches    []int // the size of each whole batch
	vocabulary int   // 200 if it is 0
	middle     func(*nn.Net) nn.Layer
	options    func(rank int) []ebb.Option
}

// A trainee is one rank of a job.
type trainee struct {
	job
	group     *ebb.Group
	rt        *ebb.Runtime
	scope     *ebb.Scope
	net       *nn.Net
	loss      *ebb.Program
	optimizer *optim.Optimizer
}

func (j job) open(group *ebb.Group) *trainee {
	options := []ebb.Option{ebb.WithGroup(group), ebb.WithThreads(1), ebb.WithBudget(256 * ebb.MiB)}
	if j.options != nil {
		options = append(options, j.options(group.Rank())...)
	}
	if j.vocabulary == 0 {
		j.vocabulary = 200
	}
	r := &trainee{job: j, group: group, rt: ebbtest.Must(ebb.New(options...))}
	r.scope, r.net = r.rt.Scope(context.Background()), nn.New(r.rt, 1)
	layers := []nn.Layer{r.net.Embedding(j.vocabulary, 32), r.net.Linear(32, 130), nn.Tanh}
	for range 3 {
		layers = append(layers, nn.Residual(nn.Sequential(r.net.LayerNorm(130), r.net.Linear(130, 130), nn.GELU), nil))
	}
	layers = append(layers, func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor { return p.Reshape(p.Mean(x, 1), -1, 130) })
	if j.middle != nil {
		layers = append(layers, j.middle(r.net))
	}
	r.loss = r.net.Objective(nn.Sequential(append(layers, r.net.Linear(130, classes))...), nn.CrossEntropy)
	r.optimizer = ebbtest.Must(optim.New(r.rt, r.net.Parameters(), j.config))
	return r
}

func (r *trainee) close(t *testing.T) {
	if err := errors.Join(r.optimizer.Close(), r.net.Close(), r.scope.Close(), r.rt.Close()); err != nil {
		t.Errorf("rank %d: %v", r.group.Rank(), err)
	}
}

// batch returns this rank's part of the batch for a step, marked to be released.
func (r *trainee) batch(step, size int) []*ebb.Tensor {
	random := rand.New(rand.NewPCG(uint64(step), 0))
	texts, labels := make([]int64, size*tokens), make([]int64, size)
	for i := range texts {
		texts[i], labels[i/tokens] = int64(random.IntN(2*r.vocabulary)-r.vocabulary), int64(random.IntN(classes))
	}
	first, end := size*r.group.Rank()/r.group.Size(), size*(r.group.Rank()+1)/r.group.Size()
	return []*ebb.Tensor{
		ebb.FromSlice(r.scope, texts[first*tokens:end*tokens], end-first, tokens).Move(),
		ebb.FromSlice(r.scope, labels[first:end], end-first).Move(),
	}
}

func (r *trainee) step(batch []*ebb.Tensor) (float32, error) {
	results, err := r.optimizer.Step(r.scope, r.loss, batch...)
	if err != nil {
		return 0, err
	}
	return ebbtest.Must(ebb.ToSlice[float32](results[0].Move()))[0], nil
}

func (r *trainee) weights() (all []float32) {
	tensors := r.net.Tensors()
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		all = append(all, ebbtest.Must(ebb.ToSlice[float32](tensors[name]))...)
	}
	return all
}

// An outcome is what one rank ends with.
type outcome struct {
	losses, weights []float32
	peak, sent      int64
}

// train takes the steps that are left.
func (r *trainee) train(t *testing.T) (o outcome) {
	for step := r.optimizer.Steps(); step < len(r.batches); step++ {
		loss, err := r.step(r.batch(step, r.batches[step]))
		if err != nil {
			t.Errorf("rank %d, step %d: %v", r.group.Rank(), step, err)
			break
		}
		o.losses = append(o.losses, loss)
	}
	o.weights, o.peak, o.sent = r.weights(), r.rt.Stats().Peak, (*ranks.Group)(r.group).Stats().SentBytes
	return o
}

// each calls do on every rank of a job.
func each[T any](t *testing.T, j job, size int, do func(*trainee) T) []T {
	return rankstest.Run(t, size, func(group *ebb.Group) T {
		r := j.open(group)
		defer r.close(t)
		return do(r)
	})
}

// run trains, checks that all ranks end with the same bits, and returns the outcome of rank 0.
func (j job) run(t *testing.T, size int) outcome {
	t.Helper()
	outcomes := each(t, j, size, func(r *trainee) outcome { return r.train(t) })
	for _, o := range outcomes[1:] {
		checkSameBits(t, "two ranks", o, outcomes[0])
	}
	return outcomes[0]
}

func checkSameBits(t *testing.T, what string, got, want outcome) {
	t.Helper()
	if !slices.Equal(got.losses, want.losses) || !slices.Equal(got.weights, want.weights) {
		t.Errorf("%s differ: the losses are %v and %v", what, got.losses, want.losses)
	}
}
