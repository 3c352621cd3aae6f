package textapi

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/tokenizer"
)

// defaultCompletionTokens is OpenAI's default for this route.
const defaultCompletionTokens = 16

// prompts are strings or lists of tokens.
type prompts struct {
	texts  texts
	tokens [][]int32
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *prompts) UnmarshalJSON(data []byte) error {
	err := p.texts.UnmarshalJSON(data)
	if err != nil && !errors.Is(err, errCount) {
		p.tokens, err = decodeTokens(data)
	}
	return explain(err, errors.New("it must be a string, a list of tokens, or a list of either"))
}

// Completions is OpenAI's POST /v1/completions.
func Completions(r *Request) (*Generation, error) {
	var (
		s        settings
		given    prompts
		echo     bool
		logprobs *int
		bestOf   int
	)
	places := members{"prompt": &given, "echo": &echo, "logprobs": &logprobs, "best_of": &bestOf, "suffix": &only{`""`}}
	return r.prepare(&s, places, func(g *Generation, request text.Request) (err error) {
		request.MaxTokens, request.Logprobs = defaultCompletionTokens, logprobs != nil
		override(&request.MaxTokens, s.maxTokens)
		override(&request.TopLogprobs, logprobs)
		request.Echo, request.PromptOnly = echo, request.MaxTokens == 0
		switch count := len(given.texts) + len(given.tokens); {
		case bestOf != 0 && bestOf != s.choices:
			return invalid("best_of", "best_of is implemented only where it equals n")
		case count == 0:
			return invalid("prompt", `the request has no "prompt"`)
		case count*s.choices > maxTexts:
			return invalid("n", "the request asks for %d answers, and the limit is %d", count*s.choices, maxTexts)
		}
		for _, prompt := range given.texts {
			ids, err := g.model.PromptTokens(text.Request{Prompt: prompt})
			if err != nil {
				return tooLong("prompt", err)
			}
			given.tokens = append(given.tokens, append([]int32{}, ids...))
		}
		for _, request.Tokens = range given.tokens {
			if err := g.model.Check(r.context(), request); err != nil {
				return tooLong("prompt", err)
			}
			g.prompts = append(g.prompts, request)
		}
		g.setHeads("cmpl-", "text_completion", "text_completion")
		g.newChoice = func(i int, request text.Request) choice {
			c := &completion{tokenizer: g.model.Tokenizer(), echo: echo, scores: request.Logprobs}
			if given.texts != nil {
				c.unread = given.texts[i]
			} else if echo || c.scores {
				c.unread = textOf(c.tokenizer, given.tokens[i])
			}
			c.prompt, c.promptLength = c.unread, utf8.RuneCountInString(c.unread)
			return c
		}
		return nil
	})
}

// textOf is more lenient than Decode, since a model may have ids that its tokenizer lacks.
func textOf(tok *tokenizer.Tokenizer, ids []int32) string {
	if decoded, err := tok.Decode(ids, false); err == nil {
		return decoded
	}
	var data []byte
	for _, id := range ids {
		data = tok.AppendBytes(data, id)
	}
	return string(bytes.ToValidUTF8(data, []byte("\uFFFD")))
}

// A completion is a choice of /v1/completions.
type completion struct {
	tokenizer    *tokenizer.Tokenizer
	echo, scores bool
	// prompt is echoed as it was given, with the first token. Unread is its part that no token has been matched with.
	prompt, unread string
	// These count characters.
	promptLength, echoed, written int
}

func (c *completion) add(_ context.Context, t text.Token) (p part, _ error) {
	p.finish = finishReason(t.Finish)
	if t.InPrompt && !c.echo { // a request for no tokens
		return p, nil
	}
	if t.InPrompt {
		p.Content, c.prompt = c.prompt, ""
	} else {
		p.Content = t.Text
	}
	if c.scores {
		p.scored = score(c.tokenizer, t, c.advance(t))
	}
	return p, nil
}

// advance returns the offset of a token, and moves past it.
func (c *completion) advance(t text.Token) (offset int) {
	data := string(c.tokenizer.AppendBytes(nil, t.ID))
	if !t.InPrompt {
		offset = c.promptLength + c.written
		if !c.tokenizer.IsSpecial(t.ID) {
			c.written += characterStarts(data)
		}
		return offset
	}
	// A tokenizer may add a token before the text, or a space before a word.
	for _, candidate := range []string{data, strings.TrimPrefix(data, " "), ""} {
		if rest, found := strings.CutPrefix(c.unread, candidate); found {
			offset, c.unread, c.echoed = c.echoed, rest, c.echoed+characterStarts(candidate)
			break
		}
	}
	return offset
}

func characterStarts(data string) (count int) {
	for i := range len(data) {
		if utf8.RuneStart(data[i]) {
			count++
		}
	}
	return count
}

func (c *completion) whole(p part) object {
	var logprobs any
	if c.scores {
		logprobs = completionLogprobs(c.tokenizer, p.scored)
	}
	return object{{"text", p.Content}, {"logprobs", logprobs}, {"finish_reason", orNull(p.finish)}}
}

func (c *completion) chunks(p part) []object {
	if p.Content == "" && p.scored == nil && p.finish == "" {
		return nil
	}
	return []object{c.whole(p)}
}

func orNull(word string) any {
	if word == "" {
		return nil
	}
	return word
}
