package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/ir/weight"
)

// A file is taken to be whole if it loads and is then not written to for this long.
// Loading alone cannot tell, because a writer may fill in the weights last.
const settleTime = time.Second / 2

// Reloadable is a model of any kind.
type Reloadable[M any] interface {
	Verify() error
	Reload(context.Context) (M, error)
	ResidentBytes() int64
	Close() error
}

// Reloading is a model that is loaded again, by whoever next needs it, once its files have been rewritten.
// The model that it replaces is closed after its last use.
type Reloading[M Reloadable[M]] struct {
	name  string
	check func(M) error
	log   *slog.Logger
	// loading is a lock that a context can give up waiting for. It guards failure and failedAt.
	loading  chan struct{}
	failure  error
	failedAt time.Time

	mu     sync.Mutex
	latest *loaded[M]
}

type loaded[M any] struct {
	model M
	users int // counting the Reloading itself, until it is replaced
}

// NewReloading starts with a loaded model. Check, if it is not nil, may refuse a later one.
func NewReloading[M Reloadable[M]](name string, model M, check func(M) error, log *slog.Logger) *Reloading[M] {
	return &Reloading[M]{name: name, check: check, log: log, loading: make(chan struct{}, 1), latest: &loaded[M]{model, 1}}
}

// Current returns the latest model, for reading its description.
func (r *Reloading[M]) Current() M {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest.model
}

// ResidentBytes returns the memory of the latest model.
func (r *Reloading[M]) ResidentBytes() int64 { return r.Current().ResidentBytes() }

// Use returns a model that stays open until done is called. While its files cannot be loaded again,
// that is the old one, which works for as long as its weights stay in memory.
func (r *Reloading[M]) Use(ctx context.Context) (model M, done func()) {
	_ = r.Ready(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	used := r.latest
	used.users++
	return used.model, func() { r.release(used) }
}

func (r *Reloading[M]) release(used *loaded[M]) {
	r.mu.Lock()
	used.users--
	last := used.users == 0
	r.mu.Unlock()
	if last {
		_ = used.model.Close() // nothing was written, so nothing is lost
	}
}

// Ready fails if the model's files have changed and cannot be loaded again yet.
func (r *Reloading[M]) Ready(ctx context.Context) error {
	if !errors.Is(r.Current().Verify(), weight.ErrChanged) {
		return nil
	}
	select {
	case r.loading <- struct{}{}:
		defer func() { <-r.loading }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.Current().Verify() == nil {
		return nil
	}
	if r.failure != nil && time.Since(r.failedAt) < settleTime {
		return r.failure
	}
	err := r.reload(context.WithoutCancel(ctx)) // or probes with a short time limit might never let it finish
	if err == nil {
		r.log.Info("loaded again", "model", r.name)
	} else {
		err = fmt.Errorf("its files have changed, and cannot be loaded yet: %w", err)
		if r.failure == nil {
			r.log.Warn("not ready", "model", r.name, "error", err.Error())
		}
	}
	r.failure, r.failedAt = err, time.Now()
	return err
}

func (r *Reloading[M]) reload(ctx context.Context) error {
	model, err := r.Current().Reload(ctx)
	if err != nil {
		return err
	}
	time.Sleep(settleTime)
	err = model.Verify()
	if err == nil && r.check != nil {
		err = r.check(model)
	}
	if err != nil {
		return errors.Join(err, model.Close())
	}
	r.mu.Lock()
	old := r.latest
	r.latest = &loaded[M]{model, 1}
	r.mu.Unlock()
	r.release(old)
	return nil
}
