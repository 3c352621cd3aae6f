// Package optim has the usual optimizers, with weight decay, clipping and schedules. Their
// formulas are PyTorch's.
package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/ebb/ebb"
)

// Method is SGD, Adam, AdamW or RMSProp.
type Method interface {
	// configure fills in the fields of a descent that depend on the method. Steps count from 0.
	configure(d *ebb.Descent, step int)
}

// SGD is stochastic gradient descent.
type SGD struct {
	Momentum float64
	Nesterov bool
}

// Adam has defaults of 0.9, 0.999 and 1e-8 for the fields that are zero.
type Adam struct{ Beta1, Beta2, Epsilon float64 }

// AdamW is Adam with a weight decay that shrinks the parameters themselves, rather than adding to their gradients.
type AdamW Adam

// RMSProp has defaults of 0.99 and 1e-8 for an Alpha and an Epsilon that are zero.
type RMSProp struct{ Alpha, Epsilon, Momentum float64 }

func (m SGD) configure(d *ebb.Descent, _ int) { d.Momentum, d.Nesterov = m.Momentum, m.Nesterov }

func (m Adam) configure(d *ebb.Descent, step int) {
	d.Momentum, d.Smoothing, d.Epsilon, d.AdamStep = cmp.Or(m.Beta1, 0.9), cmp.Or(m.Beta2, 0.999), cmp.Or(m.Epsilon, 1e-8), step+1
}

func (m AdamW) configure(d *ebb.Descent, step int) {
	Adam(m).configure(d, step)
	d.Decay, d.Penalty = d.Penalty, 0
}

func (m RMSProp) configure(d *ebb.Descent, _ int) {
	d.Momentum, d.Smoothing, d.Epsilon = m.Momentum, cmp.Or(m.Alpha, 0.99), cmp.Or(m.Epsilon, 1e-8)
}

// Config describes an optimizer.
type Config struct {
	// Method is plain SGD if it is nil.
	Method Method
	// Rate is the learning rate. If there is a Schedule, the rate is multiplied by it.
	Rate        float64
	Schedule    Schedule
	WeightDecay float64
	// ClipNorm, if set, limits the norm of all gradients together, and ClipValue then limits each element.
	// ClipNorm takes more memory, since all gradients have to be held at once.
	ClipNorm, ClipValue float64
}

// Optimizer updates parameters, one step at a time. A step that is refused, cancelled or
// fails leaves them and its own state as they were.
type Optimizer struct {
	config Config
	scope  *ebb.Scope
	group  *ebb.Group

	mu                           sync.Mutex
	parameters, momenta, squares []*ebb.Tensor
	steps                        int
	closed                       bool
}

// New returns an optimizer, which must be closed. Its state is charged to the runtime's budget.
//
// If the runtime is one of several ranks, their optimizers take each step together, and each holds only its shard of the state.
func New(rt *ebb.Runtime, parameters []*ebb.Tensor, config Config) (*Optimizer, error) {
	if config.Method == nil {
		config.Method = SGD{}
	}
	o := &Optimizer{config: config, group: rt.Group(), parameters: slices.Clone(parameters)}
	d := o.descent()
	for name, x := range map[string]float64{
		"rate": config.Rate, "weight decay": config.WeightDecay, "norm limit": config.ClipNorm, "value limit": config.ClipValue, "epsilon": d.Epsilon,
	} {
		if !(x >= 0) || math.IsInf(x, 0) {
			return nil, fmt.Errorf("the %s must be a number from 0 up, not %v", name, x)
		}
	}
	if !(d.Momentum >= 0 && d.Momentum < 1 && d.Smoothing >= 0 && d.Smoothing < 1) {
		return nil, errors.New("momentum, betas and alpha must be from 0 to below 1")
	}
	o.scope = rt.Scope(context.Background())
	for _, p := range parameters {
		shape := p.Shape()
		if o.group.Size() > 1 {
			first, end := o.group.Shard(shape)
			shape = []int{end - first}
		}
		if d.Momentum > 0 {
			o.momenta = append(o.momenta, ebb.Full[float32](o.scope, 0, shape...))
		}
		if d.Smoothing > 0 {
			o.squares = append(o.squares, ebb.Full[float32](o.scope, 0, shape...))
		}
	}
	if err := o.scope.Wait(); err != nil {
		return nil, errors.Join(fmt.Errorf("the optimizer's state: %w", err), o.scope.Close())
	}
	return o, nil
}

