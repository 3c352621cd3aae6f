package exec

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// A frame is the state of one plan as it runs. Frames are reused, so a warm run allocates
// nothing on the Go heap for its operators.
type frame struct {
	slots   []slot
	inputs  int
	scratch slot
	call    target.Call
}

type slot struct {
	data  []byte
	block *mem.Block // if the frame owns it
	made  *Value     // what a call put here
}

func (e *Executor) newFrame(slots int) *frame {
	f := e.frames.Get().(*frame)
	f.slots = slices.Grow(f.slots[:0], slots)[:slots]
	e.Device.Begin(&f.call)
	return f
}

func (e *Executor) recycle(f *frame) {
	e.Device.End(&f.call)
	clear(f.slots)
	clear(f.call.In[:cap(f.call.In)])
	clear(f.call.Out[:cap(f.call.Out)])
	f.call.Scratch = nil
	e.frames.Put(f)
}

func (f *frame) bytes(r plan.Ref) []byte {
	if r.Slot == plan.Absent {
		return nil
	}
	return f.slots[r.Slot].data[r.Offset : r.Offset+r.Size : r.Offset+r.Size]
}

func (f *frame) value(t *plan.Tensor) Value {
	if t.Slot != plan.Absent && t.Type == tensor.Invalid {
		return *f.slots[t.Slot].made
	}
	return Value{Type: t.Type, Layout: t.Layout, Data: f.bytes(t.Ref)}
}

// Refusal is the error of a run that was not admitted, and so has touched nothing.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Run runs a plan and fills in its outputs, which the caller then owns. It takes the
// blocks of donated inputs, and sets them to nil, unless it fails before it starts.
func (e *Executor) Run(job Job, p *Prepared, inputs, outputs []Value) error {
	r := run{Executor: e, Job: job, inputs: inputs}
	if !p.unreserved {
		if err := r.admit(p.weights, p.Need, p.Total()); err != nil {
			return Refusal{p.Blame(err)}
		}
		defer r.unpin(p.weights)
		defer r.reservation.Release()
	}
	return r.execute(p, inputs, outputs, true)
}

// execute runs a plan whose weights are pinned and have blocks.
func (r *run) execute(p *Prepared, inputs, outputs []Value, outermost bool) (err error) {
	if err := r.load(p.weights); err != nil {
		return err
	}
	f := r.newFrame(p.Slots)
	defer r.leave(f)
	f.inputs = len(inputs)
	for i := range inputs {
		f.slots[i].data, f.slots[i].block, inputs[i].Block = inputs[i].Data, inputs[i].Block, nil
	}
	for _, c := range p.Constants {
		f.slots[c.Slot].data = c.Data
	}
	for i, w := range p.weights {
		f.slots[p.Weights[i].Slot].data = w.block.Bytes()
	}
	if err := r.fill(&f.slots[p.ArenaSlot], p.Arena, mem.Activations); err != nil {
		return err
	}
	if err := r.fill(&f.scratch, p.Scratch, mem.Scratch); err != nil {
		return err
	}
	f.call.Scratch = f.scratch.data

	for i := range p.Steps {
		step := &p.Steps[i]
		if step.Release != nil {
			r.release(f, p, step.Release, outermost)
		} else if err := r.step(f, step); err != nil {
			if earlier, is := errors.AsType[target.Late](err); is {
				return earlier
			}
			return step.Explain(err)
		}
	}
	if err := r.Device.Settle(&f.call); err != nil {
		return err
	}
	if p.ReadsFile && r.Verify != nil {
		if err := r.Verify(); err != nil {
			return err
		}
	}
	for i := range p.Outputs {
		out := &p.Outputs[i]
		outputs[i] = f.value(out)
		outputs[i].Block, f.slots[out.Slot].block = f.slots[out.Slot].block, nil
	}
	return nil
}

func (r *run) fill(s *slot, size int64, purpose mem.Purpose) (err error) {
	if size == 0 {
		return nil
	}
	if s.block, err = r.alloc(size, purpose); err == nil {
		s.data = s.block.Bytes()
	}
	return err
}

func (e *Executor) interrupted(ctx context.Context) error {
	if e.stopped.Load() {
		return mem.ErrClosed
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (r *run) step(f *frame, step *plan.Step) error {
	if err := r.interrupted(r.Context); err != nil && !r.committed {
		return err
	}
	if step.Commits && !r.committed || step.Call != nil {
		if err := r.Device.Settle(&f.call); err != nil {
			return err
		}
	}
	if r.committed = r.committed || step.Commits; step.Call != nil {
		r.Device.End(&f.call) // or this run would count twice among those that share the cores
		return r.call(f, step.Call)
	}
	for _, a := range step.Allocs {
		if err := r.fill(&f.slots[a.Slot], int64(a.Size), mem.Activations); err != nil {
			return err
		}
	}
	c := &f.call
	c.In, c.Out = c.In[:0], c.Out[:0]
	for _, ref := range step.In {
		c.In = append(c.In, f.bytes(ref))
	}
	for _, ref := range step.Out {
		c.Out = append(c.Out, f.bytes(ref))
	}
	if r.config.Observe == nil {
		return step.Run(c)
	}
	began := time.Now()
	err := cmp.Or(step.Run(c), r.Device.Wait())
	r.config.Observe(step, time.Since(began))
	return err
}

// release frees the blocks that are dead, and the parts of the arena and of the
// reservation that the remaining steps do without.
func (r *run) release(f *frame, p *Prepared, step *plan.Release, outermost bool) {
	for _, i := range step.Slots {
		r.cut(&f.slots[i], 0, i < f.inputs)
	}
	if arena := &f.slots[p.ArenaSlot]; step.Arena < int64(len(arena.data)) {
		r.cut(arena, step.Arena, false)
	}
	if outermost && r.reservation != nil && r.config.Postpone == nil {
		r.reservation.Shrink(r.newWeights + step.Need)
	}
}

// cut hands a slot's block to the collector, but for its first keep bytes.
func (r *run) cut(s *slot, keep int64, donated bool) {
	if s.block == nil {
		return
	}
	g := garbage{block: s.block, from: r.reservation, keep: keep, bytes: int64(len(s.data)) - keep}
	if s.data = s.data[:keep]; keep == 0 {
		*s = slot{}
	}
	if donated {
		g.from = nil
	}
	if r.config.Postpone == nil {
		r.Collector.collect(g)
		return
	}
	later, collector := g, &r.Collector
	r.config.Postpone(func() { collector.collect(later) })
}

// leave frees what a frame still owns, also after an error or a panic.
func (r *run) leave(f *frame) {
	for i := range f.slots {
		r.cut(&f.slots[i], 0, i < f.inputs)
	}
	r.cut(&f.scratch, 0, false)
	r.recycle(f)
}
