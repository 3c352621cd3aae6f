// Package exec runs plans. It keeps the caches of plans and of resident weights, and
// the collector through which all tensor memory is freed.
package exec

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// Config describes an executor.
type Config struct {
	Device device.Device
	Memory mem.Config
	// Loaders is how many goroutines read weights at once.
	Loaders int
	// Batch is the collector's threshold in bytes, or 0 to free at once.
	Batch int64

	// These switch mechanisms off, to measure what they buy.
	Hoard, NoPlanCache bool
	// Postpone, if set, is handed a run's releases to do later.
	Postpone func(release func())

	// Observe, if set, is told of each kernel that has run.
	Observe func(step *plan.Step, took time.Duration)
	// Fault, if set, is asked before each allocation, and fails it by returning an error.
	Fault func() error
}

// Executor runs plans within one budget. It is safe for concurrent use.
type Executor struct {
	Device    device.Device
	Pool      *mem.Pool
	Collector Collector

	config Config
	// Shrinking a model takes megabytes of Go's heap, outside the budget, so plans for a room are made in turn.
	planning sync.Mutex

	plans   planCache
	weights weightCache
	gate    chan struct{} // held by the run that is next to be admitted
	frames  sync.Pool
	stopped atomic.Bool
}

// Value is a tensor in memory.
type Value struct {
	Type   tensor.DType
	Layout tensor.Layout
	Data   []byte
	// Block is set if whoever has the value owns its memory.
	Block *mem.Block
	// Foreign memory is not charged to the budget.
	Foreign bool
	// Donated means that a run may overwrite it, and takes its block.
	Donated bool
}

// New returns an executor with an empty pool.
func New(config Config) (*Executor, error) {
	e := &Executor{config: config, gate: make(chan struct{}, 1)}
	config.Memory.Reclaim = e.reclaim
	e.Device, config.Memory.Memory, e.weights.memory = config.Device, config.Device.Pages(), config.Device
	var err error
	e.Pool, err = mem.New(config.Memory)
	e.Collector.pool, e.Collector.threshold = e.Pool, config.Batch
	e.frames.New = func() any { return new(frame) }
	return e, err
}

// reclaim relieves pressure, the cheapest way first. The pool has already counted its idle pages as room.
func (e *Executor) reclaim(int64) {
	e.Collector.Flush()
	e.weights.evict(e.Pool.Shortfall())
}

// Forget drops a program's plans and weights. None of them may be running.
func (e *Executor) Forget(program *plan.Program) {
	e.plans.forget(program)
	e.weights.forget(program)
}

// Stop makes runs end after their current kernel, with [mem.ErrClosed].
func (e *Executor) Stop() { e.stopped.Store(true) }
