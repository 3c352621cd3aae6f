package ebb

import (
	"github.com/ebb/ebb/internal/run/program"
)

// Descent is one step of gradient descent, in the form that all the optimizers of package
// optim take. Most programs use those instead.
//
// A step changes all its tensors or, if it is refused, cancelled or fails, none of them.
type Descent struct {
	// Parameters are row-major Float32 tensors. Momenta and Squares are each nil, or a tensor like each parameter.
	Parameters, Momenta, Squares []*Tensor

	Rate float64
	// Penalty times a parameter is added to its gradient. Decay times Rate is taken off the parameter itself.
	Penalty, Decay float64
	// If set, these limit the norm of all gradients together, and then each element.
	ClipNorm, ClipValue float64
	// Momentum is how much of the momenta each step keeps, and Smoothing how much of the squares.
	Momentum, Smoothing, Epsilon float64
	Nesterov                     bool
	// AdamStep, counted from 1, makes the momenta a mean too, and corrects both means as Adam
	// does. At 0 any momentum applies after dividing by the root of the squares, as in RMSProp.
	AdamStep int

	// Group, if it has several ranks, makes all of them take the step together, on the mean of their gradients.
	// Momenta and Squares are then vectors as long as this rank's [Group.Shard] of each parameter.
	// Weight is how much this rank's gradients count in the mean. At 0 they and its loss are ignored.
	Group  *Group
	Weight float64
}

func (d *Descent) core() *program.Descent {
	return &program.Descent{
		Parameters: inner(d.Parameters), Momenta: inner(d.Momenta), Squares: inner(d.Squares),
		Rate: d.Rate, Penalty: d.Penalty, Decay: d.Decay, ClipNorm: d.ClipNorm, ClipValue: d.ClipValue,
		Momentum: d.Momentum, Smoothing: d.Smoothing, Epsilon: d.Epsilon, Nesterov: d.Nesterov, AdamStep: d.AdamStep,
		Group: d.Group.core(), Weight: d.Weight,
	}
}

// Step runs a program whose first result is a loss, and updates the parameters, which the
// program must read. All of it is one plan: each gradient is used and freed as soon as it is
// ready, and values are recomputed as far as the budget demands, to the same bits.
//
// It returns the program's results from before the update. A loss that is not finite is [ErrNotFinite].
func (d *Descent) Step(s *Scope, loss *Program, inputs ...*Tensor) ([]*Tensor, error) {
	return outerResults(d.core().Step(s.core(), loss.core(), inner(inputs)))
}

// Plan says what Step would take, as [Model.Plan] does.
func (d *Descent) Plan(s *Scope, loss *Program, inputs ...*Tensor) (*Plan, error) {
	r, err := d.core().Plan(s.core(), loss.core(), inner(inputs))
	return newPlan(s.core().Runtime(), r, err)
}

// PlanApply says what Apply would take.
func (d *Descent) PlanApply(s *Scope, gradients ...*Tensor) (*Plan, error) {
	r, err := d.core().PlanApply(s.core(), inner(gradients))
	return newPlan(s.core().Runtime(), r, err)
}

// Apply updates the parameters from a gradient for each, as [Scope.Grad] returns them.
func (d *Descent) Apply(s *Scope, gradients ...*Tensor) error {
	return d.core().Apply(s.core(), inner(gradients))
}
