package run

import (
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
)

// Work up to this size takes less time than handing it to another goroutine.
const (
	smallBytes = 256 << 10
	smallFlops = 2 << 20
)

// A call is what all of a scope's instructions have in common: a name for their errors, and a job for their memory.
type call struct {
	engine.Instruction
	job   exec.Job
	scope *scope
	name  string
	from  stack
}

// Queued implements engine.Work. Work that runs at once still has its caller on the stack.
func (c *call) Queued() { c.from = capture(callDepth) }

// Explain implements engine.Work.
func (c *call) Explain(cause error) error { return c.scope.blame(c.name, c.from, cause) }

// startJob returns the call's job, once its instruction is running.
func (c *call) startJob() *exec.Job {
	j := &c.job
	j.Context, j.Account = c.scope.ctx, c.scope.account
	if c.OnWorker() {
		j.Background, j.Worker = true, c.scope.rt.engine
	} else if c.scope.holder != nil {
		c.scope.holder.prepare(j)
	}
	return j
}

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

// allocate waits for a storage's memory, which has to fit beside some inputs, and calls write to fill it.
func (t *task) allocate(st *storage, write func() error, inputs ...exec.Value) error {
	job := t.startJob()
	block, err := t.scope.rt.Alloc(job, int64(st.size), inputs...)
	defer job.Finish(exec.Cost(block))
	if err != nil {
		return err
	}
	st.fill(block)
	return write()
}
