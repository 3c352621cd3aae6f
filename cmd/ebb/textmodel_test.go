package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

const tinyWidth, tinyPositions = 8, 16

// writeTextModel writes a folder with a BERT of random weights. Its class is "Bert" followed by head.
func writeTextModel(t *testing.T, folder, head string, labels ...string) {
	t.Helper()
	vocabulary := strings.Fields("[PAD] [UNK] [CLS] [SEP] [MASK] a b c 中 [ ] sep")
	names := make([]string, len(labels))
	for i, label := range labels {
		names[i] = fmt.Sprintf(`"%d": %q`, i, label)
	}
	write(t, folder+"/vocab.txt", []byte(strings.Join(vocabulary, "\n")))
	write(t, folder+"/config.json", fmt.Appendf(nil, `{"model_type": "bert", "architectures": ["Bert%s"], "id2label": {%s}, "vocab_size": %d,
		"hidden_size": %d, "intermediate_size": %[4]d, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": %d}`,
		head, strings.Join(names, ","), len(vocabulary), tinyWidth, tinyPositions))

	header, random := safetensors.Header{Tensors: map[string]safetensors.Entry{}}, rand.New(rand.NewPCG(1, 2))
	var values []float32
	add := func(name string, shape ...int) {
		ebbtest.Check(t, header.Add(name, tensor.Float32, shape))
		for range tensor.Shape(shape).Len() {
			values = append(values, 2*random.Float32()-1)
		}
	}
	add("bert.embeddings.word_embeddings.weight", len(vocabulary), tinyWidth)
	add("bert.embeddings.position_embeddings.weight", tinyPositions, tinyWidth)
	add("bert.embeddings.token_type_embeddings.weight", 2, tinyWidth)
	add("classifier.weight", len(labels), tinyWidth)
	add("classifier.bias", len(labels))
	for name := range strings.FieldsSeq(strings.ReplaceAll(`embeddings.LayerNorm pooler.dense *attention.self.query *attention.self.key *attention.self.value
		*attention.output.dense *attention.output.LayerNorm *intermediate.dense *output.dense *output.LayerNorm`, "*", "encoder.layer.0.")) {
		add("bert."+name+".bias", tinyWidth)
		if strings.HasSuffix(name, "LayerNorm") {
			add("bert."+name+".weight", tinyWidth)
		} else {
			add("bert."+name+".weight", tinyWidth, tinyWidth)
		}
	}
	var file bytes.Buffer
	ebbtest.Check(t, header.Write(&file))
	write(t, folder+"/model.safetensors", append(file.Bytes(), tensor.Raw(values)...))
}

// serveHub makes each folder under "remote" a model of the owner "owner", on a hub with an empty cache.
// It returns a function that lists the files downloaded since it was last called.
func serveHub(t *testing.T) (downloads func() string) {
	var (
		mu    sync.Mutex
		files []string
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		model, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/owner/"), "/resolve/")
		_, file, _ := strings.Cut(rest, "/")
		contents, err := os.ReadFile("remote/" + model + "/" + file)
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		if err != nil {
			w.Header().Set("X-Error-Code", "EntryNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		if r.Method == http.MethodGet {
			mu.Lock()
			files = append(files, file)
			mu.Unlock()
		}
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(contents)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(contents))
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(), "HF_ENDPOINT": server.URL, "HF_TOKEN": "", "HF_HUB_OFFLINE": ""} {
		t.Setenv(name, value)
	}
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		list := strings.Join(slices.Sorted(slices.Values(files)), " ")
		files = nil
		return list
	}
}
