// Package serve answers the Open Inference Protocol (KServe v2) over HTTP, with JSON and the
// binary tensor extension, inside a runtime's memory budget. A request waits for free memory before
// its tensors are read, and holds its memory until its reply is sent.
//
// [NewWithText] adds routes for text models. The handler also has Prometheus metrics at /metrics, and a status page at /.
package serve

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/sys/host"
	"github.com/ebb/ebb/internal/sys/socket"
	"github.com/ebb/ebb/serve/internal/service"
	"github.com/ebb/ebb/text"
)

// The defaults of a [Config].
const (
	DefaultQueue   = 64
	DefaultTimeout = 30 * time.Second
)

// Config describes a handler. Its zero value is ready to use.
type Config struct {
	// Queue is the maximum number of requests that may be waiting or running. Any more get status 503.
	Queue int
	// Timeout is the longest that a client may keep the server waiting. It applies once to
	// sending the request, and once to receiving the reply.
	Timeout time.Duration
	// Token, if set, is the bearer token that requests must carry. Only the health checks and
	// the status page, which holds no data itself, are served without it.
	Token string
	// StrictJSON writes NaN and the infinities as the strings "NaN", "Infinity" and "-Infinity". Otherwise
	// they are bare words, which Python reads and strict parsers refuse.
	StrictJSON bool
	// Versions has the version of each model whose version is not 1.
	Versions map[string]int
	// Generators are language models of the same runtime, by name. They are served on OpenAI's
	// /v1/chat/completions and /v1/completions.
	Generators map[string]*text.Generator
	// Logger gets a line for each inference. The default is [slog.Default].
	Logger *slog.Logger
	// Registry gets the metrics, and is what /metrics shows. The default is a new one.
	Registry *prometheus.Registry
}

type server struct {
	Config
	rt         *ebb.Runtime
	services   map[string]*service.Service
	texts      reloadingSet[*text.Model]
	generators reloadingSet[*text.Generator]
	// watched has the models of all kinds. A name may be there twice.
	watched  []watched
	activity activity
	budget   int64
	inFlight atomic.Int64
	metrics  *metrics
}

// New returns a handler for some of a runtime's models, by name. The caller still has to close them.
func New(rt *ebb.Runtime, models map[string]*ebb.Model, config Config) (http.Handler, error) {
	return NewWithText(rt, models, nil, config)
}

