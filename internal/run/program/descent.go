package program

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/autodiff"
	"github.com/ebb/ebb/internal/compile/collective"
	"github.com/ebb/ebb/internal/compile/report"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// Descent is one step of gradient descent. The fields are those of package ebb's Descent.
type Descent struct {
	Parameters, Momenta, Squares []*run.Tensor

	Rate, Penalty, Decay, ClipNorm, ClipValue float64
	Momentum, Smoothing, Epsilon              float64
	Nesterov                                  bool
	AdamStep                                  int

	Group  *ranks.Group
	Weight float64
}

// Step runs a program whose first result is a loss, updates the parameters, and returns the results.
func (d *Descent) Step(s *run.Scope, loss *Program, inputs []*run.Tensor) ([]*run.Tensor, error) {
	results, _, err := d.take(s, loss, inputs, fromLoss)
	return results, err
}

// Plan returns the plan that Step would use.
func (d *Descent) Plan(s *run.Scope, loss *Program, inputs []*run.Tensor) (*report.Report, error) {
	return d.plan(s, loss, inputs, fromLoss)
}

// PlanApply returns the plan that Apply would use.
func (d *Descent) PlanApply(s *run.Scope, gradients []*run.Tensor) (*report.Report, error) {
	if err := d.checkGradients(gradients); err != nil {
		return nil, err
	}
	return d.plan(s, gradientPasser(s.Runtime()), slices.Concat(gradients, d.Parameters), fromGradients)
}

func (d *Descent) plan(s *run.Scope, p *Program, inputs []*run.Tensor, mode stepMode) (*report.Report, error) {
	_, v, err := d.take(s, p, inputs, mode|planOnly)
	if err != nil {
		return nil, err
	}
	return &report.Report{
		Model: "a step of training", Budget: s.Runtime().Config.Budget, Plan: v.Plan.Plan,
		Heap: v.HeapBytes, Inputs: v.InputBytes, Parameters: bytesOf(d.Parameters), State: bytesOf(slices.Concat(d.Momenta, d.Squares)),
	}, nil
}

func bytesOf(tensors []*run.Tensor) (bytes int64) {
	for _, x := range tensors {
		bytes += int64(tensor.Bytes(x.DType(), tensor.Shape(x.Shape()).Len()))
	}
	return bytes
}

// passGradients is the program of Apply. Its inputs are gradients and then their parameters, and its results the gradients.
func passGradients(_ *run.Scope, inputs []*run.Tensor) ([]*run.Tensor, error) {
	return inputs[:len(inputs)/2], nil
}

type passGradientsKey struct{}

func gradientPasser(rt *run.Runtime) *Program {
	return rt.Shared(passGradientsKey{}, func() any { return Trace(rt, passGradients) }).(*Program)
}

// Apply updates the parameters from a gradient for each.
func (d *Descent) Apply(s *run.Scope, gradients []*run.Tensor) error {
	if err := d.checkGradients(gradients); err != nil {
		run.Unmove(gradients...)
		return collective.Refuse(d.Group, err)
	}
	_, _, err := d.take(s, gradientPasser(s.Runtime()), slices.Concat(gradients, d.Parameters), fromGradients)
	return err
}

func (d *Descent) checkGradients(gradients []*run.Tensor) error {
	if len(gradients) != len(d.Parameters) {
		return fmt.Errorf("there are %d gradients for %d parameters", len(gradients), len(d.Parameters))
	}
	for i, g := range gradients {
		if p := d.Parameters[i]; g.Shape() != nil && (g.DType() != p.DType() || !slices.Equal(g.Shape(), p.Shape())) {
			return fmt.Errorf("gradient %d is %v, and its parameter is %v", i, g, p)
		}
	}
	return nil
}

// A stepMode says what the program of a step computes, and whether the step is run.
type stepMode int

const (
	fromLoss stepMode = iota
	fromGradients
	planOnly // a bit that is added to either
)

