package exec

import (
	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/mem"
)

// RunOp is like Run for an eager operator, and returns the block of its result. Most are
// one kernel, which runs without a frame, on a Call that the caller keeps for this executor.
func (e *Executor) RunOp(job Job, p *Prepared, inputs []Value, c *target.Call) (result *mem.Block, err error) {
	if !p.single {
		var out [1]Value
		err := e.Run(job, p, inputs, out[:])
		return out[0].Block, err
	}
	step := &p.Steps[0]
	out := step.Out[0]
	if out.Slot < len(inputs) {
		result, inputs[out.Slot].Block = inputs[out.Slot].Block, nil
	} else if result, err = e.Alloc(job, int64(out.Size), inputs...); err != nil {
		return nil, err
	}
	c.In, c.Out = c.In[:0], append(c.Out[:0], result.Bytes())
	for _, ref := range step.In {
		if c.In = append(c.In, nil); ref.Slot != plan.Absent && ref.Size > 0 {
			c.In[len(c.In)-1] = inputs[ref.Slot].Data[ref.Offset:][:ref.Size]
		}
	}
	e.Device.Begin(c)
	done := false
	defer func() {
		e.Device.End(c)
		if clear(c.In); !done { // also after a panic
			e.Collector.Free(result)
		}
	}()
	if err = step.Run(c); err == nil {
		err = e.Device.Settle(c)
	}
	done = err == nil
	return result, err
}
