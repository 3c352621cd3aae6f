package serve

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/serve/internal/textapi"
	"github.com/ebb/ebb/text"
)

// generate answers one of OpenAI's routes for language models.
func (s *server) generate(route textapi.GenerationRoute) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		generators, done := s.generators.use(r.Context())
		defer done()
		s.handle(&exchange{w: w}, r, func(x *exchange) (func(io.Writer) error, error) {
			request := textRequest(x, r)
			request.Models, request.Generators = s.texts.current(), generators
			request.Reading = s.rt.Scope((*run.Scope)(x.scope).Context())
			(*run.Scope)(request.Reading).MarkRemote()
			generation, err := route(request)
			_ = request.Reading.Close() // its errors have all been returned
			if request.Chosen {
				x.model = request.Model
			}
			switch {
			case err != nil:
				return nil, err
			case generation.Stream:
				return s.stream(w, r, generation)
			}
			return generation.Collect()
		})
	}
}

// stream sends a reply as it is written. An error before its first token still gets its own status.
func (s *server) stream(w http.ResponseWriter, r *http.Request, generation *textapi.Generation) (func(io.Writer) error, error) {
	events := &eventStream{w: w, server: s}
	err := generation.Events(events)
	if err != nil && !events.started {
		return nil, err
	}
	if err != nil && !events.broken {
		_, _ = fmt.Fprintf(events, "data: %s\n\n", jsonText(errorBody(r, statusOf(err), err))) // the first error is the one to report
	}
	return func(io.Writer) error { return err }, nil
}

// An eventStream sends each write at once, and gives the client the server's time limit for each.
type eventStream struct {
	w               http.ResponseWriter
	server          *server
	started, broken bool
}

func (e *eventStream) Write(data []byte) (int, error) {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-cache")
		e.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold the events back
	}
	control := http.NewResponseController(e.w)
	timed := timedIO{deadline: control.SetWriteDeadline, left: e.server.Timeout, transfer: func(data []byte) (int, error) {
		n, err := e.w.Write(data)
		if err == nil {
			err = control.Flush()
		}
		if errors.Is(err, http.ErrNotSupported) { // a wrapped ResponseWriter may not flush
			err = nil
		}
		return n, err
	}}
	n, err := timed.Write(data)
	e.broken = e.broken || err != nil
	return n, err
}

func generatorExample(name string, model *text.Generator) example {
	path, members := "v1/chat/completions", `"messages":[{"role":"user","content":"Hello!"}]`
	if _, err := model.Template(); err != nil {
		path, members = "v1/completions", `"prompt":"Once upon a time"`
	}
	return example{Kind: "generator", Path: path, Body: fmt.Sprintf(`{"model":%s,%s,"max_tokens":32}`, jsonText(name), members)}
}

// generatorStats sums what the status page and the metrics show of the language models.
func (s *server) generatorStats() (sum text.GeneratorStats) {
	for _, g := range s.generators.current() {
		stats := g.Stats()
		sum.BytesInUse, sum.BytesCached = sum.BytesInUse+stats.BytesInUse, sum.BytesCached+stats.BytesCached
		sum.PromptTokens, sum.CachedTokens = sum.PromptTokens+stats.PromptTokens, sum.CachedTokens+stats.CachedTokens
		sum.RecomputedTokens, sum.GeneratedTokens = sum.RecomputedTokens+stats.RecomputedTokens, sum.GeneratedTokens+stats.GeneratedTokens
	}
	return sum
}
