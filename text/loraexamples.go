package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/tokenizer"
)

// An exampleEncoder turns a language model's examples into tokens, and says which of those it should learn to predict.
type exampleEncoder struct {
	// endText is the tokenizer's own end token, if it names one. The model stops at any of endTokens.
	endText   string
	endTokens []int32
	template  func() (*chat.Template, error)
}

func newExampleEncoder(path string, endTokens []int32) *exampleEncoder {
	e := &exampleEncoder{endTokens: endTokens, template: sync.OnceValues(func() (*chat.Template, error) { return chat.Load(path) })}
	var settings struct {
		End json.RawMessage `json:"eos_token"`
	}
	// A GGUF file has no such settings, and its first end token is the tokenizer's.
	if arch.ReadJSON(filepath.Join(path, tokenizerSettingsFile), &settings, true) == nil {
		var token struct{ Content string }
		_ = cmp.Or(json.Unmarshal(settings.End, &token), json.Unmarshal(settings.End, &token.Content)) // it is one or the other
		e.endText = token.Content
	}
	return e
}

// encode returns an example's tokens, of which it may leave out any after the first limit+1.
func (e *exampleEncoder) encode(t *tokenizer.Tokenizer, example Example, limit int) (tokens []int32, learned []bool, err error) {
	switch {
	case example.Second != nil:
		return nil, nil, errors.New("a language model learns from one text, and not from a pair")
	case example.Chat != nil && example.Text != "":
		return nil, nil, errors.New("it has both a text and a conversation")
	case example.Chat != nil:
		return e.encodeChat(t, *example.Chat, limit)
	case example.Text == "":
		return nil, nil, errors.New("its text is empty")
	}
	end, found := e.endToken(t)
	if !found {
		return nil, nil, errors.New("the model names no end token to put after a text")
	}
	encoding, err := t.Encode(example.Text, tokenizer.Options{MaxLength: limit + 1, IDsOnly: true, BoundMemory: true})
	if err != nil {
		return nil, nil, err
	}
	if encoding.Truncated && len(encoding.IDs) <= limit {
		return nil, nil, fmt.Errorf("it has more bytes, or a longer word, than are read for %d tokens", limit)
	}
	tokens = slices.Concat(encoding.IDs, []int32{end})
	return tokens, slices.Repeat([]bool{true}, len(tokens)), nil
}

func (e *exampleEncoder) endToken(t *tokenizer.Tokenizer) (id int32, found bool) {
	if id, found := t.ID(e.endText); found && e.endText != "" {
		return id, true
	}
	if len(e.endTokens) == 0 {
		return 0, false
	}
	return e.endTokens[0], true
}

// encodeChat renders a conversation with the model's template. What an assistant's turn adds is learned: from where
// the prompt for that turn ends, up to and including the token that ends the turn.
func (e *exampleEncoder) encodeChat(t *tokenizer.Tokenizer, c chat.Conversation, limit int) (tokens []int32, learned []bool, err error) {
	template, err := e.template()
	if err != nil {
		return nil, nil, err
	}
	// render returns the tokens of the first messages, with or without the prompt for a reply.
	render := func(messages int, prompts bool) ([]int32, error) {
		switches := map[string]any{}
		maps.Copy(switches, c.Switches)
		switches["add_generation_prompt"] = prompts
		p, err := template.Encode(t, chat.Conversation{Messages: c.Messages[:messages], Tools: c.Tools, Switches: switches})
		if err != nil {
			return nil, err
		}
		return p.IDs, nil
	}
	if !slices.ContainsFunc(c.Messages, func(m chat.Message) bool { return m.Role == "assistant" }) {
		return nil, nil, errors.New(`it has no message whose role is "assistant", which is what is learned`)
	}
	tokens, err = render(len(c.Messages), false)
	if err != nil {
		return nil, nil, err
	}
	learned = make([]bool, len(tokens))
	for i, m := range c.Messages {
		if m.Role != "assistant" || i == 0 { // an opening greeting answers nothing
			continue
		}
		from, to, err := e.findTurn(t, tokens, i, render)
		if err != nil {
			return nil, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		for k := from; k < to; k++ {
			learned[k] = true
		}
		if to > limit { // the rest is refused or cut off
			break
		}
	}
	return tokens, learned, nil
}

// findTurn returns where message i, which is an assistant's, lies among the tokens of the whole conversation.
func (e *exampleEncoder) findTurn(t *tokenizer.Tokenizer, whole []int32, i int, render func(int, bool) ([]int32, error)) (from, to int, err error) {
	before, errBefore := render(i, false)
	prompt, errPrompt := render(i, true)
	through, errThrough := render(i+1, false)
	if err := cmp.Or(errBefore, errPrompt, errThrough); err != nil {
		return 0, 0, err
	}
	// The last token of a prompt may merge with the first of the reply, and some templates end an unprompted
	// conversation with one more token.
	from = commonPrefix(prompt, whole)
	if from < min(len(before), len(prompt))-1 {
		return 0, 0, errors.New("the chat template writes earlier messages differently once later ones follow, so end this example at that message")
	}
	ends := slices.Clone(e.endTokens)
	if id, found := e.endToken(t); found {
		ends = append(ends, id)
	}
	for _, token := range endsOfTurn {
		if id, found := t.ID(token); found && t.IsSpecial(id) {
			ends = append(ends, id)
		}
	}
	endsTurn := func(id int32) bool { return slices.Contains(ends, id) }
	to = len(through)
	if commonPrefix(through, whole) < to { // as when a template leaves out the reasoning of earlier turns
		to = len(whole)
	}
	if end := slices.IndexFunc(whole[from:max(from, to)], endsTurn); end >= 0 {
		return from, from + end + 1, nil
	}
	if commonPrefix(through, whole) < len(through)-1 {
		return 0, 0, errors.New("the chat template gives it no end token, and writes it differently once later messages follow")
	}
	return from, commonPrefix(through, whole), nil
}

func commonPrefix(a, b []int32) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
