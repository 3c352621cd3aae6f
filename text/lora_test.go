package text_test

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gguftest"
	"github.com/ebb/ebb/optim"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// The first is longer than the models' windows.
var sentences = []text.Example{{Text: strings.Repeat("The tide goes out. ", 3)}, {Text: "It comes in."}}

// A tuning is a model that is being trained on one batch, with plain gradient descent.
type tuning struct {
	*text.Trainable
	t        *testing.T
	rt       *ebb.Runtime
	scope    *ebb.Scope
	examples []text.Encoded
}

func startTuning(t *testing.T, budget int64, examples []text.Example, load func(*ebb.Runtime) (*text.Trainable, error)) *tuning {
	t.Helper()
	rt, s := ebbtest.Open(t, budget, ebb.WithThreads(2))
	model, err := load(rt)
	ebbtest.Check(t, err)
	u := &tuning{Trainable: model, t: t, rt: rt, scope: s}
	for _, e := range examples {
		u.examples = append(u.examples, ebbtest.Must(model.Encode(e)))
	}
	return u
}

func startLoRA(t *testing.T, model string, lora text.LoRA, options ...text.LoadOption) *tuning {
	t.Helper()
	return startTuning(t, ampleBudget, sentences, func(rt *ebb.Runtime) (*text.Trainable, error) {
		return text.LoadLoRA(t.Context(), rt, model, lora, options...)
	})
}

func (u *tuning) batch(o text.BatchOptions) []*ebb.Tensor {
	inputs, _, err := u.Batch(u.scope, u.examples, o)
	ebbtest.Check(u.t, err)
	return inputs
}

func firstNumber(results []*ebb.Tensor) float32 {
	return ebbtest.Must(ebb.ToSlice[float32](results[0].Move()))[0]
}

func (u *tuning) evaluate() float32 {
	return firstNumber(ebbtest.Must(u.Loss().Call(u.scope, u.batch(text.BatchOptions{Evaluation: true})...)))
}

// train returns the loss before each step.
func (u *tuning) train(steps int, rate float64) (losses []float32) {
	parameters, _ := u.Parameters()
	optimizer := ebbtest.Must(optim.New(u.rt, parameters, optim.Config{Method: optim.SGD{}, Rate: rate}))
	defer optimizer.Close()
	batch := u.batch(text.BatchOptions{})
	for range steps {
		results, err := optimizer.Step(u.scope, u.Loss(), batch...)
		ebbtest.Check(u.t, err)
		losses = append(losses, firstNumber(results))
	}
	return losses
}

func (u *tuning) save() string {
	folder := filepath.Join(u.t.TempDir(), "saved")
	ebbtest.Check(u.t, u.Save(folder))
	return folder
}

func (u *tuning) values() (all []float32) {
	parameters, _ := u.Parameters()
	for _, p := range parameters {
		all = append(all, ebbtest.Must(ebb.ToSlice[float32](p))...)
	}
	return all
}

// checkGradient takes a small step. The loss should fall by the squared length of the step over the rate, which holds
// only if the step follows the gradient.
func (u *tuning) checkGradient(rate float64) {
	u.t.Helper()
	before, loss := u.values(), u.train(1, rate)[0]
	want := 0.0
	for i, x := range u.values() {
		want += float64(x-before[i]) * float64(x-before[i]) / rate
	}
	if got := float64(loss - u.evaluate()); !(want > 5e-5 && math.Abs(got-want) < 0.03*want) {
		u.t.Errorf("the loss fell by %v, where its gradient predicts %v", got, want)
	}
}

// generatorLoss returns the mean loss of the examples, from the log-probabilities that a generator gives.
func (u *tuning) generatorLoss(g *text.Generator, adapter string) float32 {
	total, count := 0.0, 0
	for _, e := range u.examples {
		tokens := append(slices.Clone(e.Tokens), e.Targets[len(e.Targets)-1])
		for _, token := range complete(u.t, g, text.Request{Tokens: tokens, Echo: true, Logprobs: true, PromptOnly: true, Adapter: adapter}).Tokens[1:] {
			total, count = total-token.Logprob, count+1
		}
	}
	return float32(total / float64(count))
}

