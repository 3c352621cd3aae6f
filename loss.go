package ebb

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// ignoredLabel is PyTorch's mark for a label that is left out of the loss.
const ignoredLabel = -100

// CrossEntropy returns the mean cross-entropy of the softmax of some scores, whose last axis is the classes.
// Int32 or Int64 labels are classes, and have the shape of the other axes. Those that are -100 are left
// out of the mean. Float32 labels have the shape of the scores, and are the probability of each class.
func (s *Scope) CrossEntropy(scores, labels *Tensor) *Tensor {
	shape := tensor.Shape(scores.Shape())
	if labels.DType() == Float32 && len(shape) > 1 && shape.Equal(labels.Shape()) {
		logs := s.apply("CrossEntropy", exec.Op{Name: "LogSoftmax", Attrs: graph.Of("axis", -1)}, scores)
		return s.Neg(s.Mean(s.Sum(s.Mul(logs.Move(), labels).Move(), -1).Move()).Move())
	}
	if len(shape) > 2 && shape[:len(shape)-1].Equal(labels.Shape()) {
		scores, labels = s.Reshape(scores, -1, shape[len(shape)-1]).Move(), s.Reshape(labels, -1).Move()
	} else if len(shape) > 2 && labels.Shape() != nil {
		return s.refuse("CrossEntropy", fmt.Errorf("labels %v do not suit scores %v", labels, scores), scores, labels)
	}
	return s.apply("CrossEntropy", exec.Op{Name: "SoftmaxCrossEntropyLoss", Attrs: graph.Of("ignore_index", ignoredLabel)}, scores, labels)
}

// MeanSquaredError returns the mean of the squared differences. The target may be of any type.
// It has the shape of the prediction, but may lack a last axis of size 1.
func (s *Scope) MeanSquaredError(predicted, target *Tensor) *Tensor {
	difference := s.Sub(predicted, s.targetFor("MeanSquaredError", predicted, target).Move())
	return s.Mean(s.Mul(difference.Move(), difference).Move())
}

// BinaryCrossEntropy returns the mean cross-entropy of the sigmoids of some scores against labels
// from 0 to 1, which are like the target of [Scope.MeanSquaredError].
func (s *Scope) BinaryCrossEntropy(scores, labels *Tensor) *Tensor {
	labels = s.targetFor("BinaryCrossEntropy", scores, labels)
	scores = s.Cast(scores, scores.DType()) // a view, which may be used again even if the scores were moved
	size := s.Abs(scores)
	tail := s.Log(s.Add(s.Exp(s.Neg(size).Move()).Move(), Full[float32](s, 1).Move()).Move())
	positive := s.Mul(s.Add(scores, size.Move()).Move(), Full[float32](s, 0.5).Move()) // unlike Relu, right in slope at 0
	return s.Mean(s.Add(s.Sub(positive.Move(), s.Mul(scores.Move(), labels.Move()).Move()).Move(), tail.Move()).Move())
}

// targetFor gives a target the type and shape of a prediction. Broadcasting would pair each
// prediction of a column with every target.
func (s *Scope) targetFor(call string, predicted, target *Tensor) *Tensor {
	want, got := tensor.Shape(predicted.Shape()), target.Shape()
	if want == nil || got == nil { // the loss inherits the error
		return s.Cast(target, Float32)
	}
	if !want.Equal(got) && !want.Equal(append(got, 1)) {
		return s.refuse(call, fmt.Errorf("the shapes of %v and %v differ", predicted, target), target)
	}
	if tensor.IsFloat(predicted.DType()) {
		target = s.Cast(target, predicted.DType()).Move()
	}
	return s.Reshape(target, want...)
}
