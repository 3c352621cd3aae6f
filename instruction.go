package ebb

import (
	"context"

	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
)

// Work up to this size takes less time than handing it to another goroutine.
const (
	smallBytes = 256 << 10
	smallFlops = 2 << 20
)

// A call is the part of an instruction that is the same for all of a scope's work: it names
// its errors, and waits for memory.
type call struct {
	engine.Instruction
	scope *scope
	name  string
	from  stack
	whole bool // it is a whole job, not a step of one
}

// Queued implements engine.Work. Work that runs at once still has its caller on the stack.
func (c *call) Queued() { c.from = capture(8) }

// Explain implements engine.Work.
func (c *call) Explain(cause error) error { return c.scope.blame(c.name, c.from, cause) }

// Wait implements exec.Waiter.
func (c *call) Wait(need, holds int64, try func(context.Context) error) error {
	return c.wait(admit.Request{Need: need, Holds: holds, Try: try})
}

func (c *call) wait(r admit.Request) (err error) {
	s := c.scope
	r.Account = &s.account
	if s.rt.quota.Expect(r.Need); !c.whole {
		s.rt.quota.Outgrew(&s.account, r.Need)
	}
	defer s.rt.quota.Stall(&s.account)()
	s.rt.engine.Yield(&c.Instruction, func() { err = s.rt.line.Wait(s.ctx, r) })
	return err
}

func (c *call) job() exec.Job { return exec.Job{Context: c.scope.ctx, Waiter: c} }

func (c *call) push() error { return c.scope.stream.Push(&c.Instruction) }

// A task is a call whose work is a function.
type task struct {
	call
	run func() error
}

func (s *scope) newTask(name string, bytes int) *task {
	t := &task{call: call{scope: s, name: name}}
	t.Work, t.Bytes, t.Small = t, int64(bytes), bytes <= smallBytes
	return t
}

// Run implements engine.Work.
func (t *task) Run() error { return t.run() }

// gather fills in the operands' memory, with the blocks of those that are donated.
func (c *call) gather(values []exec.Value, operands []operand) {
	for i, o := range operands {
		if values[i] = o.value(&c.Instruction, o.sole); o.donated() {
			values[i].Donated, values[i].Block, o.storage.block = true, o.storage.block, nil
		}
	}
}

// restore puts back the blocks that a run did not take, for their releases to free.
func restore(values []exec.Value, operands []operand) {
	for i := range values {
		if b := values[i].Block; b != nil {
			operands[i].storage.block = b
		}
	}
}
