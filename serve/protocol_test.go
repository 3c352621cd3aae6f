package serve_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
)

var quiet = serve.Config{Logger: slog.New(slog.DiscardHandler)}

func TestUnknownRoutesAndMethodsGetJSON(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{})
	for _, c := range []struct {
		method, path string
		status       int
		want         string
	}{
		{http.MethodGet, "/v2/nothing", 404, `{"error":"there is no route \"/v2/nothing\""}`},
		{http.MethodPost, "/v1/nothing", 404, `{"error":{"code":"unknown_url"`},
		{http.MethodGet, "/v2/models/echo/infer", 405, "takes only POST"},
	} {
		reply, got := s.send(c.method, c.path, "")
		if reply.StatusCode != c.status || !json.Valid([]byte(got)) || !strings.Contains(got, c.want) || (reply.Header.Get("Allow") != "") != (c.status == 405) {
			t.Errorf("%s %s gave %d %s", c.method, c.path, reply.StatusCode, got)
		}
	}
}

func TestAStrictServerWritesOnlyValidJSON(t *testing.T) {
	_, got := open(t, ebb.MiB, serve.Config{StrictJSON: true}).infer("echo", floats(`"shape":[2],"data":[NaN,-Infinity]`))
	if !json.Valid([]byte(got)) || !strings.Contains(got, `["NaN","-Infinity"]`) {
		t.Errorf("got %s", got)
	}
}

func TestARawRequestTakesItsShapeFromItsLength(t *testing.T) {
	rt, _ := ebbtest.Open(t, ebb.MiB)
	models := map[string]*ebb.Model{"two": ebbtest.Load(t, rt, graphtest.Counting())}
	for name, shape := range map[string][]int{"rows": {-1, 2}, "batch": {-1, 2, -1}, "picture": {1, -1, -1}} {
		models[name] = ebbtest.Load(t, rt, graphtest.Shaped(ebb.Uint8, shape...))
	}
	models["floats"] = ebbtest.Load(t, rt, graphtest.Shaped(ebb.Float32, -1))
	models["words"] = ebbtest.Load(t, rt, graphtest.Shaped(ebb.String, 1))
	s := start(t, rt, ebbtest.Must(serve.New(rt, models, quiet)))
	for _, c := range []struct{ model, body, want string }{
		{"rows", "abcdef", `"shape":[3,2],"parameters":{"binary_data_size":6}}]}abcdef`},
		{"batch", "abcdef", `"shape":[1,2,3]`},
		{"words", "hi", "}]}\x02\x00\x00\x00hi"},
		{"rows", "abc", "3 elements do not fill"},
		{"floats", "abcde", "5 bytes are not a whole number of FP32"},
		{"picture", "abcd", "does not settle"},
		{"two", "abcd", "the model has 2 inputs"},
	} {
		if _, got := s.send(http.MethodPost, "/v2/models/"+c.model+"/infer", c.body, oip.HeadLength, "0"); !strings.Contains(got, c.want) {
			t.Errorf("%s on %q gave %q, want %q", c.model, c.body, got, c.want)
		}
	}
}

func TestEachModelsExampleIsAnswered(t *testing.T) {
	s := open(t, 8*ebb.MiB, serve.Config{})
	var status struct {
		Models []struct{ Example struct{ Path, Body string } } `json:"model_details"`
	}
	_, body := s.send(http.MethodGet, "/status", "")
	if err := json.Unmarshal([]byte(body), &status); err != nil || len(status.Models) != 5 {
		t.Fatalf("got %s, with error %v", body, err)
	}
	for _, model := range status.Models {
		if reply, got := s.send(http.MethodPost, "/"+model.Example.Path, model.Example.Body); reply.StatusCode != http.StatusOK {
			t.Errorf("%+v gave %s", model.Example, got)
		}
	}
}