func severalPartsOfVocabulary(m *decodertest.Model) { m.Vocabulary = 2500 }

func TestAnAdapterOfEachFamilyTrainsGeneratesAndMerges(t *testing.T) {
	families := decodertest.Families
	if testing.Short() {
		families = families[:1]
	}
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			l := newLanguage(t, family, severalPartsOfVocabulary)
			u := startLoRA(t, l.folder, text.LoRA{Rank: 3})
			total, count := 0.0, 0
			for _, e := range u.examples {
				for i, logits := range l.Logits(e.Tokens) {
					total, count = total-logProbability(logits, e.Targets[i]), count+1
				}
				if last := e.Targets[len(e.Targets)-1]; last != int32(l.EndToken) {
					t.Errorf("a text ends with the token %d", last)
				}
			}
			losses := u.train(2, 0.05)
			ebbtest.Near(t, "the loss of a new adapter", losses[:1], []float32{float32(total / float64(count))}, 1e-5)
			u.checkGradient(2e-4)

			adapter, merged, want := u.save(), filepath.Join(t.TempDir(), "merged"), u.evaluate()
			if again := startLoRA(t, l.folder, text.LoRA{From: adapter}).evaluate(); again != want || want > losses[0]-0.05 {
				t.Errorf("the loss went from %v to %v, and is %v once saved", losses[0], want, again)
			}
			ebbtest.Check(t, text.Merge(t.Context(), l.folder, adapter, merged))
			g := l.load(u.rt, text.WithAdapter("tide", adapter))
			got := []float32{u.generatorLoss(g, ""), u.generatorLoss(g, "tide"), u.generatorLoss(ebbtest.Must(text.LoadGenerator(t.Context(), u.rt, merged)), "")}
			ebbtest.Near(t, "the losses without the adapter, with it, and merged", got, []float32{losses[0], want, want}, 5e-4)
		})
	}
}

// ggufTokenizer returns the metadata of a model's tokenizer, which must have a token for each byte and no merges.
func ggufTokenizer(model *text.Trainable) map[string]any {
	tokens := make([]string, model.Tokenizer().Size())
	for id := range tokens {
		tokens[id], _ = model.Tokenizer().Token(int32(id))
	}
	return map[string]any{"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": []string{}}
}

func TestAnAdapterMeansTheSameOnGGUF(t *testing.T) {
	l := newLanguage(t, "llama") // whose rows of queries and keys GGUF reorders
	u := startLoRA(t, l.folder, text.LoRA{Rank: 4, Targets: []string{"q_proj", "self_attn.k_proj"}})
	u.train(2, 0.3)
	adapter, want := u.save(), u.train(3, 0.3)
	for stored, tolerance := range map[quant.Type]float64{quant.F32: 1e-5, quant.Q8_0: 5e-3} {
		metadata, tensors := l.GGUF(stored)
		maps.Copy(metadata, ggufTokenizer(u.Trainable))
		file := filepath.Join(t.TempDir(), "model.gguf")
		ebbtest.Check(t, gguftest.Write(file, metadata, tensors))
		ebbtest.Near(t, stored.String(), startLoRA(t, file, text.LoRA{From: adapter}).train(3, 0.3), want, tolerance)
		ebbtest.Says(t, text.Merge(t.Context(), file, adapter, t.TempDir()), "GGUF")
	}
	quantized := startLoRA(t, l.folder, text.LoRA{From: adapter}, text.WithQuantization("q8"))
	ebbtest.Near(t, "quantized as it is read", quantized.train(3, 0.3), want, 5e-3)
}

func TestTheBudgetDoesNotChangeAnAdapter(t *testing.T) {
	skipIfShort(t)
	for _, family := range []string{"gpt2", "gemma3_text"} {
		l := newLanguage(t, family, severalPartsOfVocabulary)
		load := func(rt *ebb.Runtime) (*text.Trainable, error) {
			return text.LoadLoRA(t.Context(), rt, l.folder, text.LoRA{Rank: 2, Tuning: text.Tuning{Dropout: new(0.2), MaxTokens: 64}})
		}
		ample := startTuning(t, ampleBudget, sentences, load)
		want := ample.train(3, 0.1)
		tight := startTuning(t, ample.rt.Stats().Peak*2/3, sentences, load)
		if got := tight.train(3, 0.1); !slices.Equal(got, want) || !slices.Equal(tight.values(), ample.values()) {
			t.Errorf("%s: the losses are %v, and with ample memory %v", family, got, want)
		}
		if last := ample.evaluate(); last != ample.evaluate() || last == ample.train(1, 0.1)[0] {
			t.Errorf("%s: dropout should apply in training, and only there", family)
		}
	}
}