// NewWithText is like [New], and also serves text models of the same runtime: on OpenAI's /v1/embeddings
// and /v1/models, and on the /embed, /rerank, /predict and /tokenize of Text Embeddings Inference.
func NewWithText(rt *ebb.Runtime, models map[string]*ebb.Model, texts map[string]*text.Model, config Config) (http.Handler, error) {
	for name, model := range texts {
		if name == "" || model == nil {
			return nil, fmt.Errorf("the text model %q is nil or has no name", name)
		}
	}
	for name, model := range config.Generators {
		if name == "" || model == nil {
			return nil, fmt.Errorf("the language model %q is nil or has no name", name)
		}
	}
	if config.Queue < 0 || config.Timeout < 0 {
		return nil, errors.New("the queue and the timeout cannot be negative")
	}
	config.Queue, config.Timeout = cmp.Or(config.Queue, DefaultQueue), cmp.Or(config.Timeout, DefaultTimeout)
	config.Logger, config.Registry = cmp.Or(config.Logger, slog.Default()), cmp.Or(config.Registry, prometheus.NewRegistry())
	s := &server{Config: config, rt: rt, budget: rt.Stats().Budget}
	var err error
	s.services, err = service.ForModels(rt, models, config.Logger)
	if err != nil {
		return nil, err
	}
	for name, v := range s.services {
		v.Version = strconv.Itoa(cmp.Or(config.Versions[name], 1))
		s.watched = append(s.watched, watched{v.Model, name, func() example { return tensorExample(name, v.Model.Current()) }})
	}
	s.texts = watch(s, texts, textExample)
	s.generators = watch(s, config.Generators, generatorExample)
	s.metrics, err = newMetrics(s)
	if err != nil {
		return nil, err
	}
	return s.routes(), nil
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", statusPage)
	mux.HandleFunc("GET /v2/health/live", constantJSON(map[string]bool{"live": true}))
	mux.HandleFunc("GET /v2/health/ready", s.serverReady)
	mux.HandleFunc("GET /health", s.serverReady) // as Text Embeddings Inference has it
	guarded := func(pattern string, h http.HandlerFunc) { mux.HandleFunc(pattern, s.requireToken(h)) }
	guarded("GET /status", s.status)
	guarded("GET /metrics", promhttp.HandlerFor(s.Registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP)
	guarded("GET /v2", constantJSON(map[string]any{"name": "ebb", "version": host.Version(), "extensions": []string{"binary_tensor_data"}}))
	for _, model := range []string{"/v2/models/{model}", "/v2/models/{model}/versions/{version}"} {
		guarded("GET "+model, s.withModel(metadata))
		guarded("POST "+model+"/infer", s.withModel(s.infer))
	}
	guarded("GET /v2/models/{model}/ready", s.modelReady) // text models have this route too, but no versions
	guarded("GET /v2/models/{model}/versions/{version}/ready", s.withModel(func(w http.ResponseWriter, r *http.Request, _ *service.Service) {
		s.modelReady(w, r)
	}))
	s.textRoutes(guarded)
	origins := http.NewCrossOriginProtection() // otherwise any web page could post to a loopback port
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := origins.Check(r); err != nil {
			s.refuse(w, r, http.StatusForbidden, err)
			return
		}
		if handler, pattern := mux.Handler(r); pattern == "" {
			s.noRoute(w, r, handler)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// noRoute answers in JSON what the multiplexer's own handler would answer in plain text.
func (s *server) noRoute(w http.ResponseWriter, r *http.Request, plain http.Handler) {
	answer := headersOnly{}
	plain.ServeHTTP(answer, r)
	if allowed := answer.Header().Get("Allow"); allowed != "" {
		w.Header().Set("Allow", allowed)
		s.refuse(w, r, http.StatusMethodNotAllowed, fmt.Errorf("the route %.100q takes only %s", r.URL.Path, allowed))
		return
	}
	s.refuse(w, r, http.StatusNotFound, fmt.Errorf("%w %.100q", errNoRoute, r.URL.Path))
}

var errNoRoute = errors.New("there is no route")

// headersOnly is a response of which only the headers are kept.
type headersOnly http.Header

func (h headersOnly) Header() http.Header         { return http.Header(h) }
func (h headersOnly) Write(p []byte) (int, error) { return len(p), nil }
func (h headersOnly) WriteHeader(int)             {}

// ConfigureServer prepares a server and its listener for a handler of this package, and returns the listener to
// serve on. It bounds the kernel's buffers for each connection, which a container counts as memory. On Linux
// it also lets the handler notice a client that leaves while its body waits unread.
func ConfigureServer(server *http.Server, listener net.Listener) net.Listener {
	return socket.Configure(server, listener)
}

func (s *server) requireToken(next http.HandlerFunc) http.HandlerFunc {
	want := sha256.Sum256([]byte(s.Token))
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(token))
		if s.Token != "" && (!strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.refuse(w, r, http.StatusUnauthorized, errors.New("the bearer token is missing or wrong"))
			return
		}
		next(w, r)
	}
}

func (s *server) modelNames() (names []string) {
	for _, model := range s.watched {
		names = append(names, model.name)
	}
	slices.Sort(names)
	return slices.Compact(names) // a folder may be served both for tensors and for text
}

func (s *server) withModel(next func(http.ResponseWriter, *http.Request, *service.Service)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch name, version := r.PathValue("model"), r.PathValue("version"); {
		case s.services[name] == nil:
			s.refuseModel(w, r)
		case version != "" && version != s.services[name].Version:
			s.refuse(w, r, http.StatusNotFound, fmt.Errorf("there is no version %.20q, only %s", version, s.services[name].Version))
		default:
			next(w, r, s.services[name])
		}
	}
}

func metadata(w http.ResponseWriter, r *http.Request, v *service.Service) {
	model, done := v.Model.Use(r.Context())
	defer done()
	describe := func(ports []ebb.Port) []any {
		list := []any{}
		for _, p := range ports {
			datatype, _ := oip.TypeName(p.Type) // empty if the model declares no type
			if p.Shape == nil {
				p.Shape = []int{-1} // the protocol cannot say that any rank will do
			}
			list = append(list, map[string]any{"name": p.Name, "datatype": datatype, "shape": p.Shape})
		}
		return list
	}
	writeJSON(w, http.StatusOK, map[string]any{
		"name": v.Name, "versions": []string{v.Version}, "platform": "onnx_onnxv1",
		"inputs": describe(model.Inputs()), "outputs": describe(model.Outputs()),
	})
}

func constantJSON(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, value) }
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body, _ := json.Marshal(value) // strings and numbers cannot fail
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has gone
}
