package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"unicode/utf8"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/text/internal/generate"
	"github.com/ebb/ebb/text/internal/sample"
	"github.com/ebb/ebb/text/internal/schema"
	"github.com/ebb/ebb/tokenizer"
)

const (
	maxTopLogprobs         = 20
	maxStops, maxStopBytes = 64, 1 << 10
)

// Request asks a [Generator] for one answer. It has exactly one of Prompt, Tokens and Chat.
type Request struct {
	// Prompt is a text to continue, as it is. Special tokens in it are recognised.
	Prompt string
	// Tokens are the ids of a prompt, to which nothing is added.
	Tokens []int32
	// Chat is a conversation to reply to, which the model's template turns into a prompt. To split the reply into its
	// answer, its reasoning and its tool calls, encode it with [Generator.EncodeChat] and use the prompt's parser.
	Chat *chat.Conversation

	// MaxTokens is the most tokens of the answer. At 0, only the model's context limits it.
	MaxTokens int
	// Stop has up to 64 strings, of up to 1 KiB each. The answer ends before the first that it would contain.
	Stop []string
	// IgnoreEOS goes on after an end token.
	IgnoreEOS bool
	// Schema, if set, is a JSON schema that the answer follows. An answer that is cut short is not complete JSON.
	Schema []byte

	// Sampling replaces all of [Generator.Sampling], unless it is nil.
	Sampling *Sampling
	// Seed makes the answer repeatable. If it is nil, a random one is used.
	Seed *uint64
	// Adapter is one of [Generator.Adapters], or "" for the model itself.
	Adapter string

	// Logprobs gives each token its log-probability. TopLogprobs, up to 20, also lists that many of the likeliest tokens.
	Logprobs    bool
	TopLogprobs int
	// Echo yields the prompt's tokens before the answer's. PromptOnly yields only those, which scores a text.
	Echo, PromptOnly bool
	// KeepSpecial gives special tokens their text. An end token of the answer never has any.
	KeepSpecial bool
}

// Sampling says how a token is chosen. The settings apply in this order: the bias, the penalties, the temperature,
// TopK, TopP and MinP. The zero value takes the likeliest token.
type Sampling struct {
	Temperature float64 // 0 takes the likeliest token
	TopK        int     // keeps this many of the likeliest tokens; 0 keeps all
	TopP        float64 // keeps the likeliest tokens up to this total probability; 0 or 1 keeps all
	MinP        float64 // drops tokens whose probability is below this fraction of the highest

	RepetitionPenalty float64 // scales down the logits of tokens in the prompt or the answer; 0 or 1 does nothing
	PresencePenalty   float64 // is subtracted from the logits of tokens in the answer
	FrequencyPenalty  float64 // is subtracted once for each time that a token is in the answer

	Bias map[int32]float32 // is added to the logits of these tokens
}

// LengthError refuses a request that has too many tokens. It matches [ErrTooLong] and [ErrInput], and also
// ebb.ErrTooLarge if a larger budget would help.
type LengthError struct {
	// Tokens is the length of the prompt. Answer is how many more tokens the request is certain to need.
	Tokens, Answer int
	// Limit is the model's context length or, if Budget is set, how many tokens the budget holds.
	Limit  int
	Budget bool
	// AtLeast means that only the start of a huge text was counted.
	AtLeast bool
}

func (e *LengthError) Error() string {
	count, answer, limit := fmt.Sprint(e.Tokens), "", "the model's context length is"
	if e.AtLeast {
		count = "at least " + count
	}
	if e.Tokens <= e.Limit {
		answer = fmt.Sprintf(" and its answer needs %d", e.Answer)
	}
	if e.Budget {
		limit = "the memory budget holds"
	}
	return fmt.Sprintf("the prompt is too long: it has %s tokens%s, but %s %d tokens", count, answer, limit, e.Limit)
}

// Unwrap returns the errors that it matches.
func (e *LengthError) Unwrap() []error {
	if e.Budget {
		return []error{ErrTooLong, ebb.ErrTooLarge}
	}
	return []error{ErrTooLong}
}

// PromptTokens returns the ids of a request's prompt. A text that is far beyond the model's context is refused with a [*LengthError].
func (g *Generator) PromptTokens(r Request) ([]int32, error) {
	err := g.encode(&r)
	return r.Tokens, err
}

// encode sets a request's Tokens from its text or its conversation, and its Schema if it must call a tool.
func (g *Generator) encode(r *Request) error {
	switch {
	case r.Prompt != "" && r.Tokens != nil, r.Chat != nil && (r.Prompt != "" || r.Tokens != nil):
		return fmt.Errorf("%w: a request has only one of Prompt, Tokens and Chat", ErrInput)
	case r.Tokens != nil:
		return nil
	case r.Chat != nil:
		return g.encodeChat(r)
	}
	if err := g.checkTexts(r.Prompt); err != nil {
		return err
	}
	encoding, err := g.Tokenizer().Encode(r.Prompt, tokenizer.Options{IDsOnly: true})
	if err == nil {
		r.Tokens = encoding.IDs
	}
	return err
}

func (g *Generator) encodeChat(r *Request) error {
	conversation := *r.Chat
	conversation.SkipThinking = conversation.SkipThinking || r.Schema != nil
	prompt, err := g.EncodeChat(conversation)
	switch {
	case err != nil:
		return err
	case prompt.Schema != nil && r.Schema != nil:
		return fmt.Errorf("%w: a reply that must call a tool cannot follow a schema too", ErrInput)
	case prompt.Schema != nil:
		r.Schema = prompt.Schema
	}
	r.Tokens = prompt.IDs
	return nil
}

