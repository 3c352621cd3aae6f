package nn

import (
	"errors"

	"github.com/ebb/ebb"
)

// Loss returns one number for a batch's results and its labels. Losses and metrics both have this form.
type Loss func(s *ebb.Scope, results, labels *ebb.Tensor) *ebb.Tensor

// CrossEntropy is the Loss of [ebb.Scope.CrossEntropy], for scores by class.
func CrossEntropy(s *ebb.Scope, scores, labels *ebb.Tensor) *ebb.Tensor {
	return s.CrossEntropy(scores, labels)
}

// MeanSquaredError is the Loss of [ebb.Scope.MeanSquaredError].
func MeanSquaredError(s *ebb.Scope, results, labels *ebb.Tensor) *ebb.Tensor {
	return s.MeanSquaredError(results, labels)
}

// BinaryCrossEntropy is the Loss of [ebb.Scope.BinaryCrossEntropy], for scores of yes or no.
func BinaryCrossEntropy(s *ebb.Scope, scores, labels *ebb.Tensor) *ebb.Tensor {
	return s.BinaryCrossEntropy(scores, labels)
}

// Accuracy is the fraction of labels whose class, along the last axis, has the highest score.
func Accuracy(s *ebb.Scope, scores, labels *ebb.Tensor) *ebb.Tensor {
	right := s.Equal(s.ArgMax(scores, -1).Move(), s.Reshape(s.Cast(labels, ebb.Int64).Move(), classless(scores)...).Move())
	return s.Mean(s.Cast(right.Move(), ebb.Float32).Move())
}

func classless(scores *ebb.Tensor) []int {
	shape := scores.Shape()
	return shape[:max(len(shape)-1, 0)]
}

// Mean averages a loss or a metric over batches of any size. The zero value is ready.
type Mean struct{ sum, examples float64 }

// Add evaluates one batch and includes it in the mean.
func (m *Mean) Add(s *ebb.Scope, metric Loss, results, labels *ebb.Tensor) error {
	values, err := ebb.ToSlice[float32](metric(s, results, labels).Move())
	if err != nil {
		return err
	}
	if len(values) != 1 || len(labels.Shape()) == 0 {
		return errors.New("a metric should give one number for a batch")
	}
	size := float64(labels.Shape()[0])
	m.sum, m.examples = m.sum+size*float64(values[0]), m.examples+size
	return nil
}

// Value returns the mean so far, or NaN if there is none.
func (m *Mean) Value() float64 { return m.sum / m.examples }
