package serve_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
)

func TestMapsAreServedAsJSONAndReadInGo(t *testing.T) {
	g := &graph.Graph{}
	x := g.Input("x")
	x.Type = ebb.Float32
	g.Outputs = append(g.Outputs, g.Add("ai.onnx.ml.ZipMap", graph.Of("classlabels_strings", []string{"cat", "dog"}), x))
	rt, s := ebbtest.Open(t, 8*ebb.MiB)
	model := ebbtest.Load(t, rt, graphtest.Encode(g))

	reply := httptest.NewRecorder()
	body := strings.NewReader(`{"inputs":[{"name":"x","datatype":"FP32","shape":[2,2],"data":[0.9,0.1,0,1]}]}`)
	ebbtest.Must(serve.New(rt, map[string]*ebb.Model{"pets": model}, serve.Config{})).ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/v2/models/pets/infer", body))
	if want := `"datatype":"BYTES","shape":[2],"data":["{\"cat\":0.9,\"dog\":0.1}","{\"cat\":0,\"dog\":1}"]`; !strings.Contains(reply.Body.String(), want) {
		t.Errorf("got %s, want it to have %s", reply.Body, want)
	}

	maps := ebbtest.Must(model.Run(s, ebb.Inputs{"x": ebb.FromSlice(s, []float32{0.9, 0.1}, 1, 2)}))["y0"]
	keys, values, err := s.Entries(maps)
	ebbtest.Check(t, err)
	if got := ebbtest.Must(ebb.ToStrings(keys)); maps.DType() != ebb.MapSequence || !slices.Equal(got, []string{"cat", "dog"}) {
		t.Errorf("got %v with the keys %q", maps, got)
	}
	ebbtest.Near(t, "values", ebbtest.Must(ebb.ToSlice[float32](values)), []float32{0.9, 0.1}, 0)
	if again := s.Map(keys, values); again.DType() != ebb.MapSequence || !slices.Equal(again.Shape(), []int{1}) {
		t.Errorf("its entries make %v", again)
	}
	ebbtest.Says(t, s.Map(ebb.FromStrings(s, []string{"a", "a"}, 2), values).Err(), `the key "a" twice`)
}
