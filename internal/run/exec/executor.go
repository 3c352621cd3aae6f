// Package exec runs plans. It chooses a plan for each call, gets the plan's memory through the
// admission controller, and executes its steps. It keeps the caches of plans and of resident weights.
package exec

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/mem"
)

// Config describes an executor.
type Config struct {
	// Budget is in bytes. Slack is as in [mem.Config].
	Budget, Slack int64
	// Wait is the longest that one call waits for memory in all. At 0 it does not wait.
	Wait time.Duration
	// Threads is how many goroutines may work for one call.
	Threads int
	// Batch is the collector's threshold in bytes, or 0 to free at once.
	Batch int64

	// Observe, if set, is told of each kernel that has run.
	Observe func(step *plan.Step, took time.Duration)
	// Fault, if set, is asked before each allocation, and fails it by returning an error.
	Fault func() error
}

// Executor runs plans within one budget. It is safe for concurrent use.
type Executor struct {
	Device    device.Device
	Pool      *mem.Pool
	Admission *admit.Controller
	Collector Collector
	// MakePlan is the planner.
	MakePlan func(target.Target, plan.Request) (*plan.Plan, error)
	Plans    PlanCache

	// callPlans keeps the plans of calls whose sizes depend on data. Each run may bring new ones, which
	// would push the plans of whole models out of Plans.
	callPlans PlanCache

	config  Config
	heap    heapUse
	backlog backlog
	weights weightCache
	caches  cacheList
	frames  sync.Pool
	// reservations counts the runs that have one open, which is when the pool holds its slack back.
	reservations atomic.Int32
	stopped      atomic.Bool
}

// Value is a tensor in memory.
type Value struct {
	Type   tensor.DType
	Layout tensor.Layout
	Data   []byte
	// Block is set if whoever has the value owns its memory.
	Block *mem.Block
	// Foreign memory is not the pool's.
	Foreign bool
	// Donated means that a run may overwrite it, and takes its block.
	Donated bool
}

// New returns an executor with an empty pool.
func New(d device.Device, config Config) (*Executor, error) {
	// Callers wait in the admission controller, which retries the pool whenever memory is freed.
	pool, err := mem.New(mem.Config{Budget: config.Budget, Slack: config.Slack, Memory: d.Pages(), Wait: -1})
	if err != nil {
		return nil, err
	}
	e := &Executor{Device: d, Pool: pool, MakePlan: plan.Make, config: config}
	e.Admission = admit.NewController(admit.Config{Capacity: e.Capacity(), Slack: config.Slack, Free: e.free}, config.Wait, pool.Stats)
	e.heap.account.Permanent = true
	e.Admission.CloseAccount(&e.heap.account) // so that nobody waits for it to finish
	e.heap.small, e.heap.large = semaphore.NewWeighted(smallPlanningAllowance), semaphore.NewWeighted(planningAllowance)
	e.heap.smallSearch, e.heap.largeSearch = semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	e.backlog.turn, e.backlog.shrunk = make(chan struct{}, 1), make(chan struct{}, 1)
	e.Plans.init(e, cacheAllowance)
	e.callPlans.init(e, callCacheAllowance)
	e.Collector.threshold, e.weights.memory = config.Batch, d
	e.frames.New = func() any { return new(frame) }
	return e, nil
}

// Capacity returns the whole pages of the budget, in bytes.
func (e *Executor) Capacity() int64 { return e.config.Budget &^ (pages.Size - 1) }

// Forget drops a program's plans and weights. None of them may be running.
func (e *Executor) Forget(program *plan.Program) {
	e.Plans.forget(program)
	e.callPlans.forget(program)
	e.weights.forget(program)
	e.Admission.Freed()
}

// Stop fails the calls that wait for memory, and makes runs end after their current kernel, with [mem.ErrClosed].
func (e *Executor) Stop() {
	e.stopped.Store(true)
	e.Admission.Close()
}

// Close frees all memory, and closes the device. Nothing may be running.
func (e *Executor) Close() error {
	e.Plans.forget(nil)
	e.Collector.Close()
	e.Pool.Close()
	return e.Device.Close()
}
