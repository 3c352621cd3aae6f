package run

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/exec"
)

// A record is a differentiable call that has run, or with no backward half a tensor that requires a gradient.
type record struct {
	serial   uint64
	name     string
	backward *plan.Backward
	graph    *Graph // or nil for an operator
	from     []*origin
	held     []*record      // those of from that count it among their holders
	shapes   []tensor.Shape // of its results
	saved    []*handle
	versions []uint32
	// holders counts the tensors, later records and calls under way that a gradient could come from.
	holders atomic.Int32
}

// An origin is one result of a record.
type origin struct {
	record *record
	result int
}

// RequireGrad makes calls on t record what [Scope.Grad] needs, and returns t.
func (t *Tensor) RequireGrad() *Tensor {
	if !t.missing() {
		t.handle.origin.CompareAndSwap(nil, &origin{record: new(record)})
	}
	return t
}

// RequiresGrad reports whether t was marked with RequireGrad, or computed from such a tensor.
func (t *Tensor) RequiresGrad() bool { return !t.missing() && t.handle.origin.Load() != nil }

// RecordGradients says whether the scope's calls go on the tape.
func (s *Scope) RecordGradients(on bool) { s.state.noGradients.Store(!on) }

func (s *scope) wantsGradient(h *handle) bool {
	return h.origin.Load() != nil && h.dtype == tensor.Float32 && !s.noGradients.Load()
}

// records reports whether a call on some tensors goes on the tape.
func (s *scope) records(tensors []*Tensor) bool {
	return slices.ContainsFunc(tensors, func(t *Tensor) bool { return !t.missing() && s.wantsGradient(t.handle) })
}

// wantedGradients returns which operands require a gradient.
func (s *scope) wantedGradients(operands []operand) (wanted []int) {
	for i, o := range operands {
		if s.wantsGradient(o.handle) {
			wanted = append(wanted, i)
		}
	}
	return wanted
}

// record puts a forward half that has run on the tape, and keeps what its backward half reads.
func (s *Scope) record(v *Invocation, outputs []*Tensor) {
	r := &record{serial: s.state.rt.recordedCalls.Add(1), name: cmp.Or(v.recordAs, v.Name), backward: v.Plan.Backward, graph: v.Graph}
	r.holders.Store(1)
	defer r.letGo()
	if v.recordAs != "" {
		r.graph = nil // that of a named call may close at any time, and has nothing that the backward half needs
	}
	for _, i := range v.Terms.Gradients {
		from := v.operands[i].origin.Load()
		r.from = append(r.from, from)
		if from.hold() {
			r.held = append(r.held, from.record)
		}
	}
	for _, i := range r.backward.Saved {
		var h *handle
		if i < len(v.operands) {
			h = v.operands[i].handle
		} else {
			h = outputs[i-len(v.operands)].handle
		}
		if h.storage == nil || !h.storage.ref() {
			return // the scope has closed meanwhile
		}
		r.saved, r.versions = append(r.saved, s.adopt(h.view()).handle), append(r.versions, h.storage.version.Load())
	}
	for i, out := range outputs[:v.Results] {
		r.shapes = append(r.shapes, out.handle.layout.Shape)
		if slices.Contains(r.backward.Seeded, i) {
			out.handle.setOrigin(&origin{r, i})
		}
	}
}

// Grad walks the tape back from a loss, and returns its gradient for each of some tensors.
// Unless keep is set, it releases what the calls saved as it goes.
func (s *Scope) Grad(loss *Tensor, of []*Tensor, keep bool) ([]*Tensor, error) {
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
	for _, r := range callsBetween(start.record, wanted) {
		seeds := make([]*Tensor, len(r.backward.Seeded))
		for k, i := range r.backward.Seeded {
			at := origin{r, i}
			seeds[k] = sums[at]
			if seeds[k] == nil {
				seeds[k] = s.zeros(r.shapes[i]).Move()
			} else if !wanted[at] {
				seeds[k].Move()
			}
		}
		gradients, err := s.backward(r, seeds, keep)
		if err != nil {
			return nil, Seen(err)
		}
		for k, from := range r.from {
			if earlier := sums[*from]; earlier != nil {
				gradients[k] = s.Apply("Add", exec.Op{Name: "Add"}, earlier.Move(), gradients[k].Move())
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

func (s *Scope) zeros(shape []int) *Tensor { return s.Broadcast(Full[float32](s, 0).Move(), shape) }

// Broadcast returns a view that repeats x to a shape.
func (s *Scope) Broadcast(x *Tensor, shape []int) *Tensor {
	return s.Apply("Broadcast", exec.Op{Name: "Expand", Lists: [][]int{shape}}, x)
}

func checkGrad(loss *Tensor, of []*Tensor) error {
	if err := loss.Err(); err != nil {
		return err
	}
	if h := loss.handle; h.dtype != tensor.Float32 || h.layout.Shape.Len() != 1 {
		return fmt.Errorf("the loss is %v, and should be one float32", h)
	}
	for i, t := range of {
		if t.missing() || t.handle.origin.Load() == nil || t.DType() != tensor.Float32 {
			return fmt.Errorf("tensor %d has no gradient: it must be float32, and marked with RequireGrad before it is used", i)
		}
	}
	if loss.handle.origin.Load() == nil {
		return errors.New("the loss was not computed from any tensor that requires a gradient")
	}
	return nil
}

// callsBetween returns the calls that lead from a wanted origin to the last, the latest first.
func callsBetween(last *record, wanted map[origin]bool) []*record {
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
	for i, h := range r.saved {
		tensors[i] = &Tensor{s, h}
		switch {
		case h.state.Load() == released && s.state.rt.isClosed():
			return nil, fmt.Errorf("%s: %w", name, ErrClosed)
		case h.err != nil || h.state.Load() == released:
			return nil, fmt.Errorf("%s: what it saved is gone, with its scope or with an earlier Grad (see GradAndKeep): %w", name, ErrReleased)
		case h.storage.version.Load() != r.versions[i]:
			return nil, fmt.Errorf("%s: the %v that it saved has been overwritten since", name, h)
		}
	}
	g := r.graph
	if g == nil { // an operator, which has no files and is never closed
		g = &Graph{rt: s.state.rt}
	}
	if err := g.Enter(); err != nil {
		return nil, err
	}
	defer g.Leave()
	for _, t := range tensors {
		if !keep {
			t.Move()
		}
	}
	return s.Invoke(&Invocation{
		Name: name, Graph: g, Program: r.backward.Program, Terms: exec.Terms{AnyLayout: true}, Inputs: append(tensors, seeds...), Results: len(r.from),
	})
}

// Detach returns a view of x that has no gradient.
func (s *Scope) Detach(x *Tensor) *Tensor { return s.Apply("Detach", exec.Op{Name: "Detach"}, x) }
