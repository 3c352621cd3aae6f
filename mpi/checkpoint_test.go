package mpi_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebb/ebb/checkpoint"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/nn"
)

func (r *trainee) state() checkpoint.Training {
	return checkpoint.Training{Weights: r.net.Tensors(), Optimizer: r.optimizer, Runtime: r.rt}
}

func TestACheckpointResumesOnAnyNumberOfRanks(t *testing.T) {
	file, again := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "again")
	whole := job{config: adam, batches: []int{7, 8, 9, 5}, vocabulary: 7000} // a shard of the table is sent in several pieces
	half := whole
	half.batches = half.batches[:2]
	want := whole.run(t, 3)
	want.losses = want.losses[2:]
	each(t, half, 3, func(r *trainee) error {
		r.train(t)
		ebbtest.Check(t, r.state().Save(file))
		return nil
	})
	for _, size := range []int{1, 2, 3, 4} {
		got := each(t, whole, size, func(r *trainee) outcome {
			ebbtest.Check(t, r.state().Load(file))
			ebbtest.Check(t, r.state().Save(again))
			return r.train(t)
		})[size-1]
		if !bytes.Equal(ebbtest.Must(os.ReadFile(file)), ebbtest.Must(os.ReadFile(again))) {
			t.Errorf("%d ranks save another file than they have loaded", size)
		}
		ebbtest.Near(t, fmt.Sprint("the weights on ", size), got.weights, want.weights, 2e-5)
		if size == 3 {
			checkSameBits(t, "a straight run and a resumed one", got, want)
		}
	}
}

func TestRanksGoOnAfterASaveThatFailed(t *testing.T) {
	j := job{config: adam, batches: []int{4}, middle: func(*nn.Net) nn.Layer { return nn.Dropout(0.5) }}
	want, file := j.run(t, 2), filepath.Join(t.TempDir(), "missing", "checkpoint")
	each(t, j, 2, func(r *trainee) error {
		ebbtest.Says(t, r.state().Save(file), "missing")
		checkSameBits(t, "runs with and without the save", r.train(t), want)
		return nil
	})
}
