package textapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// chatBody has the parameters of /v1/chat/completions.
type chatBody struct {
	settings
	messages                list[chat.Message]
	tools                   short[list[chat.Tool]]
	toolChoice              toolChoice
	parallelCalls, logprobs bool
	topLogprobs             int
	completionTokens        *int
	switches                short[map[string]json.RawMessage]
	effort                  string
}

// A toolChoice has the kind "none", "auto" or "required", or else the name of a tool.
type toolChoice struct{ kind, name string }

// UnmarshalJSON implements json.Unmarshaler.
func (c *toolChoice) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &c.kind) == nil && (c.kind == "none" || c.kind == "auto" || c.kind == "required") {
		return nil
	}
	err := json.Unmarshal(data, &members{"type": &only{`"function"`}, "function": &members{"name": &c.name}})
	if err != nil || c.name == "" {
		return errors.New(`it must be "none", "auto", "required", or {"type": "function", "function": {"name": …}}`)
	}
	return nil
}

// ChatCompletions is OpenAI's POST /v1/chat/completions.
func ChatCompletions(r *Request) (*Generation, error) {
	b := &chatBody{parallelCalls: true}
	places := members{
		"messages": &b.messages, "tools": &b.tools, "tool_choice": &b.toolChoice, "parallel_tool_calls": &b.parallelCalls,
		"logprobs": &b.logprobs, "top_logprobs": &b.topLogprobs, "max_completion_tokens": &b.completionTokens,
		"chat_template_kwargs": &b.switches, "reasoning_effort": &b.effort,
		"modalities": &only{`["text"]`}, "prediction": &ignored{},
	}
	return r.prepare(&b.settings, places, func(g *Generation, request text.Request) error {
		conversation, err := b.conversation()
		if err != nil {
			return err
		}
		prompt, err := g.model.EncodeChat(conversation)
		if err != nil {
			return tooLong("messages", err)
		}
		request.Tokens, request.Logprobs, request.TopLogprobs = prompt.IDs, b.logprobs, b.topLogprobs
		if prompt.Schema != nil { // the format is that of the content, which a forced call has none of
			request.Schema = prompt.Schema
		}
		override(&request.MaxTokens, cmp.Or(b.completionTokens, b.maxTokens))
		g.prompts = []text.Request{request}
		g.setHeads("chatcmpl-", "chat.completion", "chat.completion.chunk")
		prompt.Text = "" // which the parser has no use for
		parallelCalls := b.parallelCalls
		g.newChoice = func(_ int, request text.Request) choice {
			return &chatChoice{model: g.model, request: request, prompt: prompt, parser: prompt.NewParser(), parallelCalls: parallelCalls}
		}
		return tooLong("messages", g.model.Check(r.context(), request))
	})
}

func (b *chatBody) conversation() (chat.Conversation, error) {
	c := chat.Conversation{
		Messages: b.messages, Tools: b.tools.value, Switches: map[string]any{},
		MustCall: b.toolChoice.kind == "required" || b.toolChoice.name != "", CallOnly: b.toolChoice.name,
		SkipThinking: b.format.schema != nil || b.effort == "none",
	}
	if b.toolChoice.kind == "none" {
		c.Tools = nil
	}
	for name, value := range b.switches.value {
		c.Switches[name] = value
	}
	calls := 0
	for i, m := range c.Messages {
		calls += len(m.ToolCalls)
		switch m.Role {
		case "developer":
			c.Messages[i].Role = "system"
		case "system", "user", "assistant", "tool":
		default:
			return c, invalid("messages", `message %d has the role %.40q, and not "system", "developer", "user", "assistant" or "tool"`, i+1, m.Role)
		}
	}
	switch limit := cmp.Or(b.completionTokens, b.maxTokens); {
	case len(c.Messages) == 0:
		return c, invalid("messages", `the request has no "messages"`)
	case calls > maxTexts: // rendering takes many times the memory of their JSON
		return c, invalid("messages", "the messages have %d tool calls, and the limit is %d", calls, maxTexts)
	case limit != nil && *limit < 1:
		return c, invalid("max_tokens", "max_tokens is %d, but must be at least 1", *limit)
	case b.topLogprobs != 0 && !b.logprobs:
		return c, invalid("top_logprobs", "top_logprobs needs logprobs to be true")
	case b.effort != "" && b.effort != "none":
		return c, invalid("reasoning_effort", `reasoning_effort is implemented only for "none": pass a template's own switches in chat_template_kwargs`)
	case b.format.schema != nil && len(c.Tools) > 0 && !c.MustCall:
		return c, invalid("response_format", `response_format is not implemented for a reply that may also call a tool: set tool_choice to "none" or "required"`)
	}
	return c, nil
}

