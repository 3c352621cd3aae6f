package text_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

func embedOne(t *testing.T, m *text.Model, s string, options ...text.Option) text.Embedding {
	t.Helper()
	all, err := m.Embed(t.Context(), []string{s}, options...)
	ebbtest.Check(t, err)
	return all[0]
}

func flatten(x matrix) []float32 {
	return tensor.Values[float32](tensor.Vector(slices.Concat(x...)...))
}

func unit(x matrix) matrix {
	return apply(x, func(value float64) float64 { return value / math.Sqrt(dot(x[0], x[0])) })
}

func TestPoolingPromptsAndDenseLayers(t *testing.T) {
	f := newFixture(t, "bert", noHead, 8)
	f.write("config_sentence_transformers.json", `{"prompts": {"query": "query: ", "document": ""}, "default_prompt_name": "query"}`)
	all := f.tokenVectors([]int32{0, 8, 7, 9, 10, 2}, make([]int32, 6)) // of "query: a b"
	own := all[3:]
	for mode, want := range map[string]matrix{
		"cls": all[:1], "lasttoken": all[5:], "mean": meanRow(own),
		"max":                  each(own[:1], func(_, c int, x float64) float64 { return max(x, own[1][c], own[2][c]) }),
		"mean_sqrt_len_tokens": apply(meanRow(own), func(x float64) float64 { return x * math.Sqrt(3) }),
		"weightedmean":         meanRow(each(own, func(r, _ int, x float64) float64 { return x * float64(r+4) / 5 })),
	} {
		f.modules(map[string]any{"pooling_mode": mode, "include_prompt": false})
		ebbtest.Near(t, mode, embedOne(t, f.load(), "a b\n").Vector, flatten(want), 1e-5)
	}

	f.modules(map[string]any{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": true}, "Normalize", "Dense", "Normalize")
	dense := apply(f.linear("linear", unit(matrix{slices.Concat(all[0], meanRow(all)[0])}), 5), math.Tanh)
	f.write("3_Dense/config.json", `{"in_features": 16, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}`)
	f.writeWeights("3_Dense/model.safetensors", tensor.Float32, []string{"linear.weight", "linear.bias"})
	m := f.load()
	ebbtest.Near(t, "default", embedOne(t, m, "a b").Vector, flatten(unit(dense)), 1e-5)
	ebbtest.Near(t, "raw", embedOne(t, m, "query: a b", text.WithPromptName("document"), text.WithNormalize(false)).Vector, flatten(dense), 1e-5)
	ebbtest.Near(t, "short", embedOne(t, m, "b", text.WithPrompt("query: a "), text.WithDimension(3)).Vector, flatten(unit(columns(dense, 0, 3))), 1e-5)
}

func TestLongTexts(t *testing.T) {
	f := newFixture(t, "bert", noHead, 8)
	f.write("sentence_bert_config.json", `{"max_seq_length": 10}`)
	m, long := f.load(), "  "+words(1, 30)+" "
	cut, fits := embedOne(t, m, long), embedOne(t, m, words(1, 8))
	if !slices.Equal(cut.Vector, fits.Vector) || cut.Usage != (text.Usage{Tokens: 10, Truncated: true}) || fits.Truncated {
		t.Errorf("cut off it is %v, and its start is %v", cut, fits)
	}
	for _, prompt := range []string{"", "query: "} {
		whole, reached, tokens := embedOne(t, m, long, text.WithWindows(2), text.WithPrompt(prompt)), 2, 0
		mean := make([]float32, m.Dimension())
		for _, w := range whole.Windows {
			alone := embedOne(t, m, long[w.Start:w.End], text.WithPrompt(prompt))
			if w.Start > reached || alone.Truncated || !slices.Equal(w.Vector, alone.Vector) {
				t.Errorf("after byte %d, the window %v is not the embedding of its text", reached, w)
			}
			reached, tokens = w.End, tokens+alone.Tokens
			for i, x := range w.Vector {
				mean[i] += x * float32(alone.Tokens) / float32(whole.Tokens)
			}
		}
		if reached != len(long)-1 || whole.Usage != (text.Usage{Tokens: tokens}) {
			t.Errorf("the windows reach byte %d of %d, with %v for %d tokens", reached, len(long), whole.Usage, tokens)
		}
		ebbtest.Near(t, "the mean of the windows", whole.Vector, mean, 1e-5)
	}
}

func TestOnlyTheStartOfAHugeTextIsRead(t *testing.T) {
	m, sparse := newFixture(t, "bert", noHead, 8).load(), "a"+strings.Repeat(" ", 1<<20)+"b"
	if got := embedOne(t, m, sparse); !got.Truncated || !slices.Equal(got.Vector, embedOne(t, m, "a").Vector) {
		t.Errorf("got %v, want the vector of its start, marked as truncated", got)
	}
	_, err := m.Embed(t.Context(), []string{sparse}, text.WithoutTruncation())
	ebbtest.Says(t, err, "more bytes than are read")
}

func TestSpecialTokensCanStayText(t *testing.T) {
	m := newFixture(t, "bert", noHead, 8).load()
	for i, e := range ebbtest.Must(m.EmbedTokens(t.Context(), [][]int32{{0, 2, 2}, {0, 4, 6, 5, 2}})) {
		if got := embedOne(t, m, "[SEP]", []text.Option{text.WithSpecialAsText()}[:i]...); !slices.Equal(got.Vector, e.Vector) {
			t.Errorf("got %v, want %v", got, e)
		}
	}
}

func TestScoresFollowTheProblemType(t *testing.T) {
	f := newFixture(t, "bert", textHead, 8, "no", "yes")
	logits := f.expect(f.load(), "a b")
	sigmoid := func(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }
	best := slices.Index(logits, slices.Max(logits))
	for problem, want := range map[string]float32{
		"": sigmoid(logits[best] - logits[1-best]), "multi_label_classification": sigmoid(logits[best]), "regression": logits[best],
	} {
		f.configure(map[string]any{"problem_type": problem})
		if got := ebbtest.Must(f.load().Classify(t.Context(), []string{"a b"}))[0].Labels[0]; got.Name != f.labels[best] || !near(got.Score, want) {
			t.Errorf("%q: got %v, want %s at %v", problem, got, f.labels[best], want)
		}
	}
}

func TestBadInputIsTheCallersError(t *testing.T) {
	m := newFixture(t, "bert", noHead, 8).load()
	embed := func(s string, options ...text.Option) error {
		_, err := m.Embed(t.Context(), []string{"a", s}, options...)
		return err
	}
	_, unknownToken := m.EmbedTokens(t.Context(), [][]int32{{0, 99}})
	_, noTokens := m.EmbedTokens(t.Context(), [][]int32{{}})
	for words, err := range map[string]error{
		"text 2: invalid input: invalid UTF-8": embed("a\xff"), "more than 150 tokens": embed(words(1, 149), text.WithoutTruncation()),
		`no prompt "x"`: embed("", text.WithPromptName("x")), "positions for 152": embed("", text.WithMaxTokens(153)),
		"cut to 9": embed("", text.WithDimension(9)), "overlap": embed(words(1, 200), text.WithWindows(148)),
		"token 99": unknownToken, "no tokens": noTokens,
	} {
		if ebbtest.Says(t, err, words); !errors.Is(err, text.ErrInput) {
			t.Errorf("%v is not an ErrInput", err)
		}
	}
	if _, err := m.Rerank(t.Context(), "a", nil); !errors.Is(err, text.ErrWrongKind) {
		t.Errorf("reranking with an embedder gives %v", err)
	}
}

func TestAnEndlessStreamIsReadOnlyALittleAhead(t *testing.T) {
	m, read, results := newFixture(t, "bert", noHead, 8).load(), 0, 0
	endless := func(yield func(string) bool) {
		for yield(strings.Repeat("a ", 8+read%5)) {
			read++
		}
	}
	for e, err := range m.EmbedSeq(t.Context(), endless) {
		if ebbtest.Check(t, err); e.Tokens != 10+results%5 || read-results > 500 {
			t.Fatalf("result %d has %d tokens, and %d texts have been read", results, e.Tokens, read)
		}
		results++
		if results == 2000 {
			break
		}
	}
}

func TestCallersShareAModelUntilItCloses(t *testing.T) {
	folder := newFixture(t, "bert", noHead, 24).folder
	rt, _ := ebbtest.Open(t, 64<<20)
	m := ebbtest.Must(text.Load(t.Context(), rt, folder))
	shareUntilClosed(t, m, m.Close)
	shareUntilClosed(t, ebbtest.Must(text.Load(t.Context(), rt, folder)), rt.Close)
}

func shareUntilClosed(t *testing.T, m *text.Model, closeModel func() error) {
	texts := mixedTexts(32)
	want := ebbtest.Must(m.Embed(t.Context(), texts))
	var served, callers sync.WaitGroup
	served.Add(len(texts))
	for i := range texts {
		callers.Go(func() {
			done := sync.OnceFunc(served.Done)
			defer done()
			for round := 0; ; round++ {
				ctx, cancel := context.WithCancel(t.Context())
				if i%3 == 0 {
					go cancel()
				}
				got, err := m.Embed(ctx, texts[i:i+1])
				cancel()
				if errors.Is(err, ebb.ErrClosed) && round > 3 {
					return
				}
				cancelled := i%3 == 0 && errors.Is(err, context.Canceled)
				if !cancelled && (err != nil || !slices.Equal(got[0].Vector, want[i].Vector)) {
					t.Errorf("caller %d got %v and %v", i, got, err)
					return
				}
				if round == 3 {
					done()
				}
			}
		})
	}
	served.Wait()
	ebbtest.Check(t, closeModel())
	callers.Wait()
}
