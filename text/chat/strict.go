package chat

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ebb/ebb/text/internal/schema"
	"github.com/ebb/ebb/tokenizer"
)

// strictTools returns the tools whose calls have to be checked, once it is sure that they can be.
func strictTools(tools []Tool) (strict []Tool, err error) {
	for _, tool := range tools {
		if !tool.Strict {
			continue
		}
		if _, err := schema.Compile(tool.parameters()); err != nil {
			return nil, fmt.Errorf("the strict tool %q: %w", tool.Name, err)
		}
		strict = append(strict, Tool{Name: tool.Name, Parameters: tool.Parameters})
	}
	return strict, nil
}

// Correction returns nil if a call in a reply to p may stand. For a call of a strict tool whose arguments do not
// follow its schema, it returns a prompt whose reply is that call written again, within the schema.
func (p *Prompt) Correction(call ToolCall) (*Prompt, error) {
	i := slices.IndexFunc(p.strict, func(t Tool) bool { return t.Name == call.Name })
	if i < 0 || p.Schema != nil {
		return nil, nil
	}
	grammar, err := schema.Compile(p.strict[i].parameters())
	if err != nil {
		return nil, err
	}
	if matcher := grammar.Start(); matcher.Accept([]byte(compactJSON(json.RawMessage(call.Arguments)))) == nil && matcher.Complete() {
		return nil, nil
	}
	forced := *p
	forced.opening, forced.Schema, err = p.form.force(p.strict, call.Name)
	if err != nil {
		return nil, err
	}
	added := forced.opening
	for _, marks := range thinkingMarks {
		if p.opening == marks.start {
			added = marks.ending() + added
		}
	}
	ids, err := p.tokenizer.EncodePrompt(added, []tokenizer.Span{{End: int32(len(added))}})
	forced.Text, forced.IDs = p.Text+added, slices.Concat(p.IDs, ids)
	return &forced, err
}
