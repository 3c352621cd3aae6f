package exec

import (
	"cmp"
	"errors"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/mem"
)

// Run runs the job's plan, and returns its outputs, which the caller then owns and which are
// charged to the job's account. It takes the blocks of donated inputs and sets them to nil,
// unless it fails before it has Started.
func (j *Job) Run() (outputs []Value, err error) {
	var kept int64
	defer func() { // also after a panic
		j.unreserve()
		j.Finish(kept)
	}()
	r := j.run
	for {
		if !r.plan.unreserved {
			if err := j.admit(); err != nil {
				return nil, err
			}
		}
		outputs = make([]Value, len(r.plan.Outputs))
		err = j.execute(r.plan, j.inputs, outputs, true)
		if !errors.Is(err, errRestart) {
			break
		}
		j.unreserve()
		if j.State == admit.Granted { // its own plan was in the way, and no other caller
			j.Finish(0)
		}
	}
	for _, out := range outputs {
		kept += Cost(out.Block)
	}
	if r.plan.Dynamic && err == nil {
		j.Used = r.plan.WeightBytes + r.peakWithCallWeights
		r.preferred.learnedNeed.Store(max(r.peak-r.plan.Need, 0))
		r.preferred.learnedOutputs.Store(kept)
	}
	return outputs, err
}

// execute runs a plan whose weights are pinned and have blocks. It is the job's own plan if
// outermost is set, and otherwise that of a branch, a loop's body or a node whose shapes depend on data.
func (j *Job) execute(p *Prepared, inputs, outputs []Value, outermost bool) error {
	if err := j.load(p.weights); err != nil {
		return err
	}
	f := j.newFrame(p.Slots)
	defer j.leave(f, inputs)
	if step := j.run.terms.Step; outermost && step != nil && step.Ranks.Trainer != nil {
		defer step.Ranks.Trainer.Abandon()
	}
	if err := j.enter(f, p, inputs); err != nil {
		return err
	}
	for i := range p.Steps {
		step := &p.Steps[i]
		final := outermost && i >= p.RestartableSteps
		if step.Release != nil {
			j.Started = j.Started || final
			j.release(f, p, step.Release, outermost)
		} else if err := j.step(f, step, final); err != nil {
			if earlier, is := errors.AsType[target.Late](err); is {
				return earlier
			}
			if errors.Is(err, errRestart) {
				j.run.restartedAt = step // the outermost step is the last to be stored
			}
			return step.Explain(err)
		}
	}
	if err := j.Device.Settle(&f.call); err != nil {
		return err
	}
	if p.ReadsFile && j.Verify != nil {
		if err := j.Verify(); err != nil {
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

// step runs a kernel or a call. If final is set, the run cannot start again once the step has its memory.
func (j *Job) step(f *frame, step *plan.Step, final bool) error {
	r := j.run
	if err := j.interrupted(); err != nil && !r.committed {
		return err
	}
	if step.Commits && !r.committed || step.Call != nil {
		if err := j.Device.Settle(&f.call); err != nil {
			return err
		}
	}
	r.committed = r.committed || step.Commits
	for _, a := range step.Allocs {
		if err := j.fill(&f.slots[a.Slot], int64(a.Size), mem.Activations); err != nil {
			return err
		}
	}
	j.Started = j.Started || final
	if step.Call != nil {
		j.Device.End(&f.call) // or this run would count twice among those that share the cores
		return j.call(f, step.Call)
	}
	c := &f.call
	c.In, c.Out = c.In[:0], c.Out[:0]
	for _, ref := range step.In {
		c.In = append(c.In, f.bytes(ref))
	}
	for _, ref := range step.Out {
		c.Out = append(c.Out, f.bytes(ref))
	}
	if j.config.Observe == nil {
		return step.Run(c)
	}
	began := time.Now()
	err := cmp.Or(step.Run(c), j.Device.Wait())
	j.config.Observe(step, time.Since(began))
	return err
}

// release frees the blocks that are dead, and the parts of the arena and of the
// reservation that the remaining steps do without.
func (j *Job) release(f *frame, p *Prepared, step *plan.Release, outermost bool) {
	for _, i := range step.Slots {
		j.truncate(&f.slots[i], 0, i < f.inputs)
	}
	if arena := &f.slots[p.ArenaSlot]; step.Arena < int64(len(arena.data)) {
		j.truncate(arena, step.Arena, false)
	}
	// While sizes may still depend on data, the plan does not know what the remaining steps need.
	if r := j.run; outermost && r.reservation != nil && j.Started {
		r.reservation.Shrink(r.newWeights + step.Need + max(r.peak-p.Need, 0))
		j.Admission.Freed()
	}
}
