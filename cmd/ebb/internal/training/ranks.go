package training

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run"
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
	return (*ranks.Group)(j.Group).Agree("checking for errors", err, ebb.ErrNotFinite, errDiverged)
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

// matchProcesses checks that all processes have the same model, examples and settings.
func (t *training) matchProcesses() error {
	if t.Group.Size() == 1 {
		return nil
	}
	weights, err := t.weightsDigest()
	if err := t.agree(errors.Join(err, t.identify())); err != nil {
		return err
	}
	o := t.Optimizer
	settings := map[string]string{
		"weights":                                weights,
		"batches":                                t.batches.Order(),
		"optimizer":                              fmt.Sprintf("%T%+v, rate %v, weight decay %v, clipping %v", o.Method, o.Method, o.Rate, o.WeightDecay, o.ClipNorm),
		"steps":                                  fmt.Sprintf("%d, with a warm-up of %d and %v of the rate in the last", t.steps, t.Warmup, t.schedule(t.steps-1)),
		"seed":                                   fmt.Sprint(t.Seed),
		"files":                                  fmt.Sprintf("output %t, checkpoint %t", t.Output != "", t.Checkpoint != ""),
		"the checkpoint is there to resume from": fmt.Sprint(t.from.exists()),
		"validation":                             fmt.Sprint(t.validation != nil),
	}
	maps.Copy(settings, t.identity)
	return t.Group.Match(settings)
}

// matchTrainedWeights checks that all processes have ended with the same bits. They do unless a machine or the network is faulty.
func (t *training) matchTrainedWeights() error {
	if t.Group.Size() == 1 {
		return nil
	}
	weights, err := t.weightsDigest()
	if err != nil {
		return err
	}
	return t.Group.Match(map[string]string{"weights after training": weights})
}

func (t *training) weightsDigest() (string, error) {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(t.model.Weights)) {
		if err := (*run.Tensor)(t.model.Weights[name]).WriteBytes(hash); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16]), nil
}
