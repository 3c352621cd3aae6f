package ebb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// A record is a differentiable call that has run, or with no backward half a tensor that requires a gradient.
type record struct {
	serial   uint64
	name     string
	backward *plan.Backward
	body     *body // of a program, or nil for an operator
	from     []*origin
	shapes   []tensor.Shape // of its results
	saved    []*handle
	versions []uint32
}

// An origin is one result of a record.
type origin struct {
	record *record
	result int
}

// RequireGrad makes operations on t, which must be Float32, record what [Scope.Grad] needs. It returns t.
//
// Such operations save some of their operands or results, which belong to their scope, and
// they finish before they return.
func (t *Tensor) RequireGrad() *Tensor {
	if !t.missing() {
		t.handle.origin.CompareAndSwap(nil, &origin{record: new(record)})
	}
	return t
}

// RecordGradients says whether the scope's operations from now on record for Grad, as they do at first.
func (s *Scope) RecordGradients(on bool) { s.state.noGradients.Store(!on) }

// recorded returns which operands require a gradient.
func (s *scope) recorded(operands []operand) (wanted []int) {
	for i, o := range operands {
		if o.origin.Load() != nil && o.dtype == Float32 && !s.noGradients.Load() {
			wanted = append(wanted, i)
		}
	}
	return wanted
}

// record notes a forward half that has run, and keeps what its backward half reads.
func (v *invocation) record(name string, b *body, wanted []int) {
	r := &record{serial: v.scope.rt.records.Add(1), name: name, backward: v.plan.Backward, body: b}
	for _, i := range wanted {
		r.from = append(r.from, v.operands[i].origin.Load())
	}
	for _, i := range r.backward.Saved {
		var h *handle
		if i < len(v.operands) {
			h = v.operands[i].handle
		} else {
			h = v.outputs[i-len(v.operands)].handle
		}
		if h.storage == nil || !h.storage.ref() {
			return // the scope has closed meanwhile
		}
		r.saved, r.versions = append(r.saved, v.owner.adopt(h.view()).handle), append(r.versions, h.storage.version.Load())
	}
	for i, out := range v.outputs[:v.results] {
		if r.shapes = append(r.shapes, out.handle.layout.Shape); slices.Contains(r.backward.Seeded, i) {
			out.handle.origin.Store(&origin{r, i})
		}
	}
}

// Grad returns the gradient of a loss of one element for each of some tensors, which
// [Tensor.RequireGrad] has marked or which were computed from such. What the operations
// saved is released as it is used, so their gradient cannot be taken again. It is an error if
// a saved value has since been overwritten.
func (s *Scope) Grad(loss *Tensor, of ...*Tensor) ([]*Tensor, error) { return s.grad(loss, of, false) }

// GradAndKeep is like Grad, but keeps what was saved until its scope closes, so that it can be called again.
func (s *Scope) GradAndKeep(loss *Tensor, of ...*Tensor) ([]*Tensor, error) {
	return s.grad(loss, of, true)
}

func (s *Scope) grad(loss *Tensor, of []*Tensor, keep bool) ([]*Tensor, error) {
	if err := checkGrad(loss, of); err != nil {
		return nil, err
	}
	wanted := map[origin]bool{}
	for _, t := range of {
		wanted[*t.handle.origin.Load()] = true
	}
	start := loss.handle.origin.Load()
	sums := map[origin]*Tensor{*start: Full[float32](s, 1, loss.Shape()...)}
	defer func() {
		for _, t := range sums {
			t.Release()
		}
	}()
	for _, r := range between(start.record, wanted) {
		seeds := make([]*Tensor, len(r.backward.Seeded))
		for k, i := range r.backward.Seeded {
			at := origin{r, i}
			if seeds[k] = sums[at]; seeds[k] == nil {
				seeds[k] = s.zeros(r.shapes[i]).Move()
			} else if !wanted[at] {
				seeds[k].Move()
			}
		}
		gradients, err := s.backward(r, seeds, keep)
		if err != nil {
			return nil, seen(err)
		}
		for k, from := range r.from {
			if earlier := sums[*from]; earlier != nil {
				gradients[k] = s.Add(earlier.Move(), gradients[k].Move())
			}
			sums[*from] = gradients[k]
		}
	}
	results := make([]*Tensor, len(of))
	for i, t := range of {
		if sum := sums[*t.handle.origin.Load()]; sum != nil {
			results[i] = s.Detach(sum)
		} else {
			results[i] = s.zeros(t.Shape())
		}
	}
	return results, nil
}