func TestRequestsForDifferentAdaptersShareSteps(t *testing.T) {
	l := newLanguage(t, "qwen3")
	folders, requests := map[string]string{}, []text.Request{seeded(1, 40, 6)}
	var all []text.LoadOption
	for i, name := range []string{"wide", "narrow"} {
		u := startLoRA(t, l.folder, []text.LoRA{{Rank: 20}, {Rank: 1, Targets: []string{"v_proj", "down_proj"}}}[i])
		u.train(2, 0.5)
		folders[name], requests = u.save(), append(requests, seeded(1, 40, 6))
		all, requests[i+1].Adapter = append(all, text.WithAdapter(name, folders[name])), name
	}
	rt, _ := ebbtest.Open(t, ampleBudget)
	g, answers := l.load(rt, all...), make([]*text.Answer, len(requests))
	for range 2 { // the second time, each finds its own prompt in the cache
		var group sync.WaitGroup
		for i, r := range requests {
			group.Go(func() { answers[i] = ebbtest.Must(g.Complete(t.Context(), r)) })
		}
		group.Wait()
		expectSame(t, answers[0].Tokens, l.alone(requests[0])[0].Tokens)
		for i, r := range requests[1:] {
			expectSame(t, answers[i+1].Tokens, complete(t, l.load(rt, text.WithAdapter(r.Adapter, folders[r.Adapter])), r).Tokens)
			if answers[i+1].Tokens[0].Logprob == answers[0].Tokens[0].Logprob {
				t.Errorf("%s changes nothing", r.Adapter)
			}
		}
	}
	_, err := text.LoadGenerator(t.Context(), rt, l.folder, all[0], all[0])
	ebbtest.Says(t, err, "a name of its own")
}

func TestOnlyTheAssistantsTurnsAreLearned(t *testing.T) {
	l := newLanguage(t, "llama")
	end := ebbtest.Must(startLoRA(t, l.folder, text.LoRA{Rank: 1}).Tokenizer().Decode([]int32{int32(l.EndToken)}, false))
	conversation := &chat.Conversation{Messages: []chat.Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Tide?"}, {Role: "assistant", Content: "Out."},
		{Role: "user", Content: "Out." + end}, {Role: "assistant", Content: "In."}, {Role: "user", Content: "Thanks."},
	}}
	const prompt = `{% if add_generation_prompt %}assistant: {% endif %}`
	for turn, want := range map[string]string{
		`{{ m.content }}END;`: "Out.ENDIn.END",
		`{{ m.content }};`:    "Out.;In.;",
		// As Qwen3's does, this one writes the last turn differently.
		`{% if loop.last and m.role == 'assistant' %}(thought){% endif %}{{ m.content }}END;`: "Out.ENDIn.END",
		`{% if loop.last %}Be brief.{% endif %}{{ m.content }}END;`:                           "writes earlier messages differently",
	} {
		source := `{% for m in messages %}{{ m.role }}: ` + strings.ReplaceAll(turn, "END", end) + `{% endfor %}` + prompt
		ebbtest.Write(t, filepath.Join(l.folder, "chat_template.jinja"), source)
		u := startLoRA(t, l.folder, text.LoRA{Rank: 1})
		e, err := u.Encode(text.Example{Chat: conversation})
		if strings.Contains(want, " ") {
			ebbtest.Says(t, err, want)
			continue
		}
		ebbtest.Check(t, err)
		learned := slices.DeleteFunc(slices.Clone(e.Targets), func(id int32) bool { return id == text.NoTarget })
		if got := ebbtest.Must(u.Tokenizer().Decode(learned, false)); got != strings.ReplaceAll(want, "END", end) {
			t.Errorf("%s: it learns %q", turn, got)
		}
		u.examples = []text.Encoded{e}
		total := 0.0
		for i, logits := range l.Logits(e.Tokens) {
			if e.Targets[i] != text.NoTarget {
				total -= logProbability(logits, e.Targets[i])
			}
		}
		ebbtest.Near(t, "the loss", []float32{u.evaluate()}, []float32{float32(total / float64(len(learned)))}, 1e-5)
	}
}

