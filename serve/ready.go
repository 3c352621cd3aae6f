package serve

import (
	"context"
	"net/http"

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

func modelReady(w http.ResponseWriter, r *http.Request, v *service.Service) {
	if err := v.Model.Ready(r.Context()); err != nil {
		writeJSON(w, http.StatusServiceUnavailable, map[string]any{"name": v.Name, "ready": false, "error": err.Error()})
		return
	}
	writeJSON(w, http.StatusOK, map[string]any{"name": v.Name, "ready": true})
}
