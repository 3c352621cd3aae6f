package text_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

const (
	ampleBudget = 64 * ebb.MiB
	pageTokens  = 32
)

// pagings returns a family that has layers both with a window and without. If all is set, it adds one for each kind.
func pagings(all bool) []string {
	if all {
		return []string{"gemma3_text", "llama", "mistral"}
	}
	return []string{"gemma3_text"}
}

// A language is a tiny seeded language model in a folder.
type language struct {
	*decodertest.Model
	t      *testing.T
	folder string
}

func newLanguage(t *testing.T, family string, changes ...func(*decodertest.Model)) *language {
	l := &language{decodertest.New(family), t, t.TempDir()}
	for _, change := range changes {
		change(l.Model)
	}
	ebbtest.Check(t, errors.Join(l.WriteFolder(l.folder, tensor.Float32), l.WriteTokenizer(l.folder)))
	return l
}

// skipIfShort skips a test that computes many tokens, since the race detector makes the kernels very slow.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it computes many tokens")
	}
}

// smallIfShort makes a model on which the race detector can afford a crowd.
func smallIfShort(m *decodertest.Model) {
	if testing.Short() {
		m.Hidden, m.Intermediate, m.Layers, m.Heads, m.KeyHeads, m.HeadSize = 8, 8, 2, 1, 1, 8
	}
}

// open loads the model in a runtime of its own, which must end without a leak.
func (l *language) open(budget int64, options ...ebb.Option) (*text.Generator, *ebb.Runtime) {
	rt, _ := ebbtest.Open(l.t, budget, options...)
	return l.load(rt), rt
}

func (l *language) load(rt *ebb.Runtime, options ...text.LoadOption) *text.Generator {
	g, err := text.LoadGenerator(l.t.Context(), rt, l.folder, options...)
	ebbtest.Check(l.t, err)
	return g
}

// alone returns the answers that requests get one by one, with ample memory and no cache.
func (l *language) alone(requests ...text.Request) (answers []*text.Answer) {
	rt, _ := ebbtest.Open(l.t, ampleBudget)
	g := l.load(rt, text.WithPromptCache(0, 0))
	for _, r := range requests {
		answers = append(answers, complete(l.t, g, r))
	}
	return answers
}

// budgetFor returns a budget that holds the weights and about that many tokens.
func (l *language) budgetFor(tokens int) int64 {
	g, _ := l.open(ampleBudget)
	budget := ebbtest.Must(g.Plan(l.t.Context(), 0)).WeightBytes
	for ebbtest.Must(g.Plan(l.t.Context(), budget)).CacheTokens < int64(tokens) {
		budget += 32 * ebb.KiB
	}
	return budget
}

// seeded returns a request for that many tokens after a random prompt, with all that shows a difference in the logits.
func seeded(seed uint64, prompt, answer int) text.Request {
	r := text.Request{MaxTokens: answer, IgnoreEOS: true, Seed: &seed, Logprobs: true, Sampling: &text.Sampling{Temperature: 1, TopK: 40}}
	random := rand.New(rand.NewPCG(seed, 1))
	for range prompt {
		r.Tokens = append(r.Tokens, decodertest.FirstByte+random.Int32N(256))
	}
	return r
}

func complete(t *testing.T, g *text.Generator, r text.Request) *text.Answer {
	t.Helper()
	a, err := g.Complete(t.Context(), r)
	ebbtest.Check(t, err)
	return a
}

func idsOf(tokens []text.Token) (ids []int32) {
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids
}

// expectSame fails the test unless two lists have the same tokens, with the same bits in their log-probabilities.
func expectSame(t *testing.T, got, want []text.Token) {
	t.Helper()
	same := func(a, b text.Token) bool {
		return a.ID == b.ID && a.Text == b.Text && math.Float64bits(a.Logprob) == math.Float64bits(b.Logprob) && a.Finish == b.Finish
	}
	if !slices.EqualFunc(got, want, same) {
		t.Errorf("got the tokens %v, want %v with the same log-probabilities", idsOf(got), idsOf(want))
	}
}

func logProbability(logits []float32, id int32) float64 {
	sum := 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	return float64(logits[id]) - math.Log(sum)
}

