package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

// enterTextWorkshop moves to a folder with a model of each kind and a file of texts, which it returns.
// The file is longer than what is read ahead, and has one text that is too long for the models.
func enterTextWorkshop(t *testing.T) (texts []string) {
	t.Chdir(t.TempDir())
	writeTextModel(t, "embedder", "Model")
	writeTextModel(t, "reranker", "ForSequenceClassification", "relevance")
	writeTextModel(t, "classifier", "ForSequenceClassification", "bad", "fair", "good")
	writeTextModel(t, "tagger", "ForTokenClassification", "B-THING")
	for i := range 1000 {
		texts = append(texts, strings.Repeat("a ", i%5)+strings.Repeat("b ", i/5%4)+strings.Repeat("c ", i/20%7))
	}
	texts[2] = strings.Repeat("a b ", tinyPositions)
	write(t, "texts.txt", []byte(strings.Join(texts, "\n")+"\n"))
	return texts
}

func loadText(t *testing.T, folder string) *text.Model {
	rt, _ := ebbtest.Open(t, 16*ebb.MiB)
	model := ebbtest.Must(text.Load(t.Context(), rt, folder))
	t.Cleanup(func() { ebbtest.Check(t, model.Close()) })
	return model
}

func resultsOf[R any](t *testing.T, line string) []R {
	t.Helper()
	var output struct{ Results []R }
	ebbtest.Check(t, json.Unmarshal(ebbtest.Must(json.Marshal(figures(t, line))), &output))
	return output.Results
}

func TestEmbedSavesARowForEachTextInOrder(t *testing.T) {
	texts := append([]string{"c"}, enterTextWorkshop(t)...)
	model := loadText(t, "embedder")
	for flags, options := range map[string][]text.Option{
		"":                      nil,
		"--windows --overlap 3": {text.WithWindows(3)},
		"--prompt [SEP] --special-as-text --dimensions 3 --normalize --max-tokens 9": {
			text.WithPrompt("[SEP]"), text.WithSpecialAsText(), text.WithDimension(3), text.WithNormalize(true), text.WithMaxTokens(9),
		},
	} {
		var (
			rows              []float32
			tokens, truncated float64
			want              bytes.Buffer
		)
		for _, e := range ebbtest.Must(model.Embed(t.Context(), texts, options...)) {
			rows, tokens = append(rows, e.Vector...), tokens+float64(e.Tokens)
			if e.Truncated {
				truncated++
			}
		}
		ebbtest.Check(t, npy.Write(&want, tensor.Of(tensor.Shape{len(texts), len(rows) / len(texts)}, rows...)))
		summary := figures(t, "embed embedder c -i texts.txt -o out.npz "+flags)
		if summary["texts"] != float64(len(texts)) || summary["tokens"] != tokens || summary["truncated"] != truncated {
			t.Errorf("%q: got %v, want %v tokens and %v texts cut", flags, summary, tokens, truncated)
		}
		archive := ebbtest.Must(zip.OpenReader("out.npz"))
		if !bytes.Equal(ebbtest.Must(fs.ReadFile(archive, "embeddings.npy")), want.Bytes()) {
			t.Errorf("%q: the saved vectors differ from the library's", flags)
		}
		ebbtest.Check(t, archive.Close())
	}
}

func TestABadLineLeavesTheOutputAsItWas(t *testing.T) {
	enterTextWorkshop(t)
	write(t, "bad.jsonl", []byte(strings.Repeat(`{"text": "a b"}`+"\n", 2000)+"a b\n"))
	write(t, "out/old.npz", []byte("old"))
	status, _, stderr := ebbCommand(t, "embed embedder -i bad.jsonl -o out/old.npz")
	if status != failed || !strings.Contains(stderr, "bad.jsonl: line 2001") {
		t.Errorf("status %d: %s", status, stderr)
	}
	if files := ebbtest.Must(os.ReadDir("out")); len(files) != 1 || string(ebbtest.Must(os.ReadFile("out/old.npz"))) != "old" {
		t.Errorf("it changed the folder, which has %v", files)
	}
	if _, stdout, _ := ebbCommand(t, "tokenize embedder -i bad.jsonl --json"); json.Valid([]byte(stdout)) {
		t.Error("a failed job printed a complete object")
	}
}

func TestRerankSortsUnlessItStreams(t *testing.T) {
	texts := enterTextWorkshop(t)
	want := ebbtest.Must(loadText(t, "reranker").Rerank(t.Context(), "a", texts))
	same := func(a ranking, b text.Ranking) bool {
		return a == ranking{Index: b.Index, Score: b.Score, Logit: b.Logit, Truncated: b.Truncated}
	}
	if got := resultsOf[ranking](t, "rerank reranker a -i texts.txt --top 30"); !slices.EqualFunc(got, want[:30], same) {
		t.Errorf("got %v, want %v", got, want[:30])
	}
	slices.SortFunc(want, func(a, b text.Ranking) int { return a.Index - b.Index })
	if got := resultsOf[ranking](t, "rerank reranker a -i texts.txt"); !slices.EqualFunc(got, want, same) {
		t.Error("the streamed rankings differ from the library's")
	}
	first, second := resultsOf[ranking](t, "rerank reranker a b c"), resultsOf[ranking](t, "rerank reranker a c b")
	if first[0].Logit <= first[1].Logit || first[0].Index != second[1].Index {
		t.Errorf("texts on the command line are not sorted: %v and %v", first, second)
	}
}