func (o *Optimizer) descent() *ebb.Descent {
	c := &o.config
	d := &ebb.Descent{
		Parameters: o.parameters, Momenta: o.momenta, Squares: o.squares, Group: o.group,
		Rate: c.Rate, Penalty: c.WeightDecay, ClipNorm: c.ClipNorm, ClipValue: c.ClipValue,
	}
	c.Method.configure(d, o.steps)
	if c.Schedule != nil {
		d.Rate *= c.Schedule(o.steps)
	}
	return d
}

// withDescent calls use with the settings for the next step. If that succeeds, it adds steps to the count of
// steps taken.
func (o *Optimizer) withDescent(steps int, use func(*ebb.Descent) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return ebb.ErrClosed
	}
	err := use(o.descent())
	if err == nil {
		o.steps += steps
	}
	return err
}

// Step runs a program whose first result is the loss, and updates the parameters, all as one
// plan that fits the budget. It returns the program's results. See [ebb.Descent.Step].
//
// On several ranks, the inputs are this rank's part of the batch, which counts by the length of the first
// input's first axis and may be empty. The first result is then the mean loss of the whole batch.
func (o *Optimizer) Step(s *ebb.Scope, loss *ebb.Program, inputs ...*ebb.Tensor) (results []*ebb.Tensor, err error) {
	return o.StepWeighted(s, loss, examples(inputs), inputs...)
}

func examples(inputs []*ebb.Tensor) float64 {
	if len(inputs) == 0 || len(inputs[0].Shape()) == 0 {
		return 1
	}
	return float64(inputs[0].Shape()[0])
}

// StepWeighted is like Step, for a loss that is a mean over something other than examples, such as tokens.
// The weight is how many of those this rank's part of the batch has. A process that works alone ignores it.
func (o *Optimizer) StepWeighted(s *ebb.Scope, loss *ebb.Program, weight float64, inputs ...*ebb.Tensor) (results []*ebb.Tensor, err error) {
	err = o.withDescent(1, func(d *ebb.Descent) (err error) {
		d.Weight = weight
		results, err = d.Step(s, loss, inputs...)
		return err
	})
	return results, err
}

// Plan returns the plan that Step would follow, without running it.
func (o *Optimizer) Plan(s *ebb.Scope, loss *ebb.Program, inputs ...*ebb.Tensor) (plan *ebb.Plan, err error) {
	err = o.withDescent(0, func(d *ebb.Descent) (err error) {
		d.Weight = examples(inputs)
		plan, err = d.Plan(s, loss, inputs...)
		return err
	})
	return plan, err
}

// Apply updates the parameters from a gradient for each, as [ebb.Scope.Grad] returns them.
// On several ranks, it takes the plain mean of their gradients.
func (o *Optimizer) Apply(s *ebb.Scope, gradients ...*ebb.Tensor) error {
	return o.ApplyWeighted(s, 1, gradients...)
}

// ApplyWeighted is like Apply, with the weight of this rank's gradients in the mean, as in [Optimizer.StepWeighted].
func (o *Optimizer) ApplyWeighted(s *ebb.Scope, weight float64, gradients ...*ebb.Tensor) error {
	return o.withDescent(1, func(d *ebb.Descent) error {
		d.Weight = weight
		return d.Apply(s, gradients...)
	})
}

// PlanApply returns the plan that Apply would follow, without running it.
func (o *Optimizer) PlanApply(s *ebb.Scope, gradients ...*ebb.Tensor) (plan *ebb.Plan, err error) {
	err = o.withDescent(0, func(d *ebb.Descent) (err error) {
		plan, err = d.PlanApply(s, gradients...)
		return err
	})
	return plan, err
}

// Steps returns how many steps have succeeded.
func (o *Optimizer) Steps() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.steps
}

// State returns the parameters with their momenta and mean squares, for a checkpoint. The momenta or the mean
// squares are nil if the method has none. On several ranks they are vectors with this rank's [ebb.Group.Shard].
func (o *Optimizer) State() (parameters, momenta, squares []*ebb.Tensor) {
	return slices.Clone(o.parameters), slices.Clone(o.momenta), slices.Clone(o.squares)
}

// Group returns the ranks that take each step together, or nil.
func (o *Optimizer) Group() *ebb.Group { return o.group }

// SetSteps restores what Steps returned.
func (o *Optimizer) SetSteps(steps int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.steps = max(steps, 0)
}

// Close frees the optimizer's state. Closing twice is harmless.
func (o *Optimizer) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	return o.scope.Close()
}
