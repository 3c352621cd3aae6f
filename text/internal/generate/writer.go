package generate

import (
	"math"
	"slices"

	"github.com/ebb/ebb/text/internal/sample"
	"github.com/ebb/ebb/text/internal/schema"
)

// Finish says why an answer ended.
type Finish string

// The reasons.
const (
	FinishStop   Finish = "stop"
	FinishLength Finish = "length"
	FinishBudget Finish = "budget"
)

// Token is a token with its text. Its fields, and those of the next two types, are described where package text exports them.
type Token struct {
	ID       int32
	Text     string
	InPrompt bool
	Logprob  float64
	Top      []Alternative
	Finish   Finish
	Usage    Usage
}

// Alternative is one of the likeliest tokens at a position.
type Alternative struct {
	ID      int32
	Logprob float64
}

// Usage counts a request's tokens.
type Usage struct{ PromptTokens, CachedTokens, CompletionTokens int }

// A writer turns the logits of one sequence into its tokens. It sees each position once, however often that is computed.
type writer struct {
	*Request
	model   *Model
	sampler *sample.Sampler
	matcher *schema.Matcher // or nil
	text    textStream
	bytes   []byte // of the token that was looked up last

	// echoed is how many tokens of the prompt have been made. The last is held back, since it may have to say why the answer ends.
	echoed   int
	lastEcho Token
	usage    Usage
	latest   int32

	// made has the tokens that have not been passed on.
	made     []Token
	finished bool
	err      error
}

func newWriter(m *Model, r *Request) *writer {
	w := &writer{Request: r, model: m, sampler: sample.New(r.Sampling, r.Prompt), usage: Usage{PromptTokens: len(r.Prompt)}}
	if r.Grammar != nil {
		w.matcher = r.Grammar.Start()
	}
	return w
}

// nextToScore returns the first position of the prompt that still needs a log-probability, or else the highest int.
func (w *writer) nextToScore() int {
	if next := max(w.echoed, 1); w.Echo && w.Logprobs && next < len(w.Prompt) {
		return next
	}
	return math.MaxInt
}

// score makes the next token of the prompt, from the logits of the one before.
func (w *writer) score(logits []float32) {
	if w.echoed == 0 {
		w.echo(nil)
	}
	w.echo(logits)
}

// echo makes the next token of the prompt. If logits is nil, it has no log-probability.
func (w *writer) echo(logits []float32) {
	t := Token{ID: w.Prompt[w.echoed], InPrompt: true, Usage: w.usage}
	w.echoed++
	t.Text, _ = w.text.add(w.textOf(t.ID), w.echoed == len(w.Prompt))
	if logits != nil {
		w.addLogprobs(&t, logits)
	} else if w.Logprobs {
		t.Logprob = math.NaN()
	}
	if w.echoed < len(w.Prompt) {
		w.made = append(w.made, t)
	} else {
		w.lastEcho = t
	}
}

// endPrompt makes the rest of the prompt's tokens, if those are wanted.
func (w *writer) endPrompt() {
	if w.Echo {
		for w.echoed < len(w.Prompt) {
			w.echo(nil)
		}
		if w.MaxTokens == 0 {
			w.lastEcho.Finish, w.finished = FinishLength, true
		}
		w.made = append(w.made, w.lastEcho)
	}
	w.text.stops = w.Stop
}

// choose makes the next token of the answer, and overwrites logits. If limit is set, the token is the last.
func (w *writer) choose(logits []float32, limit Finish) {
	if w.usage.CompletionTokens == 0 {
		w.endPrompt()
	}
	if w.finished {
		return
	}
	if w.Logprobs {
		copy(w.model.SpareRow, logits)
	}
	var allowed func(int32) bool
	if w.matcher != nil {
		allowed = w.fitsSchema
	}
	w.latest, w.err = w.sampler.Next(logits, allowed)
	if w.err != nil {
		return
	}
	w.usage.CompletionTokens++
	t := Token{ID: w.latest, Finish: limit, Usage: w.usage}
	if w.Logprobs {
		w.addLogprobs(&t, w.model.SpareRow)
	}

	var text []byte
	if !w.isEnd(t.ID) {
		text = w.textOf(t.ID)
	} else if !w.IgnoreEOS || w.matcher != nil {
		t.Finish = FinishStop
	}
	if w.matcher != nil && len(text) > 0 {
		w.err = w.matcher.Accept(text)
		if w.matcher.Finished() {
			t.Finish = FinishStop
		}
	}
	var stopped bool
	t.Text, stopped = w.text.add(text, t.Finish != "")
	if stopped {
		t.Finish = FinishStop
	}
	w.made, w.finished = append(w.made, t), t.Finish != ""
}

func (w *writer) isEnd(id int32) bool { return slices.Contains(w.model.EndTokens, id) }

// textOf returns the bytes of a token, which are valid until the next call.
func (w *writer) textOf(id int32) []byte {
	if !w.KeepSpecial && w.model.Tokenizer.IsSpecial(id) {
		return nil
	}
	w.bytes = w.model.Tokenizer.AppendBytes(w.bytes[:0], id)
	return w.bytes
}

func (w *writer) fitsSchema(id int32) bool {
	if w.isEnd(id) {
		return w.matcher.Complete()
	}
	return w.matcher.Allows(w.textOf(id)) && !w.model.Tokenizer.IsSpecial(id)
}

func (w *writer) addLogprobs(t *Token, logits []float32) {
	normalizer := sample.LogSumExp(logits)
	t.Logprob = float64(logits[t.ID]) - normalizer
	for _, id := range sample.Top(logits, w.TopLogprobs) {
		t.Top = append(t.Top, Alternative{id, float64(logits[id]) - normalizer})
	}
}
