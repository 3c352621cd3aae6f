package bench

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/settings"
)

const callers, jobsEach = 8, 4

// A variant switches one mechanism off. A tight one has a budget for about two jobs at once.
var variants = []struct {
	name   string
	option ebb.Option
	tight  bool
}{
	{"all on", func(*settings.Settings) {}, false},
	{"no early release", func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableEarlyRelease }, false},
	{"releases at normal priority", func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableReleasePriority }, false},
	{"no plan cache", func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisablePlanCache }, false},
	{"tight", func(*settings.Settings) {}, true},
	{"tight, releases at normal priority", func(s *settings.Settings) { s.Adjust = (*run.Runtime).DisableReleasePriority }, true},
	{"tight, no waiting", ebb.WithWait(0), true},
}

// underLoad has several callers do jobs at once, in each variant.
func underLoad(b *testing.B, tightBudget int64, start func(b *testing.B, options ...ebb.Option) (*ebb.Runtime, func() error)) {
	for _, v := range variants {
		b.Run(v.name, func(b *testing.B) {
			options := []ebb.Option{v.option}
			if v.tight {
				options = append(options, ebb.WithBudget(tightBudget))
			}
			rt, job := start(b, options...)
			check(b, job())
			var failures atomic.Int64
			for b.Loop() {
				var all sync.WaitGroup
				for range callers {
					all.Go(func() {
						for range jobsEach {
							if err := job(); errors.Is(err, ebb.ErrOutOfMemory) {
								failures.Add(1)
							} else if err != nil {
								b.Error(err)
							}
						}
					})
				}
				all.Wait()
			}
			jobs := float64(b.N * callers * jobsEach)
			b.ReportMetric(b.Elapsed().Seconds()*1e3/(jobs-float64(failures.Load())), "ms/job")
			b.ReportMetric(float64(rt.Stats().Peak)/ebb.MiB, "peak-MiB")
			b.ReportMetric(100*float64(failures.Load())/jobs, "%-failed")
		})
	}
}

func BenchmarkMechanismsOnAModel(b *testing.B) {
	m := newSubject(b)
	p, err := m.model.Plan(m.specs)
	check(b, err)
	underLoad(b, 2*p.Peak, func(b *testing.B, options ...ebb.Option) (*ebb.Runtime, func() error) {
		m := newSubject(b, options...)
		return m.rt, func() error { return m.run(b) }
	})
}

// BenchmarkMechanismsOnEagerWork queues 24 gated residual layers on 1 MiB of activations for each job.
func BenchmarkMechanismsOnEagerWork(b *testing.B) {
	const rows, width, layers = 4096, 64, 24
	underLoad(b, 8*ebb.MiB, func(b *testing.B, options ...ebb.Option) (*ebb.Runtime, func() error) {
		rt, shared := newScope(b, options...)
		weights := ebb.Full[float32](shared, 1e-3, width, width)
		return rt, func() error {
			s := rt.Scope(b.Context())
			defer s.Close()
			x := ebb.Full[float32](s, 0.5, rows, width)
			for range layers {
				h := s.MatMul(x, weights)
				gate := s.Sigmoid(h)
				x = s.Add(x.Move(), s.Mul(h.Move(), gate.Move()).Move())
			}
			return s.Sum(x.Move()).Err()
		}
	})
}