func TestExamplesAreNeverCutInSilence(t *testing.T) {
	l := newLanguage(t, "gpt2")
	for _, truncate := range []bool{false, true} {
		u := startTuning(t, ampleBudget, nil, func(rt *ebb.Runtime) (*text.Trainable, error) {
			return text.LoadLoRA(t.Context(), rt, l.folder, text.LoRA{Rank: 1, Tuning: text.Tuning{MaxTokens: 5, Truncate: truncate}})
		})
		if fits := ebbtest.Must(u.Encode(text.Example{Text: "abcd"})); fits.Truncated || len(fits.Tokens) != 4 {
			t.Errorf("a text at the limit is %+v", fits)
		}
		e, err := u.Encode(text.Example{Text: "abcde"})
		if errors.Is(err, text.ErrTooLong) == truncate || e.Truncated != truncate || slices.Contains(e.Targets, int32(l.EndToken)) {
			t.Errorf("a text over the limit is %+v, %v", e, err)
		}
		_, err = u.Encode(text.Example{Chat: &chat.Conversation{Messages: []chat.Message{{Role: "user", Content: "a"}}}})
		ebbtest.Says(t, err, "assistant")
	}
}

func TestAdaptersThatCannotBeUsedAreRefusedByName(t *testing.T) {
	l := newLanguage(t, "llama")
	u := startLoRA(t, l.folder, text.LoRA{Rank: 2})
	adapter := u.save()
	file := filepath.Join(adapter, "adapter_config.json")
	original := ebbtest.Must(os.ReadFile(file))
	open := func(model string, lora text.LoRA) error {
		_, err := text.LoadLoRA(t.Context(), u.rt, model, lora)
		return err
	}
	ebbtest.Says(t, open(newLanguage(t, "gpt2").folder, text.LoRA{From: adapter}), "none of the model's linear layers")
	ebbtest.Says(t, open(l.folder, text.LoRA{Rank: 2, Targets: []string{"proj"}}), "q_proj, k_proj")
	ebbtest.Says(t, open(l.folder, text.LoRA{From: l.folder}), "not the folder of an adapter")
	ebbtest.Says(t, startLoRA(t, l.folder, text.LoRA{From: adapter}).Save(adapter+"/."), "the original weights are there")
	ebbtest.Says(t, u.Save(l.folder), "another model")
	ebbtest.Says(t, text.Merge(t.Context(), l.folder, adapter, l.folder), "the original weights are there")
	for change, want := range map[string]string{
		`{"use_dora": true}`: "use_dora", `{"bias": "all"}`: "bias", `{"modules_to_save": ["lm_head"]}`: "modules_to_save",
		`{"peft_type": "IA3"}`: "peft_type", `{"init_lora_weights": "pissa"}`: "init_lora_weights", `{"task_type": "SEQ_CLS"}`: "task_type",
		`{"from_the_future": 3}`: "from_the_future", `{"r": 3}`: "has shape", `{"rank_pattern": {"(": 1}}`: "pattern",
	} {
		var settings map[string]any
		ebbtest.Check(t, errors.Join(json.Unmarshal(original, &settings), json.Unmarshal([]byte(change), &settings)))
		ebbtest.Write(t, file, ebbtest.Must(json.Marshal(settings)))
		ebbtest.Says(t, open(l.folder, text.LoRA{From: adapter}), want)
		merged := filepath.Join(t.TempDir(), "merged")
		ebbtest.Says(t, text.Merge(t.Context(), l.folder, adapter, merged), want)
		if _, err := os.Stat(merged); err == nil {
			t.Errorf("%s: a failed merge left its folder", change)
		}
	}
}
