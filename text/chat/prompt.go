package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/text/internal/jinja"
	"github.com/ebb/ebb/tokenizer"
)

// A Prompt is a conversation as a model reads it, up to where the reply starts.
type Prompt struct {
	Text string
	IDs  []int32
	// Schema is the JSON schema of the reply if the conversation must call a tool, and otherwise nil.
	Schema []byte

	tokenizer *tokenizer.Tokenizer
	tools     []string
	strict    []Tool
	form      callForm
	// thinks means that the model may reason first, and opening is the part of the reply that the prompt ends with.
	thinks  bool
	opening string
}

// Encode renders a conversation and tokenizes it.
func (t *Template) Encode(tok *tokenizer.Tokenizer, c Conversation) (*Prompt, error) {
	p, trusted, err := t.render(c, time.Now())
	if err != nil {
		return nil, err
	}
	p.tokenizer = tok
	for _, marks := range thinkingMarks {
		_, hasToken := tok.ID(marks.end)
		p.thinks = p.thinks || hasToken
	}
	p.IDs, err = tok.EncodePrompt(p.Text, trusted)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (t *Template) render(c Conversation, now time.Time) (_ *Prompt, trusted []tokenizer.Span, err error) {
	c.MustCall = c.MustCall || c.CallOnly != ""
	c.SkipThinking = c.SkipThinking || c.MustCall
	if len(c.Messages) == 0 {
		return nil, nil, errors.New("the conversation has no messages")
	}
	v, p := t.plain, &Prompt{}
	if len(c.Tools) > 0 {
		v = t.withTools
	}
	p.tools, err = toolNames(c)
	if err != nil {
		return nil, nil, err
	}
	p.strict, err = strictTools(c.Tools)
	if err != nil {
		return nil, nil, err
	}
	p.form = callFormOf(v)
	variables, err := t.variables(v, c)
	if err != nil {
		return nil, nil, err
	}
	rendered, err := v.Render(variables, now)
	if err != nil {
		return nil, nil, templateError(err)
	}
	for _, span := range rendered.Trusted {
		trusted = append(trusted, tokenizer.Span{Start: int32(span.Start), End: int32(span.End)})
	}
	added := p.noteThinking(v, rendered, c.SkipThinking)
	if c.MustCall {
		p.opening, p.Schema, err = p.form.force(c.Tools, c.CallOnly)
		added += p.opening
	}
	p.Text = rendered.String + added
	return p, append(trusted, tokenizer.Span{Start: int32(len(rendered.String)), End: int32(len(p.Text))}), err
}

// noteThinking finds out whether the template has started the model's reasoning. It returns what ends that, if it is to be skipped.
func (p *Prompt) noteThinking(v *variant, rendered jinja.Text, skip bool) (ending string) {
	var tail string
	if last := len(rendered.Trusted) - 1; last >= 0 && rendered.Trusted[last].End == len(rendered.String) {
		tail = strings.TrimSpace(rendered.String[rendered.Trusted[last].Start:])
	}
	for _, marks := range thinkingMarks {
		p.thinks = p.thinks || strings.Contains(v.source, marks.start) || strings.Contains(v.source, marks.end)
		if !strings.HasSuffix(tail, marks.start) {
			continue
		}
		if skip {
			return marks.ending()
		}
		p.opening = marks.start
	}
	return ""
}

func (t *Template) variables(v *variant, c Conversation) (jinja.Object, error) {
	all := map[string]any{"add_generation_prompt": true, "tools": nil, "documents": nil}
	for name, token := range t.tokens {
		if token != "" {
			all[name] = jinja.Trust(token)
		}
	}
	if c.SkipThinking {
		all["enable_thinking"] = false
	}
	for name, value := range c.Switches {
		if name == "messages" || name == "tools" {
			return nil, fmt.Errorf("%q cannot be a switch of the template", name)
		}
		all[name] = value
	}
	definitions, err := toolDefinitions(c.Tools)
	if err != nil {
		return nil, err
	}
	if !v.Reads("tools") {
		c.Messages = withToolsAsText(c.Messages, definitions, v)
	} else if definitions != nil {
		all["tools"] = definitions
	}
	var messages []any
	for _, m := range c.Messages {
		messages = append(messages, messageVariable(m))
	}
	variables := jinja.Object{{Name: "messages", Value: messages}}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		variables = append(variables, jinja.Member{Name: name, Value: all[name]})
	}
	return variables, nil
}

// knownRoles are trusted, because some templates make special tokens of them, as in "<|" + role + "|>".
var knownRoles = []string{"system", "developer", "user", "assistant", "tool", "ipython"}

// messageVariable leaves out what a message lacks, since templates test for the presence of a key.
func messageVariable(m Message) jinja.Object {
	var role any = m.Role
	if slices.Contains(knownRoles, m.Role) {
		role = jinja.Trust(m.Role)
	}
	o := jinja.Object{{Name: "role", Value: role}, {Name: "content", Value: m.Content}}
	for _, optional := range []jinja.Member{{Name: "reasoning_content", Value: m.Reasoning}, {Name: "tool_call_id", Value: m.ToolCallID}, {Name: "name", Value: m.Name}} {
		if optional.Value != "" {
			o = append(o, optional)
		}
	}
	var calls []any
	for _, call := range m.ToolCalls {
		function := jinja.Object{{Name: "name", Value: call.Name}, {Name: "arguments", Value: call.arguments()}}
		calls = append(calls, jinja.Object{{Name: "id", Value: call.ID}, {Name: "type", Value: "function"}, {Name: "function", Value: function}})
	}
	if calls != nil {
		o = append(o, jinja.Member{Name: "tool_calls", Value: calls})
	}
	return o
}

// arguments returns the object that templates expect, or else the text that a model has written.
func (c ToolCall) arguments() any {
	switch {
	case strings.TrimSpace(c.Arguments) == "":
		return json.RawMessage("{}")
	case json.Valid([]byte(c.Arguments)):
		return json.RawMessage(c.Arguments)
	}
	return c.Arguments
}
