//go:build cuda

package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

func TestEveryCommandRunsOnTheGPU(t *testing.T) {
	folder, gauges := standin.Build(t)
	t.Setenv("EBB_CUDA_PATH", folder)
	enterWorkshop(t)
	for _, line := range []string{"run", "run m.onnx -i both.npz", "bench m.onnx -i both.npz --time 1ms", "plan m.onnx -i both.npz"} {
		figures(t, line+" --device cuda:0")
	}
	if status, _, stderr := ebbCommand(t, "run --device cuda:1"); status != failed || !strings.Contains(stderr, "there is no GPU 1") {
		t.Errorf("got %d %s", status, stderr)
	}

	url := spawn(t, "serve m.onnx --addr 127.0.0.1:0 --device cuda").says(`url=(http://\S+)`)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply := ebbtest.Must(client.Post(url+"/v2/models/m/infer", "", strings.NewReader(
		`{"inputs":[{"name":"table","datatype":"FP32","shape":[3,2],"data":[1,2,3,4,5,6]},{"name":"rows","datatype":"INT64","shape":[1],"data":[2]}]}`)))
	defer reply.Body.Close()
	if got := string(ebbtest.Must(io.ReadAll(reply.Body))); !strings.Contains(got, `"data":[5,6]`) {
		t.Errorf("the server said %s", got)
	}

	enterSchool(t)
	losses := func(device string) (all []float32) {
		for _, loss := range figures(t, "train m.onnx --data d.npz --batch 8 --steps 20 --optimizer adam -o out.onnx --device "+device)["losses"].([]any) {
			all = append(all, float32(loss.(float64)))
		}
		return all
	}
	ebbtest.Near(t, "the losses", losses("cuda"), losses("cpu"), 1e-4)
	if gauges.Open() != 0 || gauges.Faults() != 0 {
		t.Errorf("%d objects are open, after %d misuses of the driver", gauges.Open(), gauges.Faults())
	}
}