func TestClassifyLabelsTextsAndLocatesEntities(t *testing.T) {
	texts := enterTextWorkshop(t)
	got := resultsOf[classification](t, "classify classifier -i texts.txt")
	for i, want := range ebbtest.Must(loadText(t, "classifier").Classify(t.Context(), texts)) {
		if c, best := got[i], want.Labels[0]; c.Index != i || c.Label != best.Name || c.Score != best.Score || len(c.Labels) != 3 || c.Truncated != (i == 2) {
			t.Fatalf("text %d: got %v, want %v", i, c, want)
		}
	}
	want := []entity{{"THING", 1, "中", 0, 1, 0, 3}, {"THING", 1, "中", 1, 2, 3, 6}, {"THING", 1, "a", 2, 3, 6, 7}}
	if got := resultsOf[tagging](t, "classify tagger b 中中a")[1]; !slices.Equal(got.Entities, want) {
		t.Errorf("got %v", got)
	}
}

func TestTokenizeReadsStandardInput(t *testing.T) {
	enterTextWorkshop(t)
	var out strings.Builder
	root := newRoot(&out, &out)
	root.SetIn(strings.NewReader(`{"text": "a\nb"}` + "\n" + `{"text": ""}`))
	root.SetArgs(strings.Fields("tokenize embedder -i - --jsonl --no-special --json"))
	if err := root.ExecuteContext(t.Context()); err != nil || !strings.HasPrefix(out.String(), `{"ids":[[5,6],[]],"texts":2,"tokens":2,`) {
		t.Errorf("got %s, %v", &out, err)
	}
}

func TestWhatTheTextCommandsSay(t *testing.T) {
	enterTextWorkshop(t)
	write(t, "empty.txt", nil)
	for line, want := range map[string]string{
		"tokenize embedder A[SEP]":                     "0 [CLS] a [SEP] [SEP]\n",
		"tokenize embedder A[SEP] --special-as-text":   "0 [CLS] a [ sep ] [SEP]\n",
		"tokenize embedder a --ids":                    "0 2 5 3\n",
		"embed embedder -i empty.txt --json":           `0 {"embeddings":[],"texts":0,`,
		"embed embedder -i empty.txt -o e.npy":         "0 Wrote 0x8",
		"embed embedder -i texts.txt -o e.npy":         "0 cut to 16 tokens: 1 of 1000 texts, starting with text 3.",
		"embed embedder -i texts.txt --no-truncate":    "1 text 3:",
		"embed embedder -i gone.txt":                   "1 gone.txt",
		"embed embedder a -o gone/e.npz":               "1 cannot write",
		"embed embedder a --prompt-name query":         `1 no prompt "query"`,
		"embed reranker a":                             "1 cannot embed",
		"rerank reranker a b":                          "0 \t0\tb\n",
		"classify tagger a":                            `0 THING "a" 0:1 1.0000`,
		"embed embedder":                               "2 give some texts",
		"rerank reranker":                              "2 give the query",
		"embed embedder a --overlap 2":                 "2 goes with --windows",
		"embed embedder a --windows --no-truncate":     "2 not both",
		"embed embedder a --prompt a --prompt-name b":  "2 not both",
		"rerank reranker a -i texts.txt --top 1000000": "2 at most",
	} {
		if status, stdout, stderr := ebbCommand(t, line); fmt.Sprint(status) != want[:1] || !strings.Contains(stdout+stderr, want[2:]) {
			t.Errorf("%s gave %d %.200s %s", line, status, stdout, stderr)
		}
	}
}

func TestATextModelThatDoesNotFitNamesABudgetThatWillDo(t *testing.T) {
	t.Chdir(t.TempDir())
	writeTextModel(t, "embedder", "Model")
	write(t, "long.txt", []byte(strings.Repeat("a b ", tinyPositions)))
	const line = "embed embedder -i long.txt --budget "
	for budget := os.Getpagesize(); ; budget += os.Getpagesize() { // the tokenizer must fit, and the run must not
		_, _, stderr := ebbCommand(t, fmt.Sprint(line, budget))
		if _, advised, found := strings.Cut(stderr, "runs in --budget "); found {
			figures(t, line+advised)
			return
		}
		if !strings.Contains(stderr, "too small") {
			t.Fatalf("no budget up to %d got advice: %s", budget, stderr)
		}
	}
}
