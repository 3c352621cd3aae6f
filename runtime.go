package ebb

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/mem"
)

// Runtime runs models and operations within one memory budget.
type Runtime struct{ core *run.Runtime }

// New returns a runtime, which must be closed.
func New(options ...Option) (*Runtime, error) {
	var s settings.Settings
	s.Wait, s.TrackLeaks = mem.DefaultWait, checking.On
	for _, option := range options {
		option(&s)
	}
	core, err := run.New(s.Config)
	if err != nil {
		return nil, err
	}
	if s.Adjust != nil {
		s.Adjust(core)
	}
	return &Runtime{core}, nil
}

// Stats is a snapshot of a runtime.
type Stats struct {
	mem.Stats
	// Plans is how many plans are cached. Each miss has made one.
	Plans                int
	PlanHits, PlanMisses int64
	// PlanBytes is the Go heap that the cached plans take.
	PlanBytes int64
	// Queued is how many callers are waiting for memory.
	// Delays counts such waits that have ended, and Delay is their sum.
	Queued int
	Delays int64
	Delay  time.Duration
}

// Stats returns the runtime's current figures. It also works after Close.
func (rt *Runtime) Stats() Stats {
	s, waits := Stats{Stats: rt.core.Pool.Stats()}, rt.core.Admission.Waits()
	s.Plans, s.PlanHits, s.PlanMisses = rt.core.Plans.Counts()
	s.PlanBytes = rt.core.Plans.Bytes()
	s.Queued, s.Delays, s.Delay = waits.Now, waits.Ended, waits.Total
	s.Waiting, s.Waits = waits.Now, waits.Ended+int64(waits.Now)
	return s
}

// Wait waits for everything that has been queued so far, in any scope.
func (rt *Runtime) Wait(ctx context.Context) error { return rt.core.Wait(ctx) }

// RandomState returns what the next random numbers follow from, for a checkpoint.
func (rt *Runtime) RandomState() uint64 { return rt.core.RandomState.Load() }

// SetRandomState restores what RandomState returned.
func (rt *Runtime) SetRandomState(state uint64) { rt.core.RandomState.Store(state) }

// Trim gives idle memory back to the system now, rather than once it has gone unused for a while.
// The weights of open models stay.
func (rt *Runtime) Trim() {
	rt.core.Collector.Flush()
	rt.core.Pool.Trim()
}

// WriteMemoryProfile writes what holds the budget now, as a profile that `go tool pprof`
// opens: each model's resident weights, each tensor by the stack that made it, and the rest.
// Stacks need [WithTracking].
func (rt *Runtime) WriteMemoryProfile(w io.Writer) error { return rt.core.WriteMemoryProfile(w) }

// Close refuses new work, skips what is queued, and waits for running operators and open
// views, so it must not be called from inside one. Then it closes all scopes, models and programs,
// and frees everything. It returns a [*LeakError] if any tensor was never released.
// Further calls wait for the first, and return nil.
func (rt *Runtime) Close() error {
	leaks, err := rt.core.Close()
	if leaks.Count > 0 {
		return errors.Join(err, (*LeakError)(&leaks))
	}
	return err
}
