package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// UnmarshalJSON reads a message of OpenAI's API. Content in several parts is joined with line breaks,
// and a part that is not text is refused.
func (m *Message) UnmarshalJSON(data []byte) error {
	var wire struct {
		Role, Name, Reasoning string
		Content               content
		ReasoningContent      string     `json:"reasoning_content"`
		ToolCalls             []ToolCall `json:"tool_calls"`
		ToolCallID            string     `json:"tool_call_id"`
		FunctionCall          *struct{}  `json:"function_call"`
		Audio                 *struct{}  `json:"audio"`
	}
	switch err := json.Unmarshal(data, &wire); {
	case err != nil:
		return err
	case wire.Role == "":
		return errors.New(`a message has no "role"`)
	case wire.FunctionCall != nil || wire.Audio != nil:
		return errors.New(`a message's "function_call" and "audio" are not implemented`)
	case !wire.Content.given && wire.Role != "assistant":
		return fmt.Errorf(`a message of the role %.40q has no "content"`, wire.Role)
	}
	*m = Message{wire.Role, wire.Content.text, cmp.Or(wire.ReasoningContent, wire.Reasoning), wire.ToolCalls, wire.ToolCallID, wire.Name}
	return nil
}

type content struct {
	text  string
	given bool
}

func (c *content) UnmarshalJSON(data []byte) error {
	c.given = string(data) != "null"
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []contentPart
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = string(part)
	}
	c.text = strings.Join(texts, "\n")
	return nil
}

type contentPart string

func (p *contentPart) UnmarshalJSON(data []byte) error {
	var wire struct{ Type, Text, Refusal string }
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	if wire.Type != "text" && wire.Type != "refusal" {
		return fmt.Errorf(`content of the type %.40q is not implemented, only "text"`, wire.Type)
	}
	*p = contentPart(wire.Text + wire.Refusal)
	return nil
}

// UnmarshalJSON reads a tool call of OpenAI's API. Its arguments may also be an object, as in transformers.
func (c *ToolCall) UnmarshalJSON(data []byte) error {
	var wire struct {
		ID       string
		Function struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	if err := json.Unmarshal(data, &wire); err != nil {
		return err
	}
	if wire.Function.Name == "" {
		return errors.New(`a tool call has no "function" with a "name"`)
	}
	*c = ToolCall{ID: wire.ID, Name: wire.Function.Name}
	if json.Unmarshal(wire.Function.Arguments, &c.Arguments) != nil {
		c.Arguments = string(wire.Function.Arguments)
	}
	return nil
}

// UnmarshalJSON reads a tool of OpenAI's API, and keeps its text as the definition.
func (t *Tool) UnmarshalJSON(data []byte) error {
	var wire struct {
		Type     string
		Function struct {
			Name, Description string
			Parameters        json.RawMessage
			Strict            bool
		}
	}
	switch err := json.Unmarshal(data, &wire); {
	case err != nil:
		return err
	case wire.Type != "function" && wire.Type != "":
		return fmt.Errorf(`a tool of the type %.40q is not implemented, only "function"`, wire.Type)
	case wire.Function.Name == "":
		return errors.New(`a tool has no "function" with a "name"`)
	}
	*t = Tool{wire.Function.Name, wire.Function.Description, wire.Function.Parameters, wire.Function.Strict, bytes.Clone(data)}
	return nil
}

// MarshalJSON writes the message as OpenAI's API does.
func (m Message) MarshalJSON() ([]byte, error) {
	wire := struct {
		Role       string     `json:"role"`
		Content    *string    `json:"content"`
		Reasoning  string     `json:"reasoning_content,omitempty"`
		ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
		ToolCallID string     `json:"tool_call_id,omitempty"`
		Name       string     `json:"name,omitempty"`
	}{m.Role, &m.Content, m.Reasoning, m.ToolCalls, m.ToolCallID, m.Name}
	if m.Content == "" && len(m.ToolCalls) > 0 {
		wire.Content = nil
	}
	return json.Marshal(wire)
}

// MarshalJSON writes the call as OpenAI's API does.
func (c ToolCall) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"id": c.ID, "type": "function", "function": map[string]string{"name": c.Name, "arguments": c.Arguments}})
}

// MarshalJSON writes the tool as OpenAI's API does.
func (t Tool) MarshalJSON() ([]byte, error) {
	definitions, err := toolDefinitions([]Tool{t})
	if err != nil {
		return nil, err
	}
	return definitions[0], nil
}
