// Package chat turns a conversation into a language model's prompt with the model's own chat template, as
// transformers does, and splits the model's reply into its answer, its reasoning and its tool calls.
//
// Special tokens come only from the template. One that occurs in a message, a tool or a switch is ordinary text.
package chat

import "encoding/json"

// A Conversation is what a model is asked to answer.
type Conversation struct {
	Messages []Message
	// Tools are the functions that the model may call. If the template has no place for them,
	// they are described in the system message.
	Tools []Tool
	// MustCall makes the reply one call of a tool: of the one that CallOnly names, if that is set.
	// The reply must then be kept within [Prompt.Schema].
	MustCall bool
	CallOnly string
	// SkipThinking starts the answer at once, as a reply that is kept within a schema has to. MustCall implies it.
	SkipThinking bool
	// Switches are the template's own variables, such as Qwen3's "enable_thinking". Package json must be able to encode them.
	Switches map[string]any
}

// A Message is one turn of a conversation, or a reply.
type Message struct {
	// Role is "system", "user", "assistant", "tool", or another that the template knows.
	Role    string
	Content string
	// Reasoning is what an assistant thought before it answered.
	Reasoning string
	ToolCalls []ToolCall
	// ToolCallID and Name say which call a tool's message answers.
	ToolCallID, Name string
}

// A Tool is a function that a model may ask its caller to run.
type Tool struct {
	Name, Description string
	// Parameters is the JSON schema of an object. If it is nil, the function takes none.
	Parameters json.RawMessage
	// Strict asks that the arguments follow the schema even where the model was free to answer: see [Prompt.Correction].
	Strict bool
	// Definition, if set, is the JSON that the template gets, in place of OpenAI's form of the other fields.
	Definition json.RawMessage
}

// A ToolCall is a model's request to run a tool.
type ToolCall struct {
	ID, Name string
	// Arguments is a JSON object.
	Arguments string
}
