package training

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Loss says how a model's first output is compared with the labels.
type Loss int

// The losses. CrossEntropy takes a class for each example or each pixel, or the probability of each class.
const (
	CrossEntropy Loss = iota
	BinaryCrossEntropy
	MeanSquaredError
)

func (l Loss) String() string {
	return [...]string{"cross-entropy", "binary-cross-entropy", "mean-squared-error"}[l]
}

// Classes reports whether a label that is one number is a class, rather than a Float32 target.
func (l Loss) Classes() bool { return l == CrossEntropy }

// A criterion compares a model's output with labels, in a scope that is being traced.
type criterion struct {
	loss Loss
	// activation is the Softmax or Sigmoid that the output comes from, or "" if the output is scores.
	activation string
}

// compare returns the mean loss over the labels that are not ignored, and the fraction of them that are right, or nil.
func (c criterion) compare(s *ebb.Scope, output, labels *ebb.Tensor) (loss, accuracy *ebb.Tensor, err error) {
	shape := output.Shape()
	switch {
	case c.loss == CrossEntropy && !tensor.IsFloat(labels.DType()):
		return c.againstClasses(s, output, labels)
	case !sameButForOnes(shape, labels.Shape()):
		return nil, nil, mismatch(output, shape, labels)
	}
	labels = s.Reshape(labels, shape...)
	switch c.loss {
	case MeanSquaredError:
		return s.MeanSquaredError(output, labels), nil, nil
	case BinaryCrossEntropy:
		loss, accuracy = c.againstYesOrNo(s, output, s.Cast(labels, ebb.Float32))
		return loss, accuracy, nil
	}
	axis := classAxes(len(shape))[0]
	output, labels = classesLast(s, output, axis), classesLast(s, labels, axis)
	right := s.Equal(s.ArgMax(output, -1), s.ArgMax(labels, -1))
	return s.CrossEntropy(c.scores(s, output), labels), s.Mean(s.Cast(right, ebb.Float32)), nil
}

func (c criterion) againstClasses(s *ebb.Scope, output, labels *ebb.Tensor) (loss, accuracy *ebb.Tensor, err error) {
	shape := output.Shape()
	if len(shape) < 2 || shape[len(shape)-1] == 1 && sameButForOnes(shape, labels.Shape()) {
		return nil, nil, fmt.Errorf("the model gives %v for a batch, which is not a score for each class: for one score use --loss bce or --loss mse", output)
	}
	axes := classAxes(len(shape))
	without := func(axis int) []int { return slices.Delete(slices.Clone(shape), axis, axis+1) }
	at := slices.IndexFunc(axes, func(axis int) bool { return shape[axis] > 1 && sameButForOnes(without(axis), labels.Shape()) })
	if at < 0 {
		return nil, nil, mismatch(output, without(axes[0]), labels)
	}
	output, labels = classesLast(s, output, axes[at]), s.Reshape(s.Cast(labels, ebb.Int64), without(axes[at])...)
	ignored := s.Equal(labels, ebb.Full[int64](s, data.IgnoredLabel))
	right := s.Equal(s.Reshape(s.ArgMax(output, -1), labels.Shape()...), labels)
	return s.CrossEntropy(c.scores(s, output), labels), s.Div(countOf(s, right), countOf(s, s.Apply("Not", nil, ignored))), nil
}

func (c criterion) againstYesOrNo(s *ebb.Scope, output, labels *ebb.Tensor) (loss, accuracy *ebb.Tensor) {
	number := func(x float32) *ebb.Tensor { return ebb.Full(s, x) }
	counted := s.Greater(labels, number(data.IgnoredLabel))
	count, threshold := countOf(s, counted), float32(0)
	if c.activation == "" {
		// A score far below 0, against a label of 0, has no loss and no gradient.
		mean := s.BinaryCrossEntropy(s.Where(counted, output, number(-1e4)), s.Where(counted, labels, number(0)))
		loss = s.Mul(mean, s.Div(number(float32(tensor.Shape(labels.Shape()).Len())), count))
	} else {
		yes, no := s.Mul(labels, logarithm(s, output)), s.Mul(s.Sub(number(1), labels), logarithm(s, s.Sub(number(1), output)))
		loss, threshold = s.Div(s.Neg(s.Sum(s.Where(counted, s.Add(yes, no), number(0)))), count), 0.5
	}
	agree := s.Equal(s.Greater(output, number(threshold)), s.Greater(labels, number(0.5)))
	return loss, s.Div(countOf(s, s.Apply("And", nil, agree, counted)), count)
}

// scores undoes a Softmax, so that the loss does not apply it twice.
func (c criterion) scores(s *ebb.Scope, output *ebb.Tensor) *ebb.Tensor {
	if c.activation == "Softmax" {
		return logarithm(s, output)
	}
	return output
}

// weigh returns how many terms the loss of a batch has. Its last tensor is the labels.
func (c criterion) weigh(batch []*ebb.Tensor) (terms float64, err error) {
	labels := batch[len(batch)-1]
	switch {
	case labels.Shape()[0] == 0:
	case c.loss == CrossEntropy && labels.DType() == ebb.Int64:
		return countKept[int64](labels)
	case c.loss == BinaryCrossEntropy && labels.DType() == ebb.Float32:
		return countKept[float32](labels)
	}
	return float64(labels.Shape()[0]), nil
}

func countKept[T int64 | float32](labels *ebb.Tensor) (float64, error) {
	count := 0
	err := labels.ViewBytes(func(bytes []byte) error {
		for _, label := range tensor.As[T](bytes) {
			if label != data.IgnoredLabel {
				count++
			}
		}
		return nil
	})
	return float64(count), err
}

// logarithm is that of a probability, and is finite at 0.
func logarithm(s *ebb.Scope, p *ebb.Tensor) *ebb.Tensor {
	return s.Log(s.Add(p, ebb.Full[float32](s, 1e-30)))
}

func countOf(s *ebb.Scope, truths *ebb.Tensor) *ebb.Tensor { return s.Sum(s.Cast(truths, ebb.Float32)) }

// classAxes lists where an output may have its classes, the likelier first. Pictures have them where they had their channels.
func classAxes(rank int) []int {
	switch {
	case rank <= 2:
		return []int{max(rank-1, 0)}
	case rank == 3:
		return []int{2, 1}
	}
	return []int{1, rank - 1}
}

func classesLast(s *ebb.Scope, x *ebb.Tensor, axis int) *ebb.Tensor {
	var order []int
	for other := range x.Shape() {
		if other != axis {
			order = append(order, other)
		}
	}
	if axis == len(order) {
		return x
	}
	return s.Transpose(x, append(order, axis)...)
}

func sameButForOnes(a, b []int) bool {
	isOne := func(size int) bool { return size == 1 }
	return slices.Equal(slices.DeleteFunc(slices.Clone(a), isOne), slices.DeleteFunc(slices.Clone(b), isOne))
}

func mismatch(output *ebb.Tensor, want tensor.Shape, labels *ebb.Tensor) error {
	return fmt.Errorf("the model gives %v for a batch, so the labels should have shape %v, but they are %v", output, want, labels)
}