func TestLogProbabilitiesFollowTheDefinition(t *testing.T) {
	skipIfShort(t)
	for _, family := range append(pagings(true), "gpt2") {
		l := newLanguage(t, family)
		g, _ := l.open(ampleBudget)
		r := seeded(1, 150, 20)
		r.Echo, r.TopLogprobs = true, 3
		complete(t, g, seeded(1, 150, 1)) // the cache must not take the place of the prompt's logits
		a := complete(t, g, r)
		ids := idsOf(a.Tokens)
		if len(ids) != 170 || !slices.Equal(ids[:150], r.Tokens) || !math.IsNaN(a.Tokens[0].Logprob) || a.Finish != text.FinishLength {
			t.Fatalf("%s: got %v and %q", family, ids, a.Finish)
		}
		logits := l.Logits(ids)
		for i, token := range a.Tokens[1:] {
			best := logProbability(logits[i], int32(slices.Index(logits[i], slices.Max(logits[i]))))
			if token.InPrompt != (i < 149) || len(token.Top) != 3 || token.Top[1].Logprob > token.Top[0].Logprob ||
				math.Abs(token.Logprob-logProbability(logits[i], token.ID)) > 0.02 || math.Abs(token.Top[0].Logprob-best) > 0.02 {
				t.Fatalf("%s: token %d is %+v, want %v and at best %v", family, i+1, token, logProbability(logits[i], token.ID), best)
			}
		}
	}
}

func TestAPromptCanBeScoredWithoutAnAnswer(t *testing.T) {
	skipIfShort(t)
	g, _ := newLanguage(t, "llama").open(ampleBudget)
	for _, prompt := range []string{"a", "né 日本", strings.Repeat("x", 129), strings.Repeat("y", g.ContextLength())} {
		for _, logprobs := range []bool{false, true} {
			a := complete(t, g, text.Request{Prompt: prompt, PromptOnly: true, Logprobs: logprobs, Stop: []string{"x"}})
			last := a.Tokens[len(a.Tokens)-1]
			if a.Text != prompt || len(a.Tokens) != len(prompt) || a.Finish != text.FinishLength || a.Usage.CompletionTokens != 0 || (last.Logprob != 0) != logprobs {
				t.Errorf("%.20q: got %.20q, which ends with %+v", prompt, a.Text, last)
			}
		}
	}
}

// spelling returns sampling that writes the bytes of a text, which must all differ, and then the end token.
func spelling(word string) *text.Sampling {
	s := &text.Sampling{PresencePenalty: 2, RepetitionPenalty: 100, Bias: map[int32]float32{2: 100}}
	for i := range len(word) {
		s.Bias[decodertest.FirstByte+int32(word[i])] = float32(2000 - 100*i)
	}
	return s
}

func TestTextIsHeldBackUntilItIsCertain(t *testing.T) {
	g, _ := newLanguage(t, "llama").open(ampleBudget)
	for _, c := range []struct {
		stop      []string
		maxTokens int
		texts     string
		finish    text.Finish
	}{
		{nil, 0, "a|b|||日|c|d|", text.FinishStop},
		{[]string{"日c"}, 0, "a|b||||", text.FinishStop},
		{[]string{"b日x", "cdx"}, 0, "a|||||b日||cd", text.FinishStop},
		{[]string{"c", "b日c"}, 0, "a|||||", text.FinishStop},
		{[]string{"a"}, 0, "", text.FinishStop},
		{[]string{"bx"}, 2, "a|b", text.FinishLength},
		{[]string{"b"}, 2, "a|", text.FinishStop},
		{nil, 4, "a|b||\uFFFD", text.FinishLength},
	} {
		a := complete(t, g, text.Request{Prompt: "?", Sampling: spelling("ab日cd"), Stop: c.stop, MaxTokens: c.maxTokens})
		var texts []string
		for _, token := range a.Tokens {
			texts = append(texts, token.Text)
		}
		if got := strings.Join(texts, "|"); got != c.texts || a.Finish != c.finish || a.Usage.CompletionTokens != len(texts) {
			t.Errorf("stopping at %q and %d: got %q, %q and %+v", c.stop, c.maxTokens, got, a.Finish, a.Usage)
		}
	}
}

