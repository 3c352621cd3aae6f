package ebb

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/run/exec"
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
}

// Step runs a program whose first result is a loss, and updates the parameters, which the
// program must read. All of it is one plan: each gradient is used and freed as soon as it is
// ready, and values are recomputed as far as the budget demands, to the same bits.
//
// It returns the program's results from before the update. A loss that is not finite is [ErrNotFinite].
func (d *Descent) Step(s *Scope, loss *Program, inputs ...*Tensor) ([]*Tensor, error) {
	v, err := d.step(s, loss, inputs, false, false)
	if err != nil {
		return nil, err
	}
	return v.finish(), nil
}

// Plan says what Step would take, as [Model.Plan] does.
func (d *Descent) Plan(s *Scope, loss *Program, inputs ...*Tensor) (*Plan, error) {
	v, err := d.step(s, loss, inputs, false, true)
	if err != nil {
		return nil, err
	}
	p := s.state.rt.describe("a step of training", v.footprint, v.plan)
	p.report.InputsAre = "parameters, their state and inputs"
	return p, s.state.rt.checkFit(p)
}

// Apply updates the parameters from a gradient for each, as [Scope.Grad] returns them.
func (d *Descent) Apply(s *Scope, gradients ...*Tensor) error {
	if len(gradients) != len(d.Parameters) {
		return fmt.Errorf("there are %d gradients for %d parameters", len(gradients), len(d.Parameters))
	}
	for i, g := range gradients {
		if p := d.Parameters[i]; g.Shape() != nil && (g.DType() != p.DType() || !slices.Equal(g.Shape(), p.Shape())) {
			return fmt.Errorf("gradient %d is %v, and its parameter is %v", i, g, p)
		}
	}
	_, err := d.step(s, s.state.rt.firstHalf(), slices.Concat(gradients, d.Parameters), true, false)
	return err
}

func firstHalf(_ *Scope, inputs ...*Tensor) ([]*Tensor, error) { return inputs[:len(inputs)/2], nil }

func (d *Descent) step(s *Scope, loss *Program, inputs []*Tensor, given, dry bool) (*invocation, error) {
	state, err := d.state()
	if err != nil {
		return nil, err
	}
	b, err := loss.enter(s, inputs)
	if err != nil {
		return nil, err
	}
	defer b.users.Done()
	if b.results == 0 {
		return nil, errors.New("the program returns no loss")
	}
	if dry && b.takesKey {
		defer s.state.rt.draws.Add(^uint64(0)) // planning draws no random numbers
	}
	operands, err := b.operands(s, inputs, append([]*Tensor{Borrow(s, d.numbers(), op.Numbers).Move()}, state...))
	if err != nil {
		return nil, err
	}
	defer giveBack(operands)
	step := &autodiff.Step{
		Given: given, ClipNorm: d.ClipNorm > 0,
		Method: op.Method{Momentum: d.Momenta != nil, MeanSquare: d.Squares != nil, Nesterov: d.Nesterov, Late: d.AdamStep == 0},
	}
	if step.Parameters, err = locate(d.Parameters, operands); err != nil {
		return nil, err
	}
	v := b.invocation(s, operands, false, exec.Terms{Step: step})
	v.name, v.dry, v.updated = "", dry, slices.Clone(step.Parameters)
	for i := range state {
		v.updated = append(v.updated, len(operands)-1-i)
	}
	return v, seen(v.do())
}

// state checks the descent, and lists each parameter's state in turn.
func (d *Descent) state() (state []*Tensor, err error) {
	for i, p := range d.Parameters {
		if p.DType() != Float32 {
			return nil, cmp.Or(p.Err(), fmt.Errorf("parameter %d is %v, and should be float32", i, p))
		}
		for _, all := range [][]*Tensor{d.Momenta, d.Squares} {
			if all != nil && (len(all) != len(d.Parameters) || all[i].String() != p.String()) {
				return nil, fmt.Errorf("parameter %d has no state like it", i)
			} else if all != nil {
				state = append(state, all[i])
			}
		}
	}
	if len(d.Parameters) == 0 || slices.ContainsFunc(d.numbers(), func(x float32) bool { return math.IsNaN(float64(x)) }) || math.IsInf(d.Rate, 0) {
		return nil, errors.New("a step needs parameters, and settings that are numbers")
	}
	return state, nil
}

// locate returns the operand that each parameter is. No other may share its memory, or it would change midway.
func locate(parameters []*Tensor, operands []operand) ([]int, error) {
	byStorage := map[*storage][]int{}
	for i, o := range operands {
		byStorage[o.storage] = append(byStorage[o.storage], i)
	}
	var found []int
	for i, p := range parameters {
		h, uses := p.handle, byStorage[p.handle.storage]
		if len(uses) != 1 || operands[uses[0]].offset != h.offset || !operands[uses[0]].layout.Same(h.layout) {
			return nil, fmt.Errorf("parameter %d must be listed once, and read by the program itself and through no view from outside", i)
		}
		found = append(found, uses[0])
		delete(byStorage, h.storage)
	}
	return found, nil
}

func (d *Descent) numbers() []float32 {
	numbers := [op.Numbers]float64{
		op.Rate: d.Rate, op.DecayFactor: 1 - d.Rate*d.Decay, op.Penalty: d.Penalty, op.ClipValue: cmp.Or(d.ClipValue, math.Inf(1)), op.ClipNorm: d.ClipNorm,
		op.Momentum: d.Momentum, op.GradientWeight: 1, op.Smoothing: d.Smoothing, op.SquareWeight: 1 - d.Smoothing, op.Floor: d.Epsilon, op.Correction: 1,
	}
	if step := float64(d.AdamStep); step > 0 {
		numbers[op.GradientWeight], numbers[op.Correction] = 1-d.Momentum, 1/math.Sqrt(1-math.Pow(d.Smoothing, step))
		numbers[op.Rate] /= 1 - math.Pow(d.Momentum, step)
	}
	narrow := make([]float32, len(numbers))
	for i, x := range numbers {
		narrow[i] = float32(x)
	}
	return narrow
}
