package serve_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/serve"
	"github.com/ebb/ebb/text"
)

const hidden, positions = 16, 32

// tinyBERT writes a seeded model of one layer, with a head for some labels.
func tinyBERT(t *testing.T, head string, labels ...string) string {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	vocabulary := strings.Fields("[PAD] [UNK] [CLS] [SEP] [ ] sep a b c é 日")
	header, elements := safetensors.Header{Tensors: map[string]safetensors.Entry{}}, []byte(nil)
	add := func(name string, shape ...int) {
		ebbtest.Check(t, header.Add(name, tensor.Float32, shape))
		elements = append(elements, graphtest.Normal(random, 0.5, shape...).Data...)
	}
	for name, rows := range map[string]int{"word": len(vocabulary), "position": positions, "token_type": 2} {
		add("bert.embeddings."+name+"_embeddings.weight", rows, hidden)
	}
	const layer = "bert.encoder.layer.0."
	for _, name := range []string{"bert.embeddings", layer + "attention.output", layer + "output"} {
		add(name+".LayerNorm.weight", hidden)
		add(name+".LayerNorm.bias", hidden)
	}
	for _, name := range strings.Fields("attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense output.dense") {
		add(layer+name+".weight", hidden, hidden)
		add(layer+name+".bias", hidden)
	}
	if labels != nil {
		add("bert.pooler.dense.weight", hidden, hidden)
		add("bert.pooler.dense.bias", hidden)
		add("classifier.weight", len(labels), hidden)
		add("classifier.bias", len(labels))
	}
	var start bytes.Buffer
	ebbtest.Check(t, header.Write(&start))
	ebbtest.Write(t, filepath.Join(dir, safetensors.SingleFile), append(start.Bytes(), elements...))
	ebbtest.Write(t, filepath.Join(dir, "vocab.txt"), strings.Join(vocabulary, "\n"))
	ebbtest.Write(t, filepath.Join(dir, "tokenizer_config.json"), `{"strip_accents": false, "tokenizer_class": "BertTokenizer"}`)
	ebbtest.Write(t, filepath.Join(dir, "config.json"), ebbtest.Must(json.Marshal(map[string]any{
		"model_type": "bert", "architectures": []string{"Bert" + head}, "id2label": maps.Collect(slices.All(labels)), "vocab_size": len(vocabulary),
		"max_position_embeddings": positions, "hidden_size": hidden, "intermediate_size": hidden, "num_hidden_layers": 1, "num_attention_heads": 2,
	})))
	return dir
}

func openText(t *testing.T, budget int64) (site, map[string]*text.Model) {
	rt, _ := ebbtest.Open(t, budget, ebb.WithWait(time.Hour))
	models := map[string]*text.Model{}
	for name, dir := range map[string]string{
		"owner/embedder": tinyBERT(t, "Model"), "reranker": tinyBERT(t, "ForSequenceClassification", "score"),
		"classifier": tinyBERT(t, "ForSequenceClassification", "no", "yes"), "tagger": tinyBERT(t, "ForTokenClassification", "B-X", "B-Y"),
	} {
		models[name] = ebbtest.Must(text.Load(t.Context(), rt, dir))
	}
	tensors := map[string]*ebb.Model{"echo": ebbtest.Load(t, rt, graphtest.Echo(ebb.Float32))}
	server := httptest.NewServer(ebbtest.Must(serve.NewWithText(rt, tensors, models, serve.Config{Logger: slog.New(slog.DiscardHandler)})))
	t.Cleanup(server.Close)
	return site{server, rt}, models
}

func asJSON(value any) string { return string(ebbtest.Must(json.Marshal(value))) }

func TestTextRoutesGiveWhatPackageTextGives(t *testing.T) {
	s, models := openText(t, 16*ebb.MiB)
	ctx, long := t.Context(), strings.Repeat("a ", 2*positions)
	embedder := models["owner/embedder"]
	vector := asJSON(ebbtest.Must(embedder.Embed(ctx, []string{"a b"}))[0].Vector)
	unit := asJSON(ebbtest.Must(embedder.Embed(ctx, []string{"a b"}, text.WithNormalize(true)))[0].Vector)
	ranking := ebbtest.Must(models["reranker"].Rerank(ctx, "a", []string{"b", "c"}))[0]
	single := ebbtest.Must(models["classifier"].Classify(ctx, []string{"a"}))[0].Labels[0]
	pair := ebbtest.Must(models["classifier"].ClassifyPairs(ctx, []text.Pair{{First: "a", Second: "b"}}))[0].Labels[0]
	label := func(l text.Label) string { return asJSON(map[string]any{"label": l.Name, "score": l.Score}) }
	for _, c := range [][3]string{
		{"/v1/embeddings", `{"input":"a b"}`, `{"object":"list","data":[{"embedding":` + vector + `,"index":0,"object":"embedding"}],"model":"owner/embedder","usage":{"prompt_tokens":4,"total_tokens":4}}`},
		{"/v1/embeddings", `{"input":[[2,9,3],[2,7,8,3]],"model":"owner/embedder"}`, vector + `,"index":1`},
		{"/v1/embeddings", `{"input":["` + long + `"]}`, `"truncated":true`},
		{"/embed", `{"inputs":["a b"]}`, "[" + unit + "]"},
		{"/?model=owner/embedder", `{"inputs":"a b","parameters":{"normalize":false}}`, "[" + vector + "]"},
		{"/rerank", `{"query":"a","texts":["b","c"],"raw_scores":true}`, "[" + asJSON(map[string]any{"index": ranking.Index, "score": ranking.Logit})},
		{"/predict?model=classifier", `{"inputs":["a","b"],"top_k":1}`, "[" + label(pair) + "]"},
		{"/predict?model=classifier", `{"inputs":[["a","b"],["a"]],"top_k":1}`, "[[" + label(pair) + "],[" + label(single) + "]]"},
		{"/predict", `{"inputs":"é 日","model":"tagger"}`, `"start":2,"word":"日"}]`},
		{"/tokenize?model=tagger", `{"inputs":"é"}`, `[[{"id":2,"text":"[CLS]","special":true,"start":null,"stop":null},{"id":10,"text":"é","special":false,"start":0,"stop":2},`},
		{"/tokenize?model=tagger", `{"inputs":"[SEP]","add_special_tokens":false,"special_tokens_as_text":true}`, `[[{"id":4,`},
	} {
		if reply, got := s.send(http.MethodPost, c[0], c[1]); reply.StatusCode != http.StatusOK || !strings.Contains(got, c[2]) || !json.Valid([]byte(got)) {
			t.Errorf("%s %.80s gave %d %s, want %s", c[0], c[1], reply.StatusCode, got, c[2])
		}
	}
	if reply, _ := s.send(http.MethodPost, "/embed", `{"inputs":["a","`+long+`"]}`); reply.Header.Get("X-Truncated-Texts") != "1" {
		t.Errorf("the headers are %v", reply.Header)
	}
}

