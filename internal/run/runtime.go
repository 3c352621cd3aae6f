// Package run is the runtime behind package ebb: scopes, tensors and the calls on them.
//
// A [Tensor] is a scope's handle on a storage (storage.go), whose last reference queues its release.
// A call takes its tensors as operands (operand.go), and becomes an instruction of the engine. It is
// either one operator, which is queued (eager.go), or a whole graph, which its caller runs
// (invoke.go). Both get their plan and their memory from package exec. Calls on tensors that require
// a gradient are recorded on a tape (tape.go). An operator that is called by name runs as a graph of one node (named.go).
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/sys/ranks"
)

const (
	maxThreads = 1 << 10
	// A scope's operations wait while this many, or a budget's worth of results, are queued.
	maxQueued = 1 << 10
)

// Precision names the type that products and convolutions round their operands to.
type Precision string

// The precisions. The empty one means Float32.
const (
	Float32  Precision = "f32"
	BFloat16 Precision = "bf16"
)

// Config describes a runtime. A Budget or Threads of 0 means all that there is.
type Config struct {
	exec.Config
	Seed                    uint64
	Synchronous, TrackLeaks bool
	Precision               Precision
	// Group is nil unless the runtime is one of several ranks.
	Group *ranks.Group
	// Operators are the user's own.
	Operators []op.Custom
	// Rehearsal, if set, makes the runtime one that only finds the least budget.
	Rehearsal *Rehearsal
	// Open, if set, opens the device that takes the CPU's place.
	Open func(cpu device.Device) (device.Device, error)
}

// Runtime is a device, a budget, and everything that is open on them.
type Runtime struct {
	*exec.Executor
	Config  Config
	Customs op.Customs
	// RandomState counts the calls that have drawn random numbers, from where the seed puts it.
	RandomState atomic.Uint64

	engine          *engine.Engine
	releasePriority engine.Priority
	afterAdopt      func(*scope, *handle) // or nil
	operations      sync.Pool
	recordedCalls   atomic.Uint64
	shared          sync.Map
	named           namedGraphs
	// unreleased counts the storages that have memory, the loads under way, and one more until Close.
	// At zero, allReleased is closed.
	unreleased  atomic.Int64
	allReleased chan struct{}

	mu      sync.Mutex
	closed  bool
	scopes  map[*scope]struct{}
	graphs  map[*Graph]struct{}
	leaks   Leaks
	closing sync.Once
}

// New returns a runtime, which must be closed.
func New(config Config) (*Runtime, error) {
	switch {
	case tensor.Raw([]uint16{1})[0] == 0:
		return nil, errors.New("ebb does not run on big-endian machines: it reads weights straight from their files, which are little-endian")
	case config.Threads < 0 || config.Threads > maxThreads:
		return nil, fmt.Errorf("the number of threads must be from 1 to %d, not %d", maxThreads, config.Threads)
	case config.Budget < 0:
		return nil, fmt.Errorf("the budget must be positive, not %d", config.Budget)
	case config.Precision != "" && config.Precision != Float32 && config.Precision != BFloat16:
		return nil, fmt.Errorf("the precision must be %s or %s, not %q", Float32, BFloat16, config.Precision)
	case config.Precision == BFloat16 && config.Open != nil:
		return nil, fmt.Errorf("the precision %s is only for the CPU: a GPU computes in %s", BFloat16, Float32)
	}
	customs, err := op.NewCustoms(config.Operators)
	if err != nil {
		return nil, err
	}
	config.Threads = cmp.Or(config.Threads, defaultThreads(config.Group))
	d, err := openDevice(&config)
	if err != nil {
		return nil, err
	}
	if config.Budget == 0 {
		config.Budget = defaultBudget(d, config.Group)
	}
	config.Slack = min(config.Slack, config.Budget/4)
	limits := config.Config
	if config.Rehearsal != nil {
		limits.Budget = rehearsalBudget
	}
	executor, err := exec.New(d, limits)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	rt := &Runtime{
		Executor: executor, Config: config, releasePriority: engine.Top, operations: sync.Pool{New: func() any { return new(operation) }},
		Customs: customs, named: namedGraphs{graphs: map[string]*Graph{}},
		scopes: map[*scope]struct{}{}, graphs: map[*Graph]struct{}{}, allReleased: make(chan struct{}),
		engine: engine.New(engine.Config{
			Workers: config.Threads, Synchronous: config.Synchronous, MaxQueued: maxQueued, MaxBytes: limits.Budget, Closed: ErrClosed,
		}),
	}
	if config.Rehearsal != nil {
		config.Rehearsal.rt = rt
	}
	rt.unreleased.Store(1)
	rt.RandomState.Store(config.Seed * 0x9e3779b97f4a7c15)
	return rt, nil
}

func openDevice(config *Config) (device.Device, error) {
	isa, err := kernel.Choose()
	if err != nil {
		return nil, err
	}
	host := cpu.New(isa, config.Threads)
	if config.Precision == BFloat16 {
		host.UseBFloat16()
	}
	if config.Open == nil {
		return host, nil
	}
	return config.Open(host)
}

// Shared returns the runtime's one value for a key, such as a program that all its callers use.
// If several callers create it at once, all but one of their values are dropped.
func (rt *Runtime) Shared(key any, create func() any) any {
	value, found := rt.shared.Load(key)
	if !found {
		value, _ = rt.shared.LoadOrStore(key, create())
	}
	return value
}

// Wait waits for everything that has been queued so far, in any scope.
func (rt *Runtime) Wait(ctx context.Context) error {
	if err := rt.engine.WaitAll(ctx); err != nil {
		return err
	}
	return rt.Device.Wait()
}

// Close shuts the runtime down in order: waiters fail, queued work is skipped while releases still
// run, and then scopes, graphs and memory go. It returns the tensors that were never released.
// Further calls wait for the first, and return nothing.
func (rt *Runtime) Close() (leaks Leaks, err error) {
	rt.closing.Do(func() {
		rt.mu.Lock()
		rt.closed = true
		rt.mu.Unlock()
		scopes, graphs := rt.open()

		rt.Stop()
		rt.engine.Close()
		for _, s := range scopes {
			s.end(true)
		}
		for _, g := range graphs {
			err = errors.Join(err, g.Close())
		}
		// A call refers to its tensors for a moment after its instruction has ended, and may be the last to do so.
		rt.countRelease()
		<-rt.allReleased
		err = errors.Join(err, rt.Executor.Close())

		rt.mu.Lock()
		defer rt.mu.Unlock()
		leaks = rt.leaks
	})
	return leaks, err
}

// DelayClose makes [Runtime.Close] wait until done is called. It is for a load, whose memory belongs to no scope and to
// no graph yet. Requests for memory fail meanwhile, so the load ends soon.
func (rt *Runtime) DelayClose() (done func(), err error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return nil, ErrClosed
	}
	rt.unreleased.Add(1)
	return rt.countRelease, nil
}

func (rt *Runtime) countRelease() {
	if rt.unreleased.Add(-1) == 0 {
		close(rt.allReleased)
	}
}

// open returns the scopes and graphs that have not been closed.
func (rt *Runtime) open() ([]*scope, []*Graph) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return slices.Collect(maps.Keys(rt.scopes)), slices.Collect(maps.Keys(rt.graphs))
}

func (rt *Runtime) isClosed() bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.closed
}
