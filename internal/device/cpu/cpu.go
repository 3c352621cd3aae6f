// Package cpu runs operators on the host's processor. For each operator, a rule chooses the layouts
// and packings of its operands, reserves scratch memory, and splits the work into tasks. These choices
// depend only on shapes, the instruction set and the number of threads. They never depend on the
// budget, so the budget never changes a result.
package cpu

import (
	"fmt"
	"sync/atomic"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/device/cpu/parallel"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// CPU is the device that runs on the host's cores.
type CPU struct {
	device.HostMemory
	isa      *kernel.ISA
	pool     *parallel.Pool
	bfloat16 bool
}

// New returns a device that splits a kernel across at most that many threads.
func New(isa *kernel.ISA, threads int) *CPU { return &CPU{isa: isa, pool: parallel.New(threads)} }

// Close stops the worker threads. No kernel may be running.
func (d *CPU) Close() error {
	d.pool.Close()
	return nil
}

// Host implements target.Target.
func (d *CPU) Host() target.Target { return d }

// Traits implements target.Target.
func (d *CPU) Traits() target.Traits {
	return target.Traits{SharesKernels: true, EvaluatesMasks: true, BFloat16: d.bfloat16}
}

// A rule binds one operator: it adds phases to the binder, or makes the output a view.
type rule func(b *binder)

var rules = map[string]rule{}

func register(r rule, ops ...string) {
	for _, name := range ops {
		rules[name] = r
	}
}

// Bind implements target.Target.
func (d *CPU) Bind(binding *target.Binding) error {
	r := rules[binding.Node.Op]
	if r == nil {
		return fmt.Errorf("the CPU has no kernel for %s", binding.Node.Op)
	}
	b := &binder{Binding: binding, isa: d.isa, threads: d.pool.Threads()}
	r(b)
	if b.err == nil && !b.View {
		b.Run = b.kernel()
	}
	return b.err
}

// Copy implements target.Target.
func (d *CPU) Copy(t tensor.DType, from, to tensor.Layout) target.Kernel {
	b := &binder{isa: d.isa, threads: d.pool.Threads()}
	b.move(t, 0, from, 0, to)
	return b.kernel()
}

// Begin implements target.Target.
func (d *CPU) Begin(c *target.Call) {
	if c.Local == nil {
		c.Local = &runState{team: d.pool.NewTeam(), call: c}
	}
}

// End implements target.Target.
func (d *CPU) End(c *target.Call) { c.Local.(*runState).leave() }

// A task is one piece of a kernel's work. Tasks that run at the same time get different scratch slots.
type task func(c *target.Call, index, slot int)

// A phase is a set of tasks that may run in any order, on up to width threads.
type phase struct {
	tasks, width int
	do           task
}

// A runState is the CPU's state for one run: the team that executes its phases, and its first error.
type runState struct {
	team   *parallel.Team
	call   *target.Call
	joined bool
	do     task
	err    atomic.Pointer[error]
}

func (r *runState) Do(index, slot int) { r.do(r.call, index, slot) }

func (r *runState) leave() {
	if r.err.Load() != nil {
		r.err.Store(nil)
	}
	if r.joined {
		r.joined = false
		r.team.Leave()
	}
}

func (p *phase) run(c *target.Call) {
	if p.width <= 1 {
		for i := range p.tasks {
			p.do(c, i, 0)
		}
		return
	}
	r := c.Local.(*runState)
	if !r.joined { // join late, so that a run with only small kernels reserves no workers
		r.joined = true
		r.team.Join()
	}
	r.do = p.do
	r.team.Run(p.tasks, p.width, r)
}

// fail makes the running kernel return an error.
func fail(c *target.Call, err error) { c.Local.(*runState).err.CompareAndSwap(nil, &err) }

func (b *binder) kernel() target.Kernel {
	phases := b.phases
	return func(c *target.Call) error {
		for i := range phases {
			phases[i].run(c)
			if err := c.Local.(*runState).err.Load(); err != nil {
				return *err
			}
		}
		return nil
	}
}
