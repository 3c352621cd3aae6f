package ebb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/admit"
	"github.com/ebb/ebb/internal/run/engine"
	"github.com/ebb/ebb/internal/run/exec"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/mem"
)

const (
	maxThreads = 1 << 10
	// A scope's operations wait while this many, or a budget's worth of results, are queued.
	maxQueued = 1 << 10
)

// Runtime runs models and operations within one memory budget.
type Runtime struct {
	settings   settings.Settings
	device     device.Device
	engine     *engine.Engine
	executor   *exec.Executor
	line       *admit.Line
	quota      *admit.Quota
	ledger     admit.Ledger
	waits      admit.Tally
	releases   engine.Priority
	operations sync.Pool
	// These count the differentiable calls and, from where the seed puts it, those that drew random numbers.
	records, draws atomic.Uint64
	firstHalf      func() *Program

	mu       sync.Mutex
	closed   bool
	scopes   map[*scope]struct{}
	models   map[*Model]struct{}
	programs map[*Program]io.Closer // with its file, if it has one
	leaks    LeakError
	closing  sync.Once
}

// New returns a runtime, which must be closed.
func New(options ...Option) (*Runtime, error) {
	s := settings.Settings{Wait: mem.DefaultWait, TrackLeaks: checking.On}
	for _, option := range options {
		option(&s)
	}
	if tensor.Raw([]uint16{1})[0] == 0 {
		return nil, errors.New("ebb does not run on big-endian machines: it reads weights straight from their files, which are little-endian")
	}
	if s.Threads < 0 || s.Threads > maxThreads {
		return nil, fmt.Errorf("the number of threads must be from 1 to %d, not %d", maxThreads, s.Threads)
	}
	if s.Budget < 0 {
		return nil, fmt.Errorf("the budget must be positive, not %d", s.Budget)
	}
	s.Threads, s.Wait = cmp.Or(s.Threads, runtime.GOMAXPROCS(0)), cmp.Or(s.Wait, -1)
	isa, err := kernel.Choose()
	if err != nil {
		return nil, err
	}
	processor := cpu.New(isa, s.Threads)
	chosen := device.Device(processor)
	if s.Open != nil {
		if chosen, err = s.Open(processor); err != nil {
			return nil, err
		}
	}
	if s.Budget == 0 {
		s.Budget = chosen.Free()
	}
	rt := &Runtime{
		settings: s, device: chosen, releases: engine.Top, operations: sync.Pool{New: func() any { return new(operation) }},
		scopes: map[*scope]struct{}{}, models: map[*Model]struct{}{}, programs: map[*Program]io.Closer{},
		engine: engine.New(engine.Config{
			Workers: s.Threads, Synchronous: s.Synchronous, MaxQueued: maxQueued, MaxBytes: s.Budget, Closed: ErrClosed,
		}),
	}
	rt.draws.Store(s.Seed * 0x9e3779b97f4a7c15)
	rt.firstHalf = sync.OnceValue(func() *Program { return rt.Trace(firstHalf) })
	config := exec.Config{
		Device: chosen, Memory: mem.Config{Budget: s.Budget, Wait: s.Wait, Slack: min(s.Slack, s.Budget/4)}, Loaders: s.Threads, Batch: s.Batch,
		Hoard: s.Hoard, NoPlanCache: s.NoPlanCache, Observe: s.Observe, Fault: s.Fault,
	}
	if s.SlowRelease {
		rt.releases, config.Postpone = engine.Normal, rt.postpone
	}
	if rt.executor, err = exec.New(config); err != nil {
		return nil, err
	}
	rt.line = admit.NewLine(rt.executor.Pool, s.Wait, rt.engine.Busy, &rt.waits)
	rt.quota = admit.NewQuota(rt.executor.Pool, s.Wait, &rt.ledger, &rt.waits)
	return rt, nil
}

func (rt *Runtime) postpone(release func()) {
	rt.engine.Release(new(engine.Var), rt.releases, engine.Func(func() error {
		release()
		return nil
	}))
}

// Stats is a snapshot of a runtime.
type Stats struct {
	mem.Stats
	// Plans is how many plans are cached. Each miss has made one.
	Plans                int
	PlanHits, PlanMisses int64
	// Queued is how many callers are waiting for memory or for the quota of inputs.
	// Delays counts such waits that have ended, and Delay is their sum.
	Queued int
	Delays int64
	Delay  time.Duration
}

// Stats returns the runtime's current figures. It also works after Close.
func (rt *Runtime) Stats() Stats {
	s := Stats{Stats: rt.executor.Pool.Stats()}
	s.Plans, s.PlanHits, s.PlanMisses = rt.executor.PlanCounts()
	s.Queued, s.Delays, s.Delay = rt.waits.Read()
	return s
}

// Wait waits for everything that has been queued so far, in any scope.
func (rt *Runtime) Wait(ctx context.Context) error {
	if err := rt.engine.WaitAll(ctx); err != nil {
		return err
	}
	return rt.device.Wait()
}

// RandomState returns what the next random numbers follow from, for a checkpoint.
func (rt *Runtime) RandomState() uint64 { return rt.draws.Load() }

// SetRandomState restores what RandomState returned.
func (rt *Runtime) SetRandomState(state uint64) { rt.draws.Store(state) }

// Trim gives idle memory back to the system now, rather than after a quiet spell.
// The weights of open models stay.
func (rt *Runtime) Trim() {
	rt.executor.Collector.Flush()
	rt.executor.Pool.Trim()
}

// Close refuses new work, skips what is queued, and waits for running operators and open
// views, so it must not be called from inside one. Then it closes all scopes, models and programs,
// and frees everything. It returns a [*LeakError] if any tensor was never released.
// Further calls wait for the first, and return nil.
func (rt *Runtime) Close() (err error) {
	rt.closing.Do(func() { err = rt.shutDown() })
	return err
}

func (rt *Runtime) shutDown() error {
	rt.mu.Lock()
	rt.closed = true
	scopes, models, programs := slices.Collect(maps.Keys(rt.scopes)), slices.Collect(maps.Keys(rt.models)), slices.Collect(maps.Keys(rt.programs))
	rt.mu.Unlock()

	rt.executor.Stop()
	rt.quota.Close()
	rt.line.Close()
	rt.engine.Close()
	for _, s := range scopes {
		s.end(true)
	}
	var errs []error
	for _, m := range models {
		errs = append(errs, m.Close())
	}
	for _, p := range programs {
		errs = append(errs, p.Close())
	}
	rt.executor.Collector.Close()
	rt.executor.Pool.Close()
	errs = append(errs, rt.device.Close())

	rt.mu.Lock()
	defer rt.mu.Unlock()
	if leaks := rt.leaks; leaks.Count > 0 {
		errs = append(errs, &leaks)
	}
	return errors.Join(errs...)
}
