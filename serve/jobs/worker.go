package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/serve/internal/service"
	"github.com/ebb/ebb/text"
)

// The defaults of a [Config].
const (
	DefaultJobs  = 2 // one can run while the other's tensors are transferred
	DefaultLease = 15 * time.Second
)

// Config describes a worker. Its zero value is ready to use.
type Config struct {
	// Jobs is the maximum number of jobs that the worker holds at once, if they fit its budget.
	Jobs int
	// Lease is how long a worker may be silent before its jobs go to other workers. The first
	// worker of a model sets it for all of them.
	Lease time.Duration
	// Logger gets a line for each job. The default is [slog.Default].
	Logger *slog.Logger
	// Registry, if set, gets a count of jobs.
	Registry *prometheus.Registry
}

// Worker runs the jobs for some models.
type Worker struct {
	config  Config
	rt      *ebb.Runtime
	conn    *nats.Conn
	queue   *queue
	sources []*source
	ended   *prometheus.CounterVec
	freed   chan struct{}

	// Reserved is the memory that the running jobs are expected to need, allocated yet or not.
	running, reserved atomic.Int64
}

// A source is one model's jobs.
type source struct {
	// name is the model's, or for embedding jobs what embeddingQueue makes of it.
	name string
	// answer reads a job into a scope and runs it. It calls planned once it knows the job's plan, if it has one.
	answer   func(s *ebb.Scope, body oip.Body, planned func(*ebb.Plan)) (*oip.Message, error)
	consumer jetstream.Consumer
	// Peak is the memory that the latest job needed. It is the estimate for the next one.
	peak atomic.Int64
}

// NewWorker returns a worker for some of a runtime's models, by name. The caller still has to
// close the connection, the models and the runtime.
func NewWorker(ctx context.Context, conn *nats.Conn, rt *ebb.Runtime, models map[string]*ebb.Model, config Config) (*Worker, error) {
	return NewWorkerWithText(ctx, conn, rt, models, nil, config)
}

// NewWorkerWithText is like [NewWorker], and also takes the jobs that [SubmitTexts] sends for some embedding models.
func NewWorkerWithText(ctx context.Context, conn *nats.Conn, rt *ebb.Runtime, models map[string]*ebb.Model, embedders map[string]*text.Model, config Config) (*Worker, error) {
	if config.Jobs < 0 || config.Lease != 0 && config.Lease < pollInterval {
		return nil, fmt.Errorf("the number of jobs cannot be negative, and the lease must be at least %v", pollInterval)
	}
	config.Jobs, config.Lease, config.Logger = cmp.Or(config.Jobs, DefaultJobs), cmp.Or(config.Lease, DefaultLease), cmp.Or(config.Logger, slog.Default())
	services, err := service.ForModels(rt, models, config.Logger)
	if err != nil {
		return nil, err
	}
	w := &Worker{config: config, rt: rt, conn: conn, freed: make(chan struct{}, 1)}
	w.queue, err = openQueue(ctx, conn)
	if err != nil {
		return nil, err
	}
	for name, v := range services {
		from := &source{name: name, answer: func(s *ebb.Scope, body oip.Body, planned func(*ebb.Plan)) (*oip.Message, error) {
			lenient := *v
			lenient.Lenient, lenient.Planned = true, planned
			return lenient.Infer(s, body)
		}}
		from.peak.Store(v.Budget)
		w.sources = append(w.sources, from)
	}
	for name, model := range embedders {
		if name == "" || model == nil || model.Kind() != text.Embedder {
			return nil, fmt.Errorf("the text model %q is nil, has no name or does not embed", name)
		}
		w.sources = append(w.sources, embeddingSource(name, service.NewReloading(name, model, nil, config.Logger)))
	}
	for _, from := range w.sources {
		from.consumer, err = w.queue.consumer(ctx, from.name, config.Lease)
		if err != nil {
			return nil, err
		}
	}
	w.ended = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "ebb_jobs_total", Help: "Jobs that were done, failed, were handed back or were overtaken by another try."}, []string{"model", "outcome"})
	if config.Registry != nil {
		err = config.Registry.Register(w.ended)
	}
	return w, err
}

// Run takes jobs until ctx ends, finishes those that it has, and returns nil. It keeps
// trying while the server is unreachable, and fails only if the connection is closed for good.
func (w *Worker) Run(ctx context.Context) error {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for idle, turn := 0, 0; ctx.Err() == nil; turn++ {
		if w.conn.IsClosed() {
			return errors.Join(nats.ErrConnectionClosed, w.conn.LastError())
		}
		if idle == len(w.sources) {
			select {
			case <-ctx.Done():
			case <-w.freed:
			case <-time.After(pollInterval):
			}
			idle = 0
			continue
		}
		from := w.sources[turn%len(w.sources)]
		need := from.peak.Load()
		message := w.take(ctx, from, need)
		idle++
		if message != nil {
			idle = 0
			w.running.Add(1)
			j := &job{Worker: w, source: from, Msg: message}
			j.reserve(need)
			jobs.Go(func() { j.do(context.WithoutCancel(ctx)) })
		}
	}
	return nil
}

// take fetches a job if the worker has capacity for it. The fetch does not wait, because a
// pending fetch could deliver a job after that capacity has gone.
func (w *Worker) take(ctx context.Context, from *source, need int64) jetstream.Msg {
	if !w.hasCapacity(need) || !w.conn.IsConnected() {
		return nil
	}
	batch, err := from.consumer.FetchNoWait(1)
	if err == nil {
		if message := <-batch.Messages(); message != nil || batch.Error() == nil {
			return message
		}
	}
	_, err = openQueue(ctx, w.conn) // the server may have restarted without its files
	if err == nil {
		_, err = w.queue.consumer(ctx, from.name, w.config.Lease)
	}
	if err != nil && sleep(ctx, time.Second) {
		w.config.Logger.Warn("cannot ask for a job", "error", err.Error())
	}
	return nil
}

func (w *Worker) hasCapacity(need int64) bool {
	stats, running := w.rt.Stats(), w.running.Load()
	if running == 0 {
		need = min(need, stats.Budget*3/4) // so that the program's other tensors cannot block all jobs forever
	}
	used := max(stats.Used-stats.For(mem.Weights).Bytes, w.reserved.Load()) // idle weights can be evicted
	return running < int64(w.config.Jobs) && stats.Queued == 0 && used+need <= stats.Budget
}

func (w *Worker) wake() {
	select {
	case w.freed <- struct{}{}:
	default:
	}
}
