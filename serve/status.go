package serve

import (
	_ "embed"
	"io"
	"net/http"
	"slices"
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
}

func (s *server) status(w http.ResponseWriter, _ *http.Request) {
	stats := s.rt.Stats()
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, snapshot{
		Budget: stats.Budget, Peak: stats.Peak, Memory: bytesByPurpose(stats.Stats), Queued: stats.Queued,
		InFlight: s.inFlight.Load(), Waits: stats.Delays, Plans: stats.Plans, Models: slices.Compact(slices.Sorted(slices.Values(append(s.modelNames(), s.texts.Names()...)))),
	})
}