// checkTexts refuses texts that are not UTF-8, or far too long. It counts the tokens of long ones piece by piece,
// so that refusing them takes little time and memory.
func (g *Generator) checkTexts(texts ...string) error {
	// A cut between two pieces adds fewer tokens than cutTokens.
	const pieceBytes, cutTokens, exactBytes = 32 << 10, 16, 256 << 10
	size, count := 0, 0
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%w: the prompt has %w", ErrInput, tokenizer.ErrInvalidUTF8)
		}
		size += len(text)
	}
	if size <= exactBytes {
		return nil
	}
	for _, text := range texts {
		for text != "" {
			end := min(pieceBytes, len(text))
			for end < len(text) && !utf8.RuneStart(text[end]) {
				end++
			}
			encoding, err := g.Tokenizer().Encode(text[:end], tokenizer.Options{IDsOnly: true, OmitSpecial: true})
			if err != nil {
				return err
			}
			text, count = text[end:], count+max(len(encoding.IDs)-cutTokens, 0)
			if count > 2*max(g.ContextLength(), exactBytes/4) {
				return &LengthError{Tokens: count, Limit: g.ContextLength(), AtLeast: true}
			}
		}
	}
	return nil
}

// Check returns the error with which [Generator.Generate] would refuse a request at once, or nil. It computes nothing.
func (g *Generator) Check(ctx context.Context, r Request) error {
	_, err := g.resolve(ctx, r)
	return err
}

// resolve checks a request, and fills in the model's defaults.
func (g *Generator) resolve(ctx context.Context, r Request) (_ *generate.Request, err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err := g.encode(&r); err != nil {
		return nil, err
	}
	s := valueOr(r.Sampling, g.Sampling())
	resolved := &generate.Request{
		Adapter: slices.Index(g.adapters, r.Adapter), Stop: slices.Clone(r.Stop), IgnoreEOS: r.IgnoreEOS, KeepSpecial: r.KeepSpecial,
		Echo: r.Echo || r.PromptOnly, Logprobs: r.Logprobs || r.TopLogprobs > 0, TopLogprobs: r.TopLogprobs,
		Sampling: sample.Settings{
			Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, RepetitionPenalty: s.RepetitionPenalty,
			PresencePenalty: s.PresencePenalty, FrequencyPenalty: s.FrequencyPenalty, Bias: maps.Clone(s.Bias),
			Seed: valueOr(r.Seed, rand.Uint64()),
		},
	}
	err = cmp.Or(g.checkPrompt(r.Tokens), g.checkSettings(&r), resolved.Sampling.Check(g.model.Config.Vocabulary))
	if err == nil && r.Schema != nil {
		resolved.Grammar, err = schema.Compile(r.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	if !r.PromptOnly {
		resolved.MaxTokens = min(cmp.Or(r.MaxTokens, g.ContextLength()), g.ContextLength()-len(r.Tokens))
	}
	if err := g.checkLength(ctx, &r, len(r.Tokens), resolved.MaxTokens); err != nil {
		return nil, err
	}
	resolved.Prompt = slices.Clone(r.Tokens)
	return resolved, nil
}

func (g *Generator) checkSettings(r *Request) error {
	switch {
	case r.MaxTokens < 0:
		return fmt.Errorf("the limit of %d tokens is negative", r.MaxTokens)
	case r.TopLogprobs < 0 || r.TopLogprobs > maxTopLogprobs:
		return fmt.Errorf("top_logprobs is %d, but must be from 0 to %d", r.TopLogprobs, maxTopLogprobs)
	case len(r.Stop) > maxStops:
		return fmt.Errorf("there are %d stop strings, but there may be %d at most", len(r.Stop), maxStops)
	case r.Adapter != "" && !slices.Contains(g.adapters, r.Adapter):
		return fmt.Errorf("%s has no adapter %.100q, only %q", g.name, r.Adapter, g.adapters)
	}
	for _, stop := range r.Stop {
		if stop == "" || len(stop) > maxStopBytes || !utf8.ValidString(stop) {
			return fmt.Errorf("the stop string %.100q is not from 1 to %d bytes of UTF-8", stop, maxStopBytes)
		}
	}
	return nil
}

func (g *Generator) checkPrompt(prompt []int32) error {
	if len(prompt) == 0 {
		return errors.New("the prompt has no tokens")
	}
	for _, id := range prompt {
		if size := g.model.Config.Vocabulary; id < 0 || int(id) >= size {
			return fmt.Errorf("the token %d is not among the %d that the model has", id, size)
		}
	}
	return nil
}

// checkLength refuses a request that is certain not to fit. Most answers end before their limit, so that alone is no reason.
func (g *Generator) checkLength(ctx context.Context, r *Request, prompt, maxTokens int) error {
	answer := 1
	if r.PromptOnly {
		answer = 0
	}
	if prompt+answer > g.ContextLength() {
		return &LengthError{Tokens: prompt, Answer: answer, Limit: g.ContextLength()}
	}
	if r.IgnoreEOS && r.MaxTokens > 0 && len(r.Stop) == 0 && r.Schema == nil {
		answer = maxTokens
	}
	fits, most, err := g.engine.Holds(ctx, prompt+answer)
	if err == nil && !fits {
		return &LengthError{Tokens: prompt, Answer: answer, Limit: most, Budget: true}
	}
	return err
}
