package serve

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/ebb/ebb/serve/internal/textapi"
)

func (s *server) textRoutes(handle func(pattern string, h http.HandlerFunc)) {
	for path, route := range map[string]textapi.Route{
		"/v1/embeddings": textapi.Embeddings, "/embed": textapi.Embed, "/rerank": textapi.Rerank,
		"/predict": textapi.Predict, "/tokenize": textapi.Tokenize, "/{$}": textapi.Root,
	} {
		handle("POST "+path, func(w http.ResponseWriter, r *http.Request) { s.runText(w, r, route) })
	}
	handle("POST /v1/completions", s.generate(textapi.Completions))
	handle("POST /v1/chat/completions", s.generate(textapi.ChatCompletions))
	handle("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		list, described := []any{}, s.describeTextModels()
		for _, name := range slices.Sorted(maps.Keys(described)) {
			list = append(list, described[name])
		}
		writeJSON(w, http.StatusOK, map[string]any{"object": "list", "data": list})
	})
	handle("GET /v1/models/{model...}", func(w http.ResponseWriter, r *http.Request) {
		if name, described := r.PathValue("model"), s.describeTextModels(); described[name] != nil {
			writeJSON(w, http.StatusOK, described[name])
		} else {
			s.refuse(w, r, http.StatusNotFound, fmt.Errorf("%w: %.100q is not among %q", textapi.ErrNoModel, name, slices.Sorted(maps.Keys(described))))
		}
	})
}

// describeTextModels returns the entries of /v1/models, by name.
func (s *server) describeTextModels() map[string]any {
	described, texts, generators := map[string]any{}, textapi.Models(s.texts.current()), textapi.Generators(s.generators.current())
	for _, name := range texts.Names() {
		described[name] = texts.Describe(name)
	}
	for _, name := range generators.Names() {
		described[name] = generators.Describe(name)
	}
	return described
}

// textRequest returns a request that still lacks its models.
func textRequest(x *exchange, r *http.Request) *textapi.Request {
	request := &textapi.Request{Scope: x.scope, Body: x.body, Size: r.ContentLength, Model: r.URL.Query().Get("model")}
	if r.Header.Get("Content-Encoding") != "" {
		request.Size = -1
	}
	return request
}

func (s *server) runText(w http.ResponseWriter, r *http.Request, route textapi.Route) {
	s.handle(&exchange{w: w}, r, func(x *exchange) (func(io.Writer) error, error) {
		texts, done := s.texts.use(r.Context())
		defer done()
		request := textRequest(x, r)
		request.Models, request.Generators = texts, s.generators.current()
		reply, err := route(request)
		if request.Chosen {
			x.model = request.Model
		}
		if err != nil {
			return nil, err
		}
		w.Header().Set("X-Compute-Tokens", fmt.Sprint(reply.Tokens))
		w.Header().Set("X-Truncated-Texts", fmt.Sprint(reply.Truncated))
		return reply.Write, nil
	})
}

// errorBody returns an error in the form that a route's clients read.
func errorBody(r *http.Request, status int, err error) any {
	if !strings.HasPrefix(r.URL.Path, "/v1/") {
		return map[string]string{"error": err.Error()}
	}
	details := map[string]any{"message": err.Error(), "type": "invalid_request_error", "param": nil, "code": nil}
	if wrong, is := errors.AsType[*textapi.ParameterError](err); is {
		details["param"] = wrong.Parameter
		if wrong.Code != "" {
			details["code"] = wrong.Code
		}
	}
	switch {
	case errors.Is(err, errNoRoute):
		details["code"] = "unknown_url"
	case status == http.StatusNotFound:
		details["code"] = "model_not_found"
	case status == http.StatusUnauthorized:
		details["code"] = "invalid_api_key"
	case status >= http.StatusInternalServerError:
		details["type"] = "server_error"
	}
	return map[string]any{"error": details}
}
