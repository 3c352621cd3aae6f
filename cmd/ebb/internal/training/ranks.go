package training

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/optim"
)

// Group is the processes that run a job together. Every process calls its methods in the same order.
type Group interface {
	// Rank is this process's number, from 0 to below Size. Only rank 0 prints and writes.
	Rank() int
	Size() int
	// Sum replaces each value by its sum over the processes.
	Sum(values []float64) error
	// Match fails on every process unless all have the same settings.
	Match(settings map[string]string) error
}

// alone is the group of a job that has one process.
type alone struct{}

func (alone) Rank() int                     { return 0 }
func (alone) Size() int                     { return 1 }
func (alone) Sum([]float64) error           { return nil }
func (alone) Match(map[string]string) error { return nil }

// newOptimizer returns the optimizer of this process.
func (j *Job) newOptimizer(rt *ebb.Runtime, parameters []*ebb.Tensor, config optim.Config) (*optim.Optimizer, error) {
	return optim.New(rt, parameters, config)
}

// descend takes a step on one batch, and returns the mean loss. It takes none if the batch has no weight,
// and then reports false.
func (t *training) descend(batch Batch) (loss float64, stepped bool, err error) {
	if batch.Weight == 0 {
		return 0, false, nil
	}
	results, err := t.optimizer.Step(t.scope, t.loss, batch.Tensors...)
	if err != nil {
		return 0, false, err
	}
	loss, err = number(results[0])
	return loss, true, err
}

// applyAccumulated takes a step on mean gradients, given the weight of the batches that this process took them from.
func (t *training) applyAccumulated(gradients []*ebb.Tensor, _ float64) error {
	return t.optimizer.Apply(t.scope, gradients...)
}

// saveCheckpoint is called on every process.
func (t *training) saveCheckpoint() error {
	if t.Group.Rank() != 0 {
		return nil
	}
	return t.state().Save(t.Checkpoint)
}
