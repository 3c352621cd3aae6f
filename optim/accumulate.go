package optim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb"
)

// Accumulator averages the gradients of several batches, so that one update can stand for a batch that is too
// large to run at once. The sums are taken in another order, so the bits differ from those of the large batch, and
// BatchNormalization sees each small batch alone. It is not safe for concurrent use.
//
//	for _, batch := range batches {
//		results, err := accumulator.Add(s, loss, examples, batch...)
//	}
//	err := optimizer.Apply(s, accumulator.Take()...)
type Accumulator struct {
	scope                 *ebb.Scope
	parameters, gradients []*ebb.Tensor
	weight                float64
}

// NewAccumulator returns an accumulator, which must be closed. It holds a gradient for each parameter in the runtime's budget.
func NewAccumulator(rt *ebb.Runtime, parameters []*ebb.Tensor) (*Accumulator, error) {
	a := &Accumulator{scope: rt.Scope(context.Background()), parameters: slices.Clone(parameters)}
	for _, p := range parameters {
		a.gradients = append(a.gradients, ebb.Full[float32](a.scope, 0, p.Shape()...))
	}
	if err := a.scope.Wait(); err != nil {
		return nil, errors.Join(fmt.Errorf("the accumulated gradients: %w", err), a.scope.Close())
	}
	return a, nil
}

// descent returns a step that leaves the parameters alone, as its rate is 0, and whose momenta are the running
// mean of the gradients. So each gradient is added and freed as soon as it is ready, as in any step.
func (a *Accumulator) descent(weight float64) *ebb.Descent {
	return &ebb.Descent{Parameters: a.parameters, Momenta: a.gradients, Momentum: a.weight / (a.weight + weight), AdamStep: 1}
}

// Add runs a program whose first result is a mean loss, and includes its gradient in the mean. The weight is the
// number of terms in that loss, such as the batch's examples. Add returns the program's results. If it fails, it changes nothing.
func (a *Accumulator) Add(s *ebb.Scope, loss *ebb.Program, weight float64, inputs ...*ebb.Tensor) ([]*ebb.Tensor, error) {
	if !(weight > 0) || math.IsInf(weight, 0) {
		return nil, fmt.Errorf("the weight of a batch must be a number above 0, not %v", weight)
	}
	results, err := a.descent(weight).Step(s, loss, inputs...)
	if err == nil {
		a.weight += weight
	}
	return results, err
}

// Plan returns the plan that Add would follow, without running it.
func (a *Accumulator) Plan(s *ebb.Scope, loss *ebb.Program, inputs ...*ebb.Tensor) (*ebb.Plan, error) {
	return a.descent(1).Plan(s, loss, inputs...)
}

// Take returns the mean gradients of the batches since the last Take, for [Optimizer.Apply]. They belong
// to the accumulator, and the next Add starts a new mean in them.
func (a *Accumulator) Take() []*ebb.Tensor {
	a.weight = 0
	return slices.Clone(a.gradients)
}

// Close frees the gradients. Closing twice is harmless.
func (a *Accumulator) Close() error { return a.scope.Close() }
