//go:build unix

package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestATritonRepositoryThatIsMountedLateIsServed(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "image/first/2/model.onnx", graphtest.Echo(ebb.Int8))
	write(t, "image/first/10/model.onnx", graphtest.Echo(ebb.Float32))
	write(t, "image/second/1/model.onnx", graphtest.Echo(ebb.Int32))
	write(t, "image/ensemble/config.pbtxt", nil)
	mount := ebbtest.Must(filepath.Abs("models"))
	t.Setenv("MODEL_INIT_MODE", "async")
	server := spawn(t, "serve unused="+mount+" alone=image/second --addr 127.0.0.1:0")
	server.says("waiting for")
	ebbtest.Check(t, os.Symlink("image", mount))
	server.says("ensemble is left out")
	server.says(`the name "unused" is not used`)
	url := server.says(`url=(http://\S+)`)
	for path, want := range map[string]string{"first/versions/10": "FP32", "first/versions/2": "only 10", "second": "INT32", "alone": "INT32"} {
		reply := ebbtest.Must(http.Get(url + "/v2/models/" + path))
		got := string(ebbtest.Must(io.ReadAll(reply.Body)))
		reply.Body.Close()
		if !strings.Contains(got, want) {
			t.Errorf("%s gave %s, want %s", path, got, want)
		}
	}
}
