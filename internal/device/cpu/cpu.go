// Package cpu says how the processor runs each operator: which layouts and packings
// it wants, what scratch it needs, and how its work is cut into tasks.
//
// All choices follow from shapes, the instruction set and the number of threads.
// None follows from the budget, so the budget never changes a result.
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
	isa  *kernel.ISA
	pool *parallel.Pool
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
func (*CPU) Traits() target.Traits { return target.Traits{} }

// A rule binds one operator. It leaves phases, or a view, in the binder.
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
	if r(b); b.err == nil && !b.View {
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
		c.Local = &caller{team: d.pool.NewTeam(), call: c}
	}
}

// End implements target.Target.
func (d *CPU) End(c *target.Call) { c.Local.(*caller).leave() }

// A task is one piece of a kernel. Concurrent ones have different slots of scratch.
type task func(c *target.Call, index, slot int)

// A phase is tasks that may run in any order, on up to width threads.
type phase struct {
	tasks, width int
	do           task
}

// A caller runs the phases of one run.
type caller struct {
	team   *parallel.Team
	call   *target.Call
	joined bool
	do     task
	err    atomic.Pointer[error]
}

func (r *caller) Do(index, slot int) { r.do(r.call, index, slot) }

func (r *caller) leave() {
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
	r := c.Local.(*caller)
	if !r.joined { // a run of small kernels alone takes no share of the workers
		r.joined = true
		r.team.Join()
	}
	r.do = p.do
	r.team.Run(p.tasks, p.width, r)
}

// fail makes the running kernel return an error.
func fail(c *target.Call, err error) { c.Local.(*caller).err.CompareAndSwap(nil, &err) }

func (b *binder) kernel() target.Kernel {
	phases := b.phases
	return func(c *target.Call) error {
		for i := range phases {
			phases[i].run(c)
			if err := c.Local.(*caller).err.Load(); err != nil {
				return *err
			}
		}
		return nil
	}
}
