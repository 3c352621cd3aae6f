package bench

import (
	"flag"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/run/timing"
	"github.com/ebb/ebb/text"
)

var languageModel = flag.String("language-model", "", "a GGUF file or a Hugging Face folder, for BenchmarkTokens")

// BenchmarkTokens times a language model through the public API, on GOMAXPROCS threads, and reports the best attempts.
// A token that is written alone reads each weight once, so its speed is also given as a part of the bandwidth that
// the same threads reach when they only add up an array.
//
//	go test ./bench -run '^$' -bench Tokens -benchtime 3x -language-model model.gguf
func BenchmarkTokens(b *testing.B) {
	if *languageModel == "" {
		b.Skip("needs -language-model")
	}
	threads := runtime.GOMAXPROCS(0)
	b.Run("cold", func(b *testing.B) {
		b.ReportMetric(1e3*leastSeconds(b, func() time.Duration {
			began := time.Now()
			w := newWriter(b, threads)
			defer w.close(b)
			w.write(b, 1, 8, 1)
			return time.Since(began)
		}), "ms")
	})
	w := newWriter(b, threads)
	defer w.close(b)
	b.Run("write", func(b *testing.B) {
		seconds := leastSeconds(b, func() time.Duration { return w.write(b, 1, 16, 32).perToken })
		plan, err := w.model.Plan(b.Context(), 0)
		check(b, err)
		isa, err := kernel.Choose()
		check(b, err)
		bandwidth, err := timing.PeakBandwidth(isa, threads)
		check(b, err)
		b.ReportMetric(1e3*seconds, "ms/token")
		b.ReportMetric(bandwidth/1e9, "peak-GB/s")
		b.ReportMetric(100*float64(plan.WeightBytes)/seconds/bandwidth, "%bandwidth")
	})
	b.Run("read", func(b *testing.B) {
		b.ReportMetric(1e3*leastSeconds(b, func() time.Duration { return w.write(b, 1, 512, 1).first }), "ms/512-tokens")
	})
	b.Run("deep", func(b *testing.B) {
		b.ReportMetric(1e3*leastSeconds(b, func() time.Duration { return w.write(b, 1, 2048, 32).perToken }), "ms/token")
	})
	b.Run("crowd", func(b *testing.B) {
		b.ReportMetric(1e3*leastSeconds(b, func() time.Duration { return w.write(b, 8, 16, 32).perToken }), "ms/8-tokens")
	})
}

func leastSeconds(b *testing.B, attempt func() time.Duration) float64 {
	least := math.Inf(1)
	for b.Loop() {
		least = min(least, attempt().Seconds())
	}
	return least
}

// A writer is a language model in a runtime of its own.
type writer struct {
	rt     *ebb.Runtime
	model  *text.Generator
	random *rand.Rand
}

func newWriter(b *testing.B, threads int) *writer {
	rt, err := ebb.New(ebb.WithThreads(threads))
	check(b, err)
	model, err := text.LoadGenerator(b.Context(), rt, *languageModel)
	check(b, err)
	return &writer{rt, model, rand.New(rand.NewPCG(1, 2))}
}

func (w *writer) close(b *testing.B) {
	check(b, w.model.Close())
	check(b, w.rt.Close())
}

// answerTimes has the time until an answer's first token, and the median time for a later one.
type answerTimes struct{ first, perToken time.Duration }

// write answers new random prompts for some clients at once, and returns the first client's times.
func (w *writer) write(b *testing.B, clients, promptTokens, tokens int) answerTimes {
	var all errgroup.Group
	times, began := make([]answerTimes, clients), time.Now()
	for i := range times {
		r := text.Request{MaxTokens: tokens, IgnoreEOS: true, Sampling: &text.Sampling{Temperature: 1, TopK: 40}}
		for range promptTokens {
			r.Tokens = append(r.Tokens, w.random.Int32N(100))
		}
		all.Go(func() error {
			var waits []time.Duration
			previous := began
			for _, err := range w.model.Generate(b.Context(), r) {
				if err != nil {
					return err
				}
				now := time.Now()
				waits, previous = append(waits, now.Sub(previous)), now
			}
			times[i].first = waits[0]
			slices.Sort(waits)
			times[i].perToken = waits[len(waits)/2]
			return nil
		})
	}
	check(b, all.Wait())
	return times[0]
}
