package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/mem"
)

// Work returns the steps that are not releases. The lifetimes in Values are indexes into it.
func (p *Plan) Work() []Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return s.Release != nil })
}

// LiveBytes returns the bytes of the values in use at each step of Work.
func (p *Plan) LiveBytes() []int64 { return p.liveBytes(func(Value) bool { return true }) }

// GradientBytes is like LiveBytes for the gradients of parameters.
func (p *Plan) GradientBytes() []int64 { return p.liveBytes(func(v Value) bool { return v.Gradient }) }

// StreamedBytes is like LiveBytes for streamed weights.
func (p *Plan) StreamedBytes() []int64 { return p.liveBytes(func(v Value) bool { return v.Weight }) }

// BackwardStart returns the first step of Work in the backward pass, or 0 if there is none.
func (p *Plan) BackwardStart() int {
	return max(slices.IndexFunc(p.Work(), func(s Step) bool { return s.backward }), 0)
}

func (p *Plan) liveBytes(counts func(Value) bool) []int64 {
	steps := 0
	for i := range p.Steps {
		steps += bit(p.Steps[i].Release == nil)
	}
	live := make([]int64, steps+1)
	for _, v := range p.Values {
		if counts(v) {
			live[v.First] += v.Size
			live[v.Last+1] -= v.Size
		}
	}
	for i := range len(live) - 1 {
		live[i+1] += live[i]
	}
	return live[:len(live)-1]
}

// Peak returns the step of Work at which the most bytes are in use, or -1 if there are no steps.
func (p *Plan) Peak() int {
	live := p.LiveBytes()
	if len(live) == 0 {
		return -1
	}
	return slices.Index(live, slices.Max(live))
}

// Blame adds the name of the operator at the peak to an out-of-memory error. It leaves other errors as
// they are.
func (p *Plan) Blame(err error) error {
	if !errors.Is(err, mem.ErrOutOfMemory) {
		return err
	}
	peak, number := p.Peak(), 0
	for i := range p.Steps {
		s := &p.Steps[i]
		if s.Release != nil {
			continue
		}
		if number == peak && s.origin != nil {
			return fmt.Errorf("%w; its peak is at %s", err, s.Label())
		}
		number++
	}
	return err
}