func (d *Descent) take(s *run.Scope, p *Program, inputs []*run.Tensor, mode stepMode) ([]*run.Tensor, *run.Invocation, error) {
	if d.Group.Size() > 1 {
		return d.together(s, p, inputs, mode)
	}
	return d.invoke(s, p, inputs, mode)
}

// invoke runs a step as one plan. Its inputs are the program's, then the settings, and then the optimizer's state.
func (d *Descent) invoke(s *run.Scope, p *Program, inputs []*run.Tensor, mode stepMode) ([]*run.Tensor, *run.Invocation, error) {
	defer run.Unmove(inputs...) // if it fails before it takes them
	state, err := d.state()
	if err != nil {
		return nil, nil, err
	}
	b, err := p.enter(s, inputs)
	if err != nil {
		return nil, nil, err
	}
	defer b.Leave()
	if b.results == 0 {
		return nil, nil, errors.New("the program returns no loss")
	}
	var key *run.Tensor
	if b.takesKey && mode&planOnly != 0 { // a plan draws no random numbers
		key = s.Key(0)
	} else if b.takesKey {
		key = s.RandomKey()
	}
	settings := s.Borrow("Borrow", tensor.Float32, []int{op.Numbers}, tensor.Raw(d.numbers()))
	defer release([]*run.Tensor{key, settings})

	operands := slices.Concat(b.invocation(inputs, key).Inputs, []*run.Tensor{settings}, state)
	parameters, err := locate(s.Runtime(), d.Parameters, operands)
	if err != nil {
		return nil, nil, run.Seen(err)
	}
	newInvocation := func() *run.Invocation {
		v := b.invocation(inputs, key)
		v.Name, v.PlanOnly, v.Inputs = "", mode&planOnly != 0, operands
		v.Terms.Step = &autodiff.Step{
			Parameters: parameters, Given: mode&fromGradients != 0, ClipNorm: d.ClipNorm > 0,
			Method: op.Method{Momentum: d.Momenta != nil, MeanSquare: d.Squares != nil, Nesterov: d.Nesterov, Late: d.AdamStep == 0},
		}
		if mode&fromGradients != 0 {
			v.Results = 0 // the gradients are used up, and are no outputs of the step
		}
		v.Updated = slices.Clone(parameters)
		for i := range state {
			v.Updated = append(v.Updated, len(v.Inputs)-1-i)
		}
		return v
	}
	if d.Group.Size() > 1 {
		return d.runTogether(s, newInvocation)
	}
	v := newInvocation()
	results, err := s.Invoke(v)
	return results, v, run.Seen(err)
}

// locate returns the input that each parameter is. No other input may share its memory, or that one would change midway.
func locate(rt *run.Runtime, parameters, inputs []*run.Tensor) ([]int, error) {
	byStorage := map[any][]int{}
	for i, t := range inputs {
		if err := rt.Check(t); err != nil {
			return nil, err
		}
		byStorage[t.Storage()] = append(byStorage[t.Storage()], i)
	}
	var found []int
	for i, p := range parameters {
		uses := byStorage[p.Storage()]
		if len(uses) != 1 || !inputs[uses[0]].SameElements(p) {
			return nil, fmt.Errorf("parameter %d must be listed once, and read by the program itself and through no view from outside", i)
		}
		found = append(found, uses[0])
		delete(byStorage, p.Storage())
	}
	return found, nil
}

// state checks the descent, and lists each parameter's state in turn.
func (d *Descent) state() (state []*run.Tensor, err error) {
	for i, p := range d.Parameters {
		if p.DType() != tensor.Float32 {
			return nil, cmp.Or(p.Err(), fmt.Errorf("parameter %d is %v, and should be float32", i, p))
		}
		for _, all := range [][]*run.Tensor{d.Momenta, d.Squares} {
			if all != nil && (len(all) != len(d.Parameters) || all[i].DType() != tensor.Float32 || !slices.Equal(all[i].Shape(), d.stateShape(p))) {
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

// numbers returns the settings as the update kernels read them.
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
