package serve_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/device"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/mem"
	"github.com/ebb/ebb/serve"
	"github.com/ebb/ebb/text"
)

// scaling returns a model that multiplies one float by a row of weights.
func scaling(factor float32) []byte {
	g, weights := &graph.Graph{}, make([]float32, 4096)
	weights[0] = factor
	g.Outputs = []*graph.Value{g.Add("MatMul", nil, g.Input("x0"), graph.Const("w", tensor.Of(tensor.Shape{1, len(weights)}, weights...)))}
	return graphtest.Declared(g, []tensor.DType{ebb.Float32}, []tensor.DType{ebb.Float32})
}

func (s site) statusOf(path string) int {
	reply, _ := s.send(http.MethodGet, path, "")
	return reply.StatusCode
}

func TestAModelWhoseFileChangesIsNotReadyUntilItIsWholeAgain(t *testing.T) {
	rt, _ := ebbtest.Open(t, 8*ebb.MiB)
	file := ebbtest.Write(t, filepath.Join(t.TempDir(), "model.onnx"), scaling(2))
	first := ebbtest.Must(rt.Load(t.Context(), file))
	s := start(t, rt, ebbtest.Must(serve.New(rt, map[string]*ebb.Model{"m": first, "echo": ebbtest.Load(t, rt, graphtest.Echo(ebb.Float32))}, quiet)))
	request := floats(`"shape":[1,1],"data":[5]`)

	ebbtest.Write(t, file, scaling(3)[:1000])
	if reply, got := s.infer("m", request); reply.StatusCode != http.StatusInternalServerError {
		t.Errorf("half a file gave %d %.200s", reply.StatusCode, got)
	}
	for path, want := range map[string]int{"/v2/health/ready": 503, "/health": 503, "/v2/models/m/ready": 503, "/v2/models/echo/ready": 200, "/v2/health/live": 200} {
		if got := s.statusOf(path); got != want {
			t.Errorf("%s gave %d, want %d", path, got, want)
		}
	}

	ebbtest.Write(t, file, append(scaling(3), "\x32\x01x"...)) // a doc string, so that its size differs on any clock
	ebbtest.Eventually(t, "it is ready", func() bool { return s.statusOf("/v2/health/ready") == http.StatusOK })
	if _, got := s.infer("m", request); !strings.Contains(got, `"data":[15,0`) {
		t.Errorf("the new file gave %.200s", got)
	}
	_, err := first.Metadata()
	ebbtest.Says(t, err, ebb.ErrClosed.Error())
}

func TestATextModelIsLoadedAgainToo(t *testing.T) {
	rt, _ := ebbtest.Open(t, 16*ebb.MiB)
	folder := tinyBERT(t, "BertModel")
	s := start(t, rt, ebbtest.Must(serve.NewWithText(rt, nil, map[string]*text.Model{"m": ebbtest.Must(text.Load(t.Context(), rt, folder))}, quiet)))
	file := filepath.Join(folder, "model.safetensors")
	whole := ebbtest.Must(os.ReadFile(file))
	ebbtest.Write(t, file, whole[:len(whole)/2])
	for path, want := range map[string]int{"/health": 503, "/v2/models/m/ready": 503, "/v2/models/other/ready": 404} {
		if got := s.statusOf(path); got != want {
			t.Errorf("with half a file, %s gave %d, want %d", path, got, want)
		}
	}
	ebbtest.Write(t, file, whole)
	ebbtest.Eventually(t, "it embeds", func() bool {
		reply, _ := s.send(http.MethodPost, "/embed", `{"inputs":"a b"}`)
		return reply.StatusCode == http.StatusOK
	})
	if got := s.statusOf("/v2/models/m/ready"); got != http.StatusOK {
		t.Errorf("the whole file gave %d", got)
	}
	if reply, got := s.infer("m", "{}"); reply.StatusCode != http.StatusNotFound || !strings.Contains(got, "takes text") {
		t.Errorf("tensors for a text model gave %d %s", reply.StatusCode, got)
	}
}

type noMemory struct{ mem.Memory }

type refusingDevice struct{ device.Device }

func (refusingDevice) Pages() mem.Memory { return noMemory{} }

func (noMemory) Reserve(int64) ([]byte, error) { return nil, syscall.ENOMEM }

func TestMemoryThatTheSystemRefusesGets503(t *testing.T) {
	s := open(t, ebb.MiB, serve.Config{}, func(s *settings.Settings) {
		s.Open = func(cpu device.Device) (device.Device, error) { return refusingDevice{cpu}, nil }
	})
	if reply, got := s.infer("echo", validRequests[0].body); reply.StatusCode != http.StatusServiceUnavailable || !strings.Contains(got, "the system refused") {
		t.Errorf("got %d %s", reply.StatusCode, got)
	}
}
