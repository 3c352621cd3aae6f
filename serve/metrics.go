package serve

import (
	"errors"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebb/ebb/mem"
)

type metrics struct {
	server   *server
	requests *prometheus.CounterVec
	latency  *prometheus.HistogramVec
}

func newMetrics(s *server) (*metrics, error) {
	m := &metrics{
		server:   s,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "ebb_requests_total", Help: "Inference requests that have ended."}, []string{"model", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ebb_request_duration_seconds", Help: "Time from a request's header to the end of its reply.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 18),
		}, []string{"model"}),
	}
	return m, errors.Join(s.Registry.Register(m), s.Registry.Register(m.requests), s.Registry.Register(m.latency))
}

func (m *metrics) observe(model string, status int, took time.Duration) {
	m.requests.WithLabelValues(model, strconv.Itoa(status)).Inc()
	m.latency.WithLabelValues(model).Observe(took.Seconds())
}

func bytesByPurpose(s mem.Stats) map[string]int64 {
	bytes := map[string]int64{"reserved": s.Reserved}
	for _, p := range []mem.Purpose{mem.Weights, mem.Activations, mem.Scratch} {
		bytes[p.String()] = s.For(p).Bytes
	}
	return bytes
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(to chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, to) }

// Collect implements prometheus.Collector.
func (m *metrics) Collect(to chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	send := func(kind prometheus.ValueType, name string, value float64, help string) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("ebb_"+name, help, nil, nil), kind, value)
	}
	s := m.server.rt.Stats()
	memory := prometheus.NewDesc("ebb_memory_bytes", "Memory that is charged to the budget.", []string{"purpose"}, nil)
	for purpose, bytes := range bytesByPurpose(s.Stats) {
		to <- prometheus.MustNewConstMetric(memory, gauge, float64(bytes), purpose)
	}
	send(gauge, "memory_budget_bytes", float64(s.Budget), "The budget.")
	send(gauge, "memory_peak_bytes", float64(s.Peak), "The highest number of bytes ever charged to the budget.")
	send(gauge, "memory_resident_bytes", float64(s.Resident), "Pages of tensor memory, idle ones included.")
	send(gauge, "queue_length", float64(s.Queued), "Work that is waiting for memory.")
	send(gauge, "requests_in_flight", float64(m.server.inFlight.Load()), "Requests that are waiting, running or being answered.")
	send(counter, "waits_total", float64(s.Delays), "Waits for memory that have ended.")
	send(counter, "wait_seconds_total", s.Delay.Seconds(), "Total time spent in waits for memory that have ended.")
	send(gauge, "plan_cache_plans", float64(s.Plans), "Plans in the cache.")
	send(counter, "plan_cache_hits_total", float64(s.PlanHits), "Plans that were found in the cache.")
	send(counter, "plan_cache_misses_total", float64(s.PlanMisses), "Plans that had to be made.")
	g := m.server.generatorStats()
	send(gauge, "kv_cache_in_use_bytes", float64(g.BytesInUse), "Keys and values of the requests that language models are answering.")
	send(gauge, "kv_cache_evictable_bytes", float64(g.BytesCached), "Keys and values that are kept only for later prompts.")
	send(counter, "prompt_tokens_total", float64(g.PromptTokens), "Tokens of prompts that were computed.")
	send(counter, "cached_tokens_total", float64(g.CachedTokens), "Tokens of prompts that were found in the cache.")
	send(counter, "recomputed_tokens_total", float64(g.RecomputedTokens), "Tokens that were computed again after their pages were evicted.")
	send(counter, "generated_tokens_total", float64(g.GeneratedTokens), "Tokens of answers.")
}
