package text

import (
	"context"
	"iter"
	"strings"

	"github.com/ebb/ebb/text/internal/generate"
)

// Finish says why an answer ended.
type Finish string

// The reasons for which an answer ends.
const (
	FinishStop   Finish = "stop"   // at an end token or a stop string, or the schema is satisfied
	FinishLength Finish = "length" // at Request.MaxTokens, or at the end of the model's context
	FinishBudget Finish = "budget" // the budget holds no more tokens
)

// Token is one token of an answer, or of a prompt that is echoed.
type Token struct {
	ID int32
	// Text is what the token adds to the text. It is held back while it may be the start of a character or of a stop
	// string, so it may be empty, or include that of earlier tokens.
	Text     string
	InPrompt bool
	// Logprob is the natural logarithm of the token's probability, before any sampling settings, if that was asked for.
	// It is NaN for the first token of a prompt. Top has the likeliest tokens in its place, likeliest first.
	Logprob float64
	Top     []Alternative
	// Finish is set on the last token.
	Finish Finish
	// Usage counts the request's tokens up to this one.
	Usage TokenCounts
}

// Alternative is a token that could have come in the place of another.
type Alternative struct {
	ID      int32
	Logprob float64
}

// TokenCounts counts a request's tokens. CachedTokens are those of the prompt that did not have to be computed.
// CompletionTokens includes an end token.
type TokenCounts struct{ PromptTokens, CachedTokens, CompletionTokens int }

// Generate yields the tokens of an answer as they are written. It ends after a token whose Finish is set, or after an error.
//
// A request that is not valid or can never fit is refused before anything is computed. One that fits waits its turn for
// memory, and fails with ebb.ErrBusy if the runtime's wait limit passes before its first token.
//
// Leaving the loop or ending ctx frees the request's memory. While the loop's body is blocked, the request pauses,
// and others can take its memory.
func (g *Generator) Generate(ctx context.Context, r Request) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		resolved, err := g.resolve(ctx, r)
		if err == nil {
			err = g.generate(ctx, resolved, func(t Token) bool { return yield(t, nil) })
		}
		if err != nil {
			yield(Token{}, err)
		}
	}
}

func (g *Generator) generate(ctx context.Context, r *generate.Request, yield func(Token) bool) error {
	sequence, err := g.engine.Start(ctx, r)
	if err != nil {
		return err
	}
	defer sequence.Leave(context.Canceled)
	defer context.AfterFunc(ctx, func() { sequence.Leave(context.Cause(ctx)) })()
	for ctx.Err() == nil {
		t, err := sequence.Next()
		if err != nil {
			return err
		}
		token := Token{ID: t.ID, Text: t.Text, InPrompt: t.InPrompt, Logprob: t.Logprob, Finish: Finish(t.Finish), Usage: TokenCounts(t.Usage)}
		for _, a := range t.Top {
			token.Top = append(token.Top, Alternative(a))
		}
		if !yield(token) || token.Finish != "" {
			return nil
		}
	}
	return context.Cause(ctx)
}

// Answer is all that [Generator.Generate] yields for a request.
type Answer struct {
	// Prompt has the ids of the prompt. Text joins the texts of Tokens.
	Prompt []int32
	Text   string
	Tokens []Token
	Finish Finish
	Usage  TokenCounts
}

// Complete returns the whole answer to a request.
func (g *Generator) Complete(ctx context.Context, r Request) (*Answer, error) {
	resolved, err := g.resolve(ctx, r)
	if err != nil {
		return nil, err
	}
	resolved.NeverPauses = true
	var text strings.Builder
	a := &Answer{Prompt: resolved.Prompt}
	err = g.generate(ctx, resolved, func(t Token) bool {
		text.WriteString(t.Text)
		a.Tokens, a.Finish, a.Usage = append(a.Tokens, t), t.Finish, t.Usage
		return true
	})
	if err != nil {
		return nil, err
	}
	a.Text = text.String()
	return a, nil
}