// A chatChoice is a choice of /v1/chat/completions.
type chatChoice struct {
	model                    *text.Generator
	request                  text.Request
	prompt                   *chat.Prompt
	parser                   *chat.Parser
	parallelCalls, announced bool
}

func (c *chatChoice) add(ctx context.Context, t text.Token) (part, error) {
	p := part{Message: c.parser.Add(t.ID, t.Text), finish: finishReason(t.Finish)}
	if c.request.Logprobs {
		p.scored = score(c.model.Tokenizer(), t, 0)
	}
	if t.Finish == "" {
		return p, nil
	}
	rest := c.parser.Finish()
	p.Content, p.Reasoning = p.Content+rest.Content, p.Reasoning+rest.Reasoning
	if !c.parallelCalls {
		rest.ToolCalls = rest.ToolCalls[:min(len(rest.ToolCalls), 1)]
	}
	for _, call := range rest.ToolCalls {
		if err := c.addCall(ctx, &p, call, t.Usage.CompletionTokens); err != nil {
			return p, err
		}
	}
	if len(p.ToolCalls) > 0 && p.finish == string(text.FinishStop) {
		p.finish = "tool_calls"
	}
	return p, nil
}

// addCall adds a call to the part that ends an answer of some tokens. If it breaks the schema of a strict tool, the model writes it again.
func (c *chatChoice) addCall(ctx context.Context, p *part, call chat.ToolCall, tokens int) error {
	correction, err := c.prompt.Correction(call)
	if err != nil || correction == nil {
		p.ToolCalls = append(p.ToolCalls, call)
		return err
	}
	request := c.request
	request.Tokens, request.Schema, request.Logprobs, request.TopLogprobs = correction.IDs, correction.Schema, false, 0
	if request.MaxTokens > 0 {
		request.MaxTokens -= tokens + p.rewritten
	}
	if c.request.MaxTokens > 0 && request.MaxTokens <= 0 {
		p.finish = string(text.FinishLength)
		return nil
	}
	answer, err := c.model.Complete(ctx, request)
	if err != nil {
		return err
	}
	parser := correction.NewParser()
	for _, t := range answer.Tokens {
		parser.Add(t.ID, t.Text)
	}
	p.ToolCalls, p.rewritten = append(p.ToolCalls, parser.Finish().ToolCalls...), p.rewritten+len(answer.Tokens)
	if answer.Finish != text.FinishStop {
		p.finish = string(text.FinishLength)
	}
	return nil
}

func (c *chatChoice) members(name string, message any, p part) object {
	var logprobs any
	if c.request.Logprobs && (name == "message" || p.scored != nil) {
		logprobs = chatLogprobs(c.model.Tokenizer(), p.scored)
	}
	return object{{name, message}, {"logprobs", logprobs}, {"finish_reason", orNull(p.finish)}}
}

func (c *chatChoice) whole(p part) object {
	p.Role = "assistant"
	return c.members("message", p.Message, p)
}

// chunks sends the role first and the reason for finishing last, each in a chunk of its own, as OpenAI does.
func (c *chatChoice) chunks(p part) (chunks []object) {
	if !c.announced {
		c.announced = true
		chunks = append(chunks, c.members("delta", object{{"role", "assistant"}, {"content", ""}}, part{}))
	}
	delta := object{}
	if p.Reasoning != "" {
		delta = append(delta, field{"reasoning_content", p.Reasoning})
	}
	if p.Content != "" {
		delta = append(delta, field{"content", p.Content})
	}
	if len(delta) > 0 || p.scored != nil {
		chunks = append(chunks, c.members("delta", delta, part{scored: p.scored}))
	}
	for i, call := range p.ToolCalls {
		described := object{{"index", i}, {"id", call.ID}, {"type", "function"}, {"function", object{{"name", call.Name}, {"arguments", call.Arguments}}}}
		chunks = append(chunks, c.members("delta", object{{"tool_calls", described.inList()}}, part{}))
	}
	if p.finish != "" {
		chunks = append(chunks, c.members("delta", object{}, part{finish: p.finish}))
	}
	return chunks
}
