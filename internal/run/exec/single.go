package exec

import (
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/mem"
)

// RunOp is like [Job.Run] for an eager operator, and returns the block of its result. Most are
// one kernel, which runs without a frame, on a Call that the caller keeps for this executor.
func (e *Executor) RunOp(j *Job, p *Prepared, inputs []Value, c *target.Call) (*mem.Block, error) {
	if p.single {
		j.begin(e, inputs)
		return j.runKernel(p, c)
	}
	e.Use(j, p, inputs)
	outputs, err := j.Run()
	if err != nil {
		return nil, err
	}
	return outputs[0].Block, nil
}

func (j *Job) runKernel(p *Prepared, c *target.Call) (result *mem.Block, err error) {
	inputs, done := j.inputs, false
	defer func() { // also after a panic
		if !done && result != nil {
			j.Collector.Free(result)
			result = nil
		}
		j.Finish(Cost(result))
	}()
	step := &p.Steps[0]
	out := step.Out[0]
	if out.Slot < len(inputs) {
		result, inputs[out.Slot].Block = inputs[out.Slot].Block, nil
	} else if result, err = j.alloc(int64(out.Size), mem.Activations); err != nil {
		return nil, err
	}
	j.Started = true
	c.In, c.Out = c.In[:0], append(c.Out[:0], result.Bytes())
	for _, ref := range step.In {
		c.In = append(c.In, nil)
		if ref.Slot != plan.Absent && ref.Size > 0 {
			c.In[len(c.In)-1] = inputs[ref.Slot].Data[ref.Offset:][:ref.Size]
		}
	}
	j.Device.Begin(c)
	defer j.Device.End(c)
	err = step.Run(c)
	if err == nil {
		err = j.Device.Settle(c)
	}
	clear(c.In)
	done = err == nil
	return result, err
}
