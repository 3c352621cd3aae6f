package serve_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type site struct {
	*httptest.Server
	rt *ebb.Runtime
}

var allTypes = []ebb.DType{
	ebb.Bool, ebb.Uint8, ebb.Uint16, ebb.Uint32, ebb.Uint64, ebb.Int8, ebb.Int16, ebb.Int32, ebb.Int64,
	ebb.Float16, ebb.Float32, ebb.Float64, ebb.String,
}

const oddName = "<img src=x onerror=document.title='owned'>"

func open(t testing.TB, budget int64, config serve.Config, options ...ebb.Option) site {
	rt, _ := ebbtest.Open(t, budget, options...)
	models := map[string]*ebb.Model{}
	for name, file := range map[string][]byte{
		"echo": graphtest.Echo(ebb.Float32), "pair": graphtest.Echo(ebb.Int8, ebb.String), "all": graphtest.Echo(allTypes...),
		"count": graphtest.Counting(), oddName: graphtest.Echo(ebb.BFloat16),
	} {
		models[name] = ebbtest.Load(t, rt, file)
	}
	config.Logger = slog.New(slog.DiscardHandler)
	return start(t, rt, ebbtest.Must(serve.New(rt, models, config)))
}

func start(t testing.TB, rt *ebb.Runtime, handler http.Handler) site {
	server := httptest.NewUnstartedServer(handler)
	server.Listener = serve.ConfigureServer(server.Config, server.Listener)
	server.Start()
	t.Cleanup(server.Close)
	return site{server, rt}
}

