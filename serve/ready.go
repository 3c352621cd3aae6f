package serve

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/ebb/ebb/serve/internal/service"
)

// A watched model is what the readiness routes and the status page know of a model of any kind.
type watched struct {
	state interface {
		Ready(context.Context) error
		ResidentBytes() int64
	}
	name    string
	example func() example
}

// A reloadingSet is the models of one kind, by name.
type reloadingSet[M service.Reloadable[M]] map[string]*service.Reloading[M]

// watch adds models to those that the server reports on and loads again.
func watch[M service.Reloadable[M]](s *server, models map[string]M, exampleOf func(name string, model M) example) reloadingSet[M] {
	set := reloadingSet[M]{}
	for name, model := range models {
		set[name] = service.NewReloading(name, model, nil, s.Logger)
		s.watched = append(s.watched, watched{set[name], name, func() example { return exampleOf(name, set[name].Current()) }})
	}
	return set
}

// current returns the latest models, for reading their descriptions.
func (set reloadingSet[M]) current() map[string]M {
	models := map[string]M{}
	for name, model := range set {
		models[name] = model.Current()
	}
	return models
}

// use returns models that stay open until done is called.
func (set reloadingSet[M]) use(ctx context.Context) (models map[string]M, done func()) {
	models = map[string]M{}
	var releases []func()
	for name, reloading := range set {
		model, release := reloading.Use(ctx)
		models[name], releases = model, append(releases, release)
	}
	return models, func() {
		for _, release := range releases {
			release()
		}
	}
}

// serverReady needs no token, so it names no model or file.
func (s *server) serverReady(w http.ResponseWriter, r *http.Request) {
	status, body := http.StatusOK, map[string]any{"ready": true}
	for _, model := range s.watched {
		if model.state.Ready(r.Context()) != nil {
			status, body = http.StatusServiceUnavailable, map[string]any{"ready": false, "error": "a model's files have changed, and cannot be loaded yet"}
		}
	}
	writeJSON(w, status, body)
}

func (s *server) modelReady(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("model")
	i := slices.IndexFunc(s.watched, func(model watched) bool { return model.name == name })
	if i < 0 {
		s.refuseModel(w, r)
		return
	}
	if err := s.watched[i].state.Ready(r.Context()); err != nil {
		writeJSON(w, http.StatusServiceUnavailable, map[string]any{"name": name, "ready": false, "error": err.Error()})
		return
	}
	writeJSON(w, http.StatusOK, map[string]any{"name": name, "ready": true})
}

// refuseModel answers a request on a /v2 route whose model takes no tensors, or does not exist.
func (s *server) refuseModel(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("model")
	err := fmt.Errorf("there is no model %.100q, only %q", name, s.modelNames())
	if s.texts[name] != nil || s.generators[name] != nil {
		err = fmt.Errorf("there is no model %.100q that takes tensors: that one takes text, on the routes that the status page shows", name)
	}
	s.refuse(w, r, http.StatusNotFound, err)
}
