package training

import (
	"context"
	"fmt"
	"math"
)

// Score is how well the model does on the validation examples.
type Score struct {
	Epoch int `json:"epoch"`
	Step  int `json:"step"`
	// Loss is nil if it is not finite, and Accuracy if the task has none.
	Loss     *float64 `json:"loss"`
	Accuracy *float64 `json:"accuracy,omitempty"`
}

func (s Score) String() string {
	text := "validation loss not finite"
	if s.Loss != nil {
		text = fmt.Sprintf("validation loss %.5g", *s.Loss)
	}
	if s.Accuracy != nil {
		text += fmt.Sprintf(", accuracy %.4f", *s.Accuracy)
	}
	return text
}

// validateIfDue validates after each epoch and after the last step, and saves the model if it is the best so far.
func (t *training) validateIfDue(ctx context.Context) error {
	if t.validation == nil || t.validated >= t.done || t.done%t.stepsInEpoch != 0 && t.done < t.steps {
		return nil
	}
	t.freeGarbageIfFull()
	score, err := t.validate(ctx)
	t.freeGarbageIfFull()
	if err != nil {
		return err
	}
	t.Validated(score)
	t.log.addScore(score)
	if score.Loss != nil && (t.best == nil || *score.Loss < *t.best.Loss) {
		if err := t.saveOutput(); err != nil {
			return err
		}
		t.best = &score
	}
	t.validated = t.done
	return nil
}

// totals are sums over batches. Each batch's mean is multiplied by its weight.
type totals struct{ weight, loss, right, judged float64 }

func (t *training) validate(ctx context.Context) (Score, error) {
	var sum totals
	t.validation.Seek(0)
	for range t.validation.Batches() {
		if err := t.evaluateNext(&sum); err != nil {
			return Score{}, t.agree(fmt.Errorf("validation: %w", err))
		}
		interrupted, err := t.vote(ctx.Err() != nil)
		switch {
		case err != nil:
			return Score{}, err
		case interrupted[0]:
			return Score{}, errInterrupted
		}
	}
	all := []float64{sum.weight, sum.loss, sum.right, sum.judged}
	err := t.Group.Sum(all)
	return Score{Epoch: t.epoch(), Step: t.done, Loss: finite(all[1] / all[0]), Accuracy: finite(all[2] / all[3])}, err
}

func (t *training) evaluateNext(sum *totals) error {
	batch, err := t.validation.Next()
	if err != nil || batch.Weight == 0 {
		return err
	}
	results, err := t.model.Evaluate.Call(t.scope, batch.Tensors...)
	if err != nil {
		return err
	}
	loss, err := number(results[0])
	sum.weight, sum.loss = sum.weight+batch.Weight, sum.loss+batch.Weight*loss
	if err != nil || len(results) == 1 {
		return err
	}
	accuracy, err := number(results[1:]...)
	sum.judged, sum.right = sum.judged+batch.Weight, sum.right+batch.Weight*accuracy
	return err
}

// finite returns nil in place of a number that JSON cannot hold.
func finite(x float64) *float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return nil
	}
	return &x
}