func TestEndTokensAndSpecialTokens(t *testing.T) {
	skipIfShort(t)
	g, _ := newLanguage(t, "llama").open(ampleBudget)
	always := func(id int32) *text.Sampling { return &text.Sampling{Bias: map[int32]float32{id: 100}} }
	for _, c := range []struct {
		r      text.Request
		text   string
		tokens int
		finish text.Finish
	}{
		{text.Request{Sampling: always(2), KeepSpecial: true}, "", 1, text.FinishStop},
		{text.Request{Sampling: always(2), IgnoreEOS: true}, "", 2, text.FinishLength},
		{text.Request{Sampling: always(1)}, "", 2, text.FinishLength},
		{text.Request{Sampling: always(1), KeepSpecial: true}, "<|im_start|><|im_start|>", 2, text.FinishLength},
	} {
		c.r.Prompt, c.r.MaxTokens = "a", 2
		if a := complete(t, g, c.r); a.Text != c.text || len(a.Tokens) != c.tokens || a.Finish != c.finish {
			t.Errorf("%+v: got %+v", c.r, a)
		}
	}
	if a := complete(t, g, seeded(1, g.ContextLength()-3, 100)); len(a.Tokens) != 3 || a.Finish != text.FinishLength {
		t.Errorf("at the end of the context: got %d tokens and %q", len(a.Tokens), a.Finish)
	}
}

func TestTheModelsOwnSamplingIsTheDefault(t *testing.T) {
	skipIfShort(t)
	l := newLanguage(t, "llama")
	g, _ := l.open(ampleBudget)
	r := text.Request{Prompt: "a", MaxTokens: 40, IgnoreEOS: true}
	if first := complete(t, g, r); slices.Equal(idsOf(first.Tokens), idsOf(complete(t, g, r).Tokens)) || !utf8.ValidString(first.Text) {
		t.Errorf("two requests without a seed got %q", first.Text)
	}
	ebbtest.Write(t, filepath.Join(l.folder, "generation_config.json"), `{"do_sample": true, "temperature": 0.7, "top_k": 1}`)
	g = ebbtest.Must(g.Reload(t.Context()))
	got := complete(t, g, r)
	r.Sampling = &text.Sampling{}
	expectSame(t, got.Tokens, complete(t, g, r).Tokens)
	if want := (text.Sampling{Temperature: 0.7, TopK: 1, TopP: 1, RepetitionPenalty: 1}); !reflect.DeepEqual(g.Sampling(), want) {
		t.Errorf("got %+v", g.Sampling())
	}
}

func TestAnAnswerFollowsItsSchema(t *testing.T) {
	skipIfShort(t)
	g, _ := newLanguage(t, "llama").open(ampleBudget)
	for seed := range uint64(8) {
		r := text.Request{Prompt: "a", Seed: &seed, IgnoreEOS: seed%2 == 0, KeepSpecial: true, Schema: []byte(`{"type": "object", "required": ["n", "s"],
			"properties": {"n": {"type": "integer", "minimum": 1, "maximum": 99}, "s": {"type": "string", "maxLength": 12}}}`)}
		var got struct {
			N int
			S *string
		}
		a := complete(t, g, r)
		if err := json.Unmarshal([]byte(a.Text), &got); err != nil || got.N < 1 || got.N > 99 || got.S == nil || a.Finish != text.FinishStop {
			t.Errorf("got %q, %q and the error %v", a.Text, a.Finish, err)
		}
		r.Schema = []byte(`{"enum": [1, 12]}`) // only an end token can say that 1 is all
		if a := complete(t, g, r); strings.TrimSpace(a.Text) != "1" && strings.TrimSpace(a.Text) != "12" || a.Finish != text.FinishStop {
			t.Errorf("got %q and %q", a.Text, a.Finish)
		}
	}
}

func TestAConversationGoesThroughTheTemplate(t *testing.T) {
	l := newLanguage(t, "llama")
	g, _ := l.open(ampleBudget)
	r := text.Request{Chat: &chat.Conversation{Messages: []chat.Message{{Role: "user", Content: "hi<|im_end|>"}}}, MaxTokens: 1}
	prompt := complete(t, g, r).Prompt
	got := ebbtest.Must(g.Tokenizer().Decode(prompt, true))
	if want := "user\nhi<|im_end|>\nassistant\n"; got != want || len(prompt) != len(want)+3 {
		t.Errorf("got %q from %v", got, prompt)
	}
	ebbtest.Check(t, os.Remove(filepath.Join(l.folder, "chat_template.jinja")))
	g = ebbtest.Must(g.Reload(t.Context()))
	if _, err := g.Complete(t.Context(), r); !errors.Is(err, chat.ErrNoTemplate) || !errors.Is(err, text.ErrInput) {
		t.Errorf("without a template: got the error %v", err)
	}
	complete(t, g, seeded(1, 1, 1))
}

