package serve

import (
	"cmp"
	_ "embed"
	"io"
	"net/http"
	"slices"

	"github.com/ebb/ebb/mem"
)

//go:embed status.html
var page string

// statusPage needs no token, because the page holds no data. Its script fetches /status.
func statusPage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'")
	_, _ = io.WriteString(w, page) // fails only if the client has gone
}

// A snapshot is the runtime's figures at one moment.
type snapshot struct {
	Budget   int64            `json:"budget_bytes"`
	Peak     int64            `json:"peak_bytes"`
	Memory   map[string]int64 `json:"memory_bytes"`
	Queued   int              `json:"queued"`
	InFlight int64            `json:"in_flight"`
	Waits    int64            `json:"waits"`
	Plans    int              `json:"plans"`
	Models   []string         `json:"models"`
	// Caches has the memory that is kept only to save time, by what it holds.
	Caches  map[string]int64 `json:"cache_bytes"`
	Traffic trafficSummary   `json:"traffic"`
	Details []modelSnapshot  `json:"model_details"`
}

type modelSnapshot struct {
	Name string `json:"name"`
	// Problem says why the model is not ready, if it is not.
	Problem  string  `json:"problem,omitempty"`
	Resident int64   `json:"resident_bytes"`
	Example  example `json:"example"`
	trafficSummary
}

func (s *server) status(w http.ResponseWriter, r *http.Request) {
	stats := s.rt.Stats()
	now := snapshot{
		Budget: stats.Budget, Peak: stats.Peak, Memory: bytesByPurpose(stats.Stats), Queued: stats.Queued,
		InFlight: s.inFlight.Load(), Waits: stats.Delays, Plans: stats.Plans, Models: []string{}, Details: []modelSnapshot{},
		Caches:  map[string]int64{"plans": stats.PlanBytes, "idle pages": max(stats.Resident-(stats.Used-stats.Reserved), 0)},
		Traffic: s.activity.summary(func(string) bool { return true }),
	}
	now.Traffic.LastError = "" // each model has its own
	for _, model := range slices.SortedStableFunc(slices.Values(s.watched), func(a, b watched) int { return cmp.Compare(a.name, b.name) }) {
		details := modelSnapshot{Name: model.name, Resident: model.state.ResidentBytes(), Example: model.example()}
		details.trafficSummary = s.activity.summary(func(name string) bool { return name == model.name })
		if err := model.state.Ready(r.Context()); err != nil {
			details.Problem = err.Error()
		}
		now.Models, now.Details = slices.Compact(append(now.Models, model.name)), append(now.Details, details)
	}
	if len(s.generators) > 0 {
		now.Caches["prompts"] = s.generatorStats().BytesCached
	}
	now.Caches["weights"] = stats.For(mem.Weights).Bytes
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, now)
}
