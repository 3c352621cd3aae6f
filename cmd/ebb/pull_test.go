package main

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestOnlyTheFilesThatAreNeededAreFetched(t *testing.T) {
	enterWorkshop(t)
	downloads, onnxModel := serveHub(t), ebbtest.Must(os.ReadFile("m.onnx"))
	for _, model := range []string{"whole", "sharded", "exported", "foreign", "custom", "bare"} {
		writeTextModel(t, "remote/"+model, "Model")
		write(t, "remote/"+model+"/onnx/model.onnx", onnxModel)
	}
	write(t, "remote/whole/modules.json", []byte(`[{"path": "", "type": "sentence_transformers.models.Transformer"},
		{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`))
	write(t, "remote/whole/1_Pooling/config.json", []byte(`{"pooling_mode": "max"}`))
	write(t, "remote/custom/modules.json", []byte(`[{"path": "", "type": "their.Module"}]`))
	write(t, "remote/sharded/model.safetensors.index.json", []byte(`{"weight_map": {"a": "part.safetensors", "b": "part.safetensors"}}`))
	write(t, "remote/foreign/config.json", []byte(`{"model_type": "foreign"}`))
	write(t, "remote/picker/model.onnx", onnxModel)
	ebbtest.Check(t, os.Rename("remote/sharded/model.safetensors", "remote/sharded/part.safetensors"))
	for _, file := range []string{"exported/model.safetensors", "bare/model.safetensors", "bare/onnx/model.onnx"} {
		ebbtest.Check(t, os.Remove("remote/"+file))
	}
	for _, step := range []struct{ line, files, failure string }{
		{"tokenize owner/whole a", "config.json vocab.txt", ""},
		{"embed owner/whole a", "1_Pooling/config.json model.safetensors modules.json", ""},
		{"pull owner/whole", "", ""},
		{"run owner/whole -i both.npz", "onnx/model.onnx", ""},
		{"embed owner/sharded a", "config.json model.safetensors.index.json part.safetensors vocab.txt", ""},
		{"pull owner/exported", "config.json onnx/model.onnx vocab.txt", ""},
		{"pull owner/foreign", "config.json onnx/model.onnx vocab.txt", ""},
		{"pull owner/picker", "model.onnx", ""},
		{"info owner/picker", "", ""},
		{"pull owner/custom", "config.json modules.json", "their.Module"},
		{"pull owner/bare", "config.json vocab.txt", "no onnx/model.onnx"},
		{"embed owner/absent a", "", "no such file or folder"},
		{"pull remote/whole", "", ""},
		{"pull remote/absent", "", "remote/absent"},
	} {
		status, _, stderr := ebbCommand(t, step.line)
		if got := downloads(); got != step.files || (status == 0) != (step.failure == "") || !strings.Contains(stderr, step.failure) {
			t.Errorf("%s fetched %q, with status %d: %s", step.line, got, status, stderr)
		}
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	if got, want := figures(t, "embed owner/whole a")["embeddings"], figures(t, "embed remote/whole a")["embeddings"]; !reflect.DeepEqual(got, want) {
		t.Errorf("the cached model gave %v, and its folder %v", got, want)
	}
}
