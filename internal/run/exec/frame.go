package exec

import (
	"slices"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// A frame is the state of one plan as it runs. Frames are reused, so a warm run allocates
// nothing on the Go heap for its operators.
type frame struct {
	slots   []slot
	inputs  int // how many of the first slots are inputs
	scratch slot
	call    target.Call
}

type slot struct {
	data   []byte
	block  *mem.Block // if the frame owns it
	result *Value     // what a call put here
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
		return *f.slots[t.Slot].result
	}
	return Value{Type: t.Type, Layout: t.Layout, Data: f.bytes(t.Ref)}
}

// enter fills a frame's slots with the inputs, the constants, the weights, the arena and the scratch.
func (j *Job) enter(f *frame, p *Prepared, inputs []Value) error {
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
	if err := j.fill(&f.slots[p.ArenaSlot], p.Arena, mem.Activations); err != nil {
		return err
	}
	err := j.fill(&f.scratch, p.Scratch, mem.Scratch)
	f.call.Scratch = f.scratch.data
	return err
}

// leave frees what a frame still owns, also after an error or a panic. The donated inputs of a
// job that has not started go back to the caller instead.
func (j *Job) leave(f *frame, inputs []Value) {
	for i := range f.slots {
		if i < f.inputs && !j.Started {
			inputs[i].Block = f.slots[i].block
		} else {
			j.truncate(&f.slots[i], 0, i < f.inputs)
		}
	}
	j.truncate(&f.scratch, 0, false)
	j.recycle(f)
}

func (j *Job) fill(s *slot, size int64, purpose mem.Purpose) error {
	if size == 0 {
		return nil
	}
	b, err := j.alloc(size, purpose)
	if err == nil {
		s.block, s.data = b, b.Bytes()
	}
	return err
}

// truncate hands a slot's block to the collector, except for its first keep bytes.
func (j *Job) truncate(s *slot, keep int64, donated bool) {
	if s.block == nil {
		return
	}
	g := garbage{block: s.block, keep: keep, bytes: int64(len(s.data)) - keep}
	if !donated { // a donated block was not drawn from the reservation
		g.from = j.run.reservation
		j.run.live -= pages.Round(int64(len(s.block.Bytes()))) - pages.Round(keep)
	}
	if keep == 0 {
		*s = slot{}
	} else {
		s.data = s.data[:keep:keep]
	}
	j.Collector.collect(g)
}
