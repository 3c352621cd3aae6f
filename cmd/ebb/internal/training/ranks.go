package training

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// This file is how the processes of a job decide things together. All call these methods in the same order,
// except that one which has failed calls agree in place of whatever the others call next, which then fails.

// vote returns, for each question, whether any process says yes.
func (j *Job) vote(answers ...bool) ([]bool, error) {
	counts := make([]float64, len(answers))
	for i, yes := range answers {
		if yes {
			counts[i] = 1
		}
	}
	err := j.Group.Sum(counts)
	for i, count := range counts {
		answers[i] = count > 0
	}
	return answers, err
}

// agree returns an error on every process if any has one, so that all of them take the same way.
func (j *Job) agree(err error) error {
	return (*ranks.Group)(j.Group).Agree("checking for errors", err, ebb.ErrNotFinite)
}

// endsJob reports whether an error means that some process has gone. Nothing can be saved then, since each
// holds a part of the optimizer's state.
func endsJob(err error) bool { return ranks.Final(err) }

// descend takes a step on one batch, and returns the mean loss. It takes none if the whole batch has no weight,
// and then reports false.
func (t *training) descend(batch Batch) (loss float64, stepped bool, err error) {
	weighs, err := t.vote(batch.Weight > 0)
	if err != nil || !weighs[0] {
		return 0, false, err
	}
	results, err := t.optimizer.StepWeighted(t.scope, t.loss, batch.Weight, batch.Tensors...)
	if err != nil {
		return 0, false, err
	}
	loss, err = number(results...)
	return loss, true, err
}