func (s site) send(method, path, body string, headers ...string) (*http.Response, string) {
	r := ebbtest.Must(http.NewRequest(method, s.URL+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	reply := ebbtest.Must(s.Client().Do(r))
	defer reply.Body.Close()
	return reply, string(ebbtest.Must(io.ReadAll(reply.Body)))
}

// infer takes what follows a | as binary data.
func (s site) infer(model, body string) (*http.Response, string) {
	var headers []string
	if head, tail, binary := strings.Cut(body, "|"); binary {
		body, headers = head+tail, []string{oip.HeadLength, fmt.Sprint(len(head))}
	}
	return s.send(http.MethodPost, "/v2/models/"+model+"/infer", body, headers...)
}

func floats(members string) string {
	return `{"inputs":[{"name":"x0","datatype":"FP32",` + members + `}]}`
}

var validRequests = []struct{ model, body, want string }{
	{"echo", floats(`"shape":[2,2],"data":[1,-2.5,3e2,0.1]`), `{"model_name":"echo","model_version":"1","outputs":[{"name":"y0","datatype":"FP32","shape":[2,2],"data":[1,-2.5,300,0.1]}]}`},
	{"echo", floats(`"shape":[2,2],"data":` + "[ [1, 2],\r\n\t[3 ,4] ] "), `"data":[1,2,3,4]`},
	{"echo", floats(`"shape":[],"data":[7]`), `"shape":[],"data":[7]`},
	{"echo", floats(`"shape":[0,3],"data":[]`), `"shape":[0,3],"data":[]`},
	{"echo", floats(`"shape":[3],"data":[NaN,Infinity,-Infinity]`), `"data":[NaN,Infinity,-Infinity]`},
	{"echo", `{"parameters":{"strict_json":true},` + floats(`"shape":[4],"data":["NaN","Infinity",-Infinity,1]`)[1:], `"data":["NaN","Infinity","-Infinity",1]`},
	{"echo", `{"id":"a\"<b>","extra":{"x":["]"]},"inputs":[{"data":[5,6],"datatype":"FP32","name":"x0","shape":[2]}]}`, `"id":"a\"\u003cb\u003e","outputs":[{"name":"y0","datatype":"FP32","shape":[2],"data":[5,6]`},
	{"echo", floats(`"shape":[1],"parameters":{"binary_data_size":4}`) + "|\x00\x00\x80\x3f", `"data":[1]`},
	{"pair", `{"inputs":[{"data":[[-128],[3.0]],"datatype":"INT8","name":"x0","shape":[2,1]},{"data":["a ] \"", "é"],"datatype":"BYTES","name":"x1","shape":[2]}]}`,
		`"data":[-128,3]},{"name":"y1","datatype":"BYTES","shape":[2],"data":["a ] \"","é"]`},
	{"pair", `{"inputs":[{"name":"x1","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":6}},{"name":"x0","datatype":"INT8","shape":[1],"data":[65]}],` +
		`"outputs":[{"name":"y1"},{"name":"y0","parameters":{"binary_data":true}}]}|` + "\x02\x00\x00\x00hi",
		`"data":["hi"]},{"name":"y0","datatype":"INT8","shape":[1],"parameters":{"binary_data_size":1}}]}A`},
	{"count", `{"inputs":[{"name":"x0","datatype":"FP32","shape":[1],"data":[0.5]},{"name":"x1","datatype":"INT64","shape":[],"data":[3]}]}`, `"data":[3.5]`},
}

func TestEverySpellingOfARequestIsUnderstood(t *testing.T) {
	s := open(t, 8*ebb.MiB, serve.Config{})
	for _, c := range validRequests {
		if reply, got := s.infer(c.model, c.body); reply.StatusCode != http.StatusOK || !strings.Contains(got, c.want) {
			t.Errorf("%s\ngave %d %s\nwant %s", c.body, reply.StatusCode, got, c.want)
		}
	}
}

func TestABadRequestIsToldWhy(t *testing.T) {
	s := open(t, 8*ebb.MiB, serve.Config{})
	const text = `{"inputs":[{"name":"x0","datatype":"INT8","shape":[1],"data":[%s]},{"name":"x1","datatype":"BYTES","shape":[1],%s}]}`
	for _, c := range []struct {
		model, body string
		status      int
		want        string
	}{
		{"echo", "", 400, "cut short"},
		{"echo", "[]", 400, "where '{' should be"},
		{"echo", "{}", 400, `input "x0" is missing`},
		{"echo", floats(`"shape":[2],"data":[1]`), 400, `input "x0": 1 elements do not fill shape [2]`},
		{"echo", floats(`"data":[1,2,3],"shape":[2]`), 400, "3 elements do not fill"},
		{"echo", floats(`"shape":[1],"data":[1,2]`), 400, "more than the 1 elements"},
		{"echo", floats(`"shape":[2],"data":[1,null]`), 400, `element 1: "null" is not a valid FP32`},
		{"echo", floats(`"shape":[2],"data":[1,]`), 400, "is not a valid FP32"},
		{"echo", floats(`"shape":[1],"data":[1e99]`), 400, "is not a valid FP32"},
		{"echo", floats(`"shape":[1],"data":["1"]`), 400, "is not a valid FP32"},
		{"echo", floats(`"shape":[-1],"data":[1]`), 400, "-1"},
		{"echo", floats(`"shape":"1","data":[1]`), 400, "shape: "},
		{"echo", floats(`"shape":[1],"data":[1],"shape":[2]`), 400, "given twice"},
		{"echo", floats(`"shape":[1]`), 400, "either data or"},
		{"echo", floats(`"shape":[1],"data":[1]`) + "x", 400, "after its end"},
		{"echo", floats(`"shape":[1],"data":` + strings.Repeat("[", 1e5)), 400, "nested more than 32"},
		{"echo", `{"x":` + strings.Repeat("[", 1e5), 400, "nested more than 32"},
		{"echo", floats(`"shape":[1],"data":[` + strings.Repeat("1", 1e5) + "]"), 400, "more than 1024 characters"},
		{"echo", `{"id":"` + strings.Repeat("a", 1e6) + `"}`, 400, "limit of 32768 bytes"},
		{"echo", `{"inputs":[{"name":"z","datatype":"FP32","shape":[1],"data":[1]}]}`, 400, `no such input, only ["x0"]`},
		{"echo", `{"inputs":[{"name":"x0","datatype":"FP64","shape":[1],"data":[1]}]}`, 400, "it is FP64, and the model wants FP32"},
		{"echo", `{"outputs":[{"name":"z"}],` + floats(`"shape":[1],"data":[1]`)[1:], 400, `no output "z"`},
		{"echo", floats(`"shape":[1],"parameters":{"binary_data_size":4}`), 400, oip.HeadLength},
		{"echo", floats(`"shape":[1],"parameters":{"binary_data_size":8}`) + "|12345678", 400, "does not fill"},
		{"echo", floats(`"shape":[1],"parameters":{"binary_data_size":4}`) + "|123", 400, "cut short"},
		{"echo", floats(`"shape":[1],"parameters":{"binary_data_size":4}`) + "|12345", 400, "extra bytes after"},
		{"pair", fmt.Sprintf(text, "128", `"data":["a"]`), 400, `"128" is not a valid INT8`},
		{"pair", fmt.Sprintf(text, "1.5", `"data":["a"]`), 400, `"1.5" is not a valid INT8`},
		{"pair", fmt.Sprintf(text, "1", `"parameters":{"binary_data_size":5}`) + "|\xff\xff\xff\xffa", 400, "not 1 strings"},
		{"echo", floats(`"shape":[1000000,1000000],"data":[1]`), 413, "the budget is too small"},
		{"echo", floats(`"shape":[1500000],"parameters":{"binary_data_size":6000000}`) + "|" + strings.Repeat("a", 6e6), 413, "the budget is too small"},
		{"echo", floats(`"data":[` + strings.Repeat("1,", 2200000) + `1],"shape":[1]`), 413, "the budget is too small"},
		{"nobody", "{}", 404, `no model "nobody"`},
		{"echo/versions/2", "{}", 404, "no version"},
	} {
		reply, body := s.infer(c.model, c.body)
		var got struct{ Error string }
		if err := json.Unmarshal([]byte(body), &got); err != nil || reply.StatusCode != c.status || !strings.Contains(got.Error, c.want) {
			t.Errorf("%.200s\ngave %d %s\nwant %d %s", c.body, reply.StatusCode, body, c.status, c.want)
		}
	}
	ebbtest.Eventually(t, "all is freed", func() bool { return s.rt.Stats().Used == 0 })
}

func FuzzRequest(f *testing.F) {
	for _, c := range validRequests {
		f.Add(c.body)
	}
	s := open(f, ebb.MiB, serve.Config{})
	f.Fuzz(func(t *testing.T, body string) {
		for _, model := range []string{"echo", "pair"} {
			if reply, got := s.infer(model, body); reply.StatusCode >= 500 {
				t.Errorf("%d %s", reply.StatusCode, got)
			}
		}
	})
}

func TestTheTokenGuardsAllButHealth(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{Token: "secret"})
	for path, open := range map[string]bool{"/": true, "/v2/health/live": true, "/v2/health/ready": true, "/v2": false, "/v2/models/echo": false, "/metrics": false, "/status": false} {
		for _, token := range []string{"", "Bearer wrong", "Basic secret", "bearer secret"} {
			reply, _ := s.send(http.MethodGet, path, "", "Authorization", token)
			if want := open || token == "bearer secret"; (reply.StatusCode == http.StatusOK) != want {
				t.Errorf("%s with %q gave %d", path, token, reply.StatusCode)
			}
		}
	}
	if reply, _ := s.infer("echo", validRequests[0].body); reply.StatusCode != http.StatusUnauthorized {
		t.Errorf("an inference gave %d", reply.StatusCode)
	}
	if reply, _ := s.send(http.MethodPost, "/v2/models/echo/infer", "{}", "Sec-Fetch-Site", "cross-site"); reply.StatusCode != http.StatusForbidden {
		t.Errorf("another site's page got %d", reply.StatusCode)
	}
}

func TestMetricsCountWhatHappened(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{})
	s.infer("echo", validRequests[0].body)
	s.infer("echo", "{")
	_, got := s.send(http.MethodGet, "/metrics", "")
	for _, want := range []string{
		`ebb_requests_total{code="400",model="echo"} 1`, `ebb_request_duration_seconds_bucket{model="echo"`, `ebb_memory_bytes{purpose="scratch"} 0`,
		"ebb_memory_budget_bytes 1.048576e+06", "ebb_queue_length 0", "ebb_waits_total 0", "ebb_plan_cache_misses_total 1", "ebb_plan_cache_hits_total 1",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is not in\n%s", want, got)
		}
	}
}

func TestTritonsClientGetsEveryTypeBack(t *testing.T) {
	python, s := ebbtest.Python(t), open(t, 8*ebb.MiB, serve.Config{Token: "secret"})
	if out, err := exec.Command(python, "testdata/client.py", strings.TrimPrefix(s.URL, "http://")).CombinedOutput(); err != nil || !bytes.HasSuffix(out, []byte("agreed\n")) {
		t.Errorf("%v: %s", err, out)
	}
}