func TestABadTextRequestIsToldWhy(t *testing.T) {
	s, _ := openText(t, 16*ebb.MiB)
	for _, c := range []struct {
		path, body string
		status     int
		words      string
	}{
		{"/v1/embeddings", `{"input":"a","model":"typo"}`, 404, `"code":"model_not_found"`},
		{"/v1/embeddings", `{"input":"a","model":"tagger"}`, 400, "of kind"},
		{"/v1/embeddings", `{"input":["a",null]}`, 400, "must be a string"},
		{"/v1/embeddings", `{"input":null}`, 400, "must be a string"},
		{"/v1/embeddings", `{"input":[]}`, 400, "from 1 to 2048"},
		{"/v1/embeddings", `{"input":[999]}`, 400, "999"},
		{"/v1/embeddings", `{"input":"a","dimensions":"8"}`, 400, "dimensions"},
		{"/embed", `{"inputs":"a"} x`, 400, "not a JSON object"},
		{"/v1/embeddings", `{"input":[2,null]}`, 400, "a list of tokens"},
		{"/v1/embeddings", `{"input":[[2],[null]]}`, 400, "a list of tokens"},
		{"/v1/embeddings", `{"input":[` + strings.Repeat(`[2],`, 2048) + `[2]]}`, 400, "from 1 to 2048"},
		{"/v1/embeddings", `{"input":[` + strings.Repeat(`"",`, 2048) + `""]}`, 400, "from 1 to 2048"},
		{"/embed", `{"inputs":[` + strings.Repeat(`"",`, 2048) + `""]}`, 400, "from 1 to 2048"},
		{"/rerank", `{"query":"a","texts":[` + strings.Repeat(`"",`, 2048) + `""]}`, 400, "from 1 to 2048"},
		{"/predict?model=classifier", `{"inputs":[` + strings.Repeat(`[""],`, 2048) + `[""]]}`, 400, "from 1 to 2048"},
		{"/embed", "{\"inputs\":\"caf\xe9\"}", 400, "not UTF-8"},
		{"/embed", `[1]`, 400, "but a JSON array"},
		{"/tokenize?model=tagger", `{"inputs":"` + strings.Repeat("[", 128*ebb.KiB) + `"}`, 413, "budget"},
		{"/embed", `{}`, 400, "inputs"},
		{"/embed", `{"inputs":"a","truncation_direction":"Left"}`, 400, "not implemented"},
		{"/embed", `{"truncate":false,"inputs":"` + strings.Repeat("a ", positions) + `"}`, 413, "too long"},
		{"/embed", `{"inputs":"` + strings.Repeat("a", ebb.MiB) + `"}`, 413, "too large: this server's budget allows 524288 bytes"},
		{"/rerank", `{"texts":["a"]}`, 400, "query"},
		{"/predict", `{"inputs":"a"}`, 400, "say which"},
		{"/predict?model=classifier", `{"inputs":["a","b","c"]}`, 400, "a batch such as"},
	} {
		if reply, got := s.send(http.MethodPost, c.path, c.body); reply.StatusCode != c.status || !strings.Contains(got, c.words) {
			t.Errorf("%s %.80s gave %d %s", c.path, c.body, reply.StatusCode, got)
		}
	}
}

func TestLargeTextRequestsWaitTheirTurnAndAllRun(t *testing.T) {
	s, _ := openText(t, 4*ebb.MiB)
	_, want := s.send(http.MethodPost, "/embed", `{"inputs":"a b"}`)
	before := s.rt.Stats()
	var clients sync.WaitGroup
	for i := range 24 {
		clients.Go(func() {
			if _, got := s.send(http.MethodPost, "/embed", fmt.Sprintf(`{"inputs":"a b%*s"}`, i*5000, "")); got != want {
				t.Errorf("request %d gave %.300s", i, got)
			}
		})
	}
	clients.Wait()
	if peak := s.rt.Stats().Peak; peak < before.Peak+512*ebb.KiB {
		t.Errorf("the peak went from %d to %d, so the bodies were not charged", before.Peak, peak)
	}
}

func TestTheRealClientsUnderstandTheTextRoutes(t *testing.T) {
	python := ebbtest.Python(t)
	s, _ := openText(t, 16*ebb.MiB)
	if out, err := exec.Command(python, "testdata/text_clients.py", s.URL).CombinedOutput(); err != nil || !strings.Contains(string(out), "agreed") {
		t.Errorf("%v: %s", err, out)
	}
}
