package serve

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/run"
)

// Latencies are those of a model's latest requests, up to this many.
const recentRequests = 256

// activity is what the status page shows of the requests to each model.
type activity struct {
	mu     sync.Mutex
	models map[string]*traffic
	open   map[*run.Scope]string // the model of each request under way, if its route names one
}

type traffic struct {
	requests, errors int64
	lastError        string
	latencies        []time.Duration // of requests that succeeded, oldest first
}

// track counts a request's memory until the function that it returns is called.
func (a *activity) track(x *exchange) (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == nil {
		a.open = map[*run.Scope]string{}
	}
	scope := (*run.Scope)(x.scope)
	a.open[scope] = x.model
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.open, scope)
	}
}

func (a *activity) record(model string, status int, took time.Duration, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.models == nil {
		a.models = map[string]*traffic{}
	}
	if a.models[model] == nil {
		a.models[model] = new(traffic)
	}
	t := a.models[model]
	t.requests++
	if status != http.StatusOK {
		t.errors, t.lastError = t.errors+1, fmt.Sprintf("%d: %.200s", status, err)
		return
	}
	t.latencies = append(t.latencies[max(len(t.latencies)+1-recentRequests, 0):], took)
}

// A trafficSummary describes the requests to one model, or to all.
type trafficSummary struct {
	Requests int64 `json:"requests"`
	Errors   int64 `json:"errors"`
	// Median and Slow are the 50th and 95th percentiles of recent latencies.
	Median    float64 `json:"median_ms"`
	Slow      float64 `json:"p95_ms"`
	LastError string  `json:"last_error,omitempty"`
	// Bytes is what the inputs and outputs of open requests hold.
	Bytes int64 `json:"request_bytes"`
}

func (a *activity) summary(includes func(model string) bool) (sum trafficSummary) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var latencies []time.Duration
	for model, t := range a.models {
		if includes(model) {
			sum.Requests, sum.Errors, sum.LastError = sum.Requests+t.requests, sum.Errors+t.errors, t.lastError
			latencies = append(latencies, t.latencies...)
		}
	}
	for scope, model := range a.open {
		if includes(model) {
			held, _ := scope.Usage()
			sum.Bytes += held
		}
	}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		sum.Median, sum.Slow = latencies[len(latencies)/2].Seconds()*1000, latencies[len(latencies)*95/100].Seconds()*1000
	}
	return sum
}