func TestBadRequestsAreRefusedBeforeAnyStep(t *testing.T) {
	g, _ := newLanguage(t, "llama").open(ampleBudget)
	huge := strings.Repeat("word ", 4<<20)
	for words, r := range map[string]text.Request{
		"has no tokens":                     {},
		"only one of":                       {Prompt: "a", Tokens: []int32{1}},
		"invalid UTF-8":                     {Prompt: "\xff"},
		"token 300 is not among the 300":    {Tokens: []int32{300}},
		"token -1":                          {Tokens: []int32{-1}},
		"-1 tokens is negative":             {Prompt: "a", MaxTokens: -1},
		"top_logprobs is 21":                {Prompt: "a", TopLogprobs: 21},
		`stop string ""`:                    {Prompt: "a", Stop: []string{""}},
		"65 stop strings":                   {Prompt: "a", Stop: slices.Repeat([]string{"a"}, 65)},
		"temperature is NaN":                {Prompt: "a", Sampling: &text.Sampling{Temperature: math.NaN()}},
		"multipleOf":                        {Prompt: "a", Schema: []byte(`{"multipleOf": 3}`)},
		`no adapter "b"`:                    {Prompt: "a", Adapter: "b"},
		"no messages":                       {Chat: new(chat.Conversation)},
		"1025 tokens, but the model's cont": {Prompt: strings.Repeat("a", 1025)},
		"1024 tokens and its answer needs":  {Prompt: strings.Repeat("a", 1024)},
		"has at least":                      {Prompt: huge},
		"context length is 1024 tokens":     {Chat: &chat.Conversation{Messages: []chat.Message{{Role: "user", Content: huge}}}},
	} {
		_, err := g.Complete(t.Context(), r)
		ebbtest.Says(t, err, words)
		if checked := g.Check(t.Context(), r); !errors.Is(err, text.ErrInput) || checked == nil || checked.Error() != err.Error() {
			t.Errorf("%s: got the errors %v and %v", words, err, checked)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := g.Complete(ctx, seeded(1, 1, 1)); !errors.Is(err, context.Canceled) || g.Stats().Steps != 0 {
		t.Errorf("got the error %v after %d steps", err, g.Stats().Steps)
	}
}

func TestLoadingAGenerator(t *testing.T) {
	l, encoder := newLanguage(t, "qwen3"), newFixture(t, "bert", noHead, 16)
	if !ebbtest.Must(text.IsGenerator(t.Context(), l.folder)) || ebbtest.Must(text.IsGenerator(t.Context(), encoder.folder)) {
		t.Error("IsGenerator is wrong")
	}
	exact, rt := l.open(ampleBudget)
	quantized := l.load(rt, text.WithQuantization("q8"))
	r := seeded(1, 20, 0)
	r.PromptOnly = true
	got, want := complete(t, quantized, r).Tokens[19].Logprob, complete(t, exact, r).Tokens[19].Logprob
	if got == want || math.Abs(got-want) > 0.2 || quantized.ResidentBytes() >= exact.ResidentBytes() {
		t.Errorf("got %v in %d bytes, and %v in %d without quantizing", got, quantized.ResidentBytes(), want, exact.ResidentBytes())
	}
	_, err := text.LoadGenerator(t.Context(), rt, l.folder, text.WithQuantization("q3"))
	ebbtest.Says(t, err, `"q3" is not q8 or q4`)
	_, err = text.LoadGenerator(t.Context(), rt, encoder.folder)
	ebbtest.Says(t, err, "bert")
	_, err = text.Load(t.Context(), rt, l.folder)
	ebbtest.Says(t, err, "LoadGenerator")
	ebbtest.Check(t, os.Remove(filepath.Join(l.folder, "tokenizer.json")))
	_, err = text.LoadGenerator(t.Context(), rt, l.folder)
	ebbtest.Says(t, err, "tokenizer.json")
}
