package text

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/text/chat"
)

// EncodeChat turns a conversation into a prompt with the model's template. Pass the prompt's IDs and its Schema in a
// [Request], and the tokens of the reply to its parser. One that is far beyond the model's context is refused with a [*LengthError].
func (g *Generator) EncodeChat(c chat.Conversation) (*chat.Prompt, error) {
	template, err := g.Template()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	var texts []string
	for _, m := range c.Messages {
		texts = append(texts, m.Role, m.Content, m.Reasoning, m.Name, m.ToolCallID)
		for _, call := range m.ToolCalls {
			texts = append(texts, call.ID, call.Name, call.Arguments)
		}
	}
	for _, tool := range c.Tools {
		texts = append(texts, tool.Description, string(tool.Parameters))
	}
	if err := g.checkTexts(texts...); err != nil {
		return nil, err
	}
	prompt, err := template.Encode(g.Tokenizer(), c)
	if err != nil && !errors.Is(err, ebb.ErrClosed) {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	return prompt, err
}