func (s *Scope) zeros(shape []int) *Tensor { return s.Broadcast(Full[float32](s, 0).Move(), shape...) }

func checkGrad(loss *Tensor, of []*Tensor) error {
	if err := loss.Err(); err != nil {
		return err
	}
	if h := loss.handle; h.dtype != Float32 || h.layout.Shape.Len() != 1 {
		return fmt.Errorf("the loss is %v, and should be one float32", h)
	}
	for i, t := range of {
		if t.missing() || t.handle.origin.Load() == nil || t.DType() != Float32 {
			return fmt.Errorf("tensor %d has no gradient: it must be float32, and marked with RequireGrad before it is used", i)
		}
	}
	if loss.handle.origin.Load() == nil {
		return errors.New("the loss was not computed from any tensor that requires a gradient")
	}
	return nil
}

// between returns the calls that lead from a wanted origin to the last, the latest first.
func between(last *record, wanted map[origin]bool) []*record {
	found := map[*record]bool{last: false}
	for queue := []*record{last}; len(queue) > 0; queue = queue[1:] {
		for _, from := range queue[0].from {
			if _, known := found[from.record]; !known {
				found[from.record], queue = false, append(queue, from.record)
			}
		}
	}
	records := slices.SortedFunc(maps.Keys(found), func(a, b *record) int { return cmp.Compare(a.serial, b.serial) })
	for _, r := range records {
		found[r] = slices.ContainsFunc(r.from, func(from *origin) bool { return wanted[*from] || found[from.record] })
	}
	slices.Reverse(records)
	return slices.DeleteFunc(records, func(r *record) bool { return !found[r] })
}

// backward runs a record's backward half. Unless they are kept, the saved values are moved into it.
func (s *Scope) backward(r *record, seeds []*Tensor, keep bool) ([]*Tensor, error) {
	name, tensors := "the gradient of "+r.name, make([]*Tensor, len(r.saved))
	var problem error
	for i, h := range r.saved {
		switch tensors[i] = (&Tensor{s, h}); {
		case h.err != nil || h.state.Load() == released:
			problem = fmt.Errorf("%s: what it saved is gone, with its scope or with an earlier Grad (see GradAndKeep): %w", name, ErrReleased)
		case h.storage.version.Load() != r.versions[i]:
			problem = fmt.Errorf("%s: the %v that it saved has been overwritten since", name, h)
		case !keep:
			tensors[i].Move()
		}
	}
	operands := make([]operand, len(tensors)+len(seeds))
	if err := s.state.rt.take(operands, append(tensors, seeds...)...); err != nil {
		return nil, cmp.Or(problem, err)
	}
	defer giveBack(operands)
	if problem != nil {
		return nil, problem
	}
	v := s.invocation(name, operands, true).of(r.backward.Program, exec.Terms{AnyLayout: true})
	if r.body != nil {
		if err := r.body.enter(); err != nil {
			return nil, err
		}
		defer r.body.users.Done()
		v.verify = r.body.verify
	}
	err := v.do()
	return v.outputs, err
}

// Detach returns a view of x that has no gradient.
func (s *Scope) Detach(x *Tensor) *Tensor { return s.apply("Detach", exec.Op{Name: "Detach"}, x) }
