package serve_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
)

func TestOnlyTheRequestedOutputsHaveToFit(t *testing.T) {
	rt, _ := ebbtest.Open(t, 8*ebb.MiB)
	g := ebbtest.Must(graphtest.Parse("input x0 float32[1]\nsmall = Neg(x0)\nhuge = Expand(x0, [10000000])\nreturn small, huge"))
	models := map[string]*ebb.Model{"m": ebbtest.Load(t, rt, graphtest.Encode(g))}
	s := site{httptest.NewServer(ebbtest.Must(serve.New(rt, models, serve.Config{Logger: slog.New(slog.DiscardHandler)}))), rt}
	defer s.Close()
	const (
		text   = `"inputs":[{"name":"x0","datatype":"FP32","shape":[1],"data":[1]}]`
		binary = `"inputs":[{"name":"x0","datatype":"FP32","shape":[1],"parameters":{"binary_data_size":4}}]`
		small  = `"outputs":[{"name":"small"}]`
	)
	for _, body := range []string{"{" + text + "," + small + "}", "{" + small + "," + text + "}", "{" + binary + "," + small + "}|\x00\x00\x80\x3f"} {
		if reply, got := s.infer("m", body); reply.StatusCode != http.StatusOK || !strings.Contains(got, `"data":[-1]}]`) {
			t.Errorf("%q gave %d %s", body, reply.StatusCode, got)
		}
	}
	for _, body := range []string{"{" + text + "}", "{" + text + `,"outputs":[{"name":"huge"}]}`} {
		if reply, got := s.infer("m", body); reply.StatusCode != http.StatusRequestEntityTooLarge {
			t.Errorf("%q gave %d %s", body, reply.StatusCode, got)
		}
	}
}
