package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var toolName = regexp.MustCompile(`^[\w.:/-]+$`)

const noParameters = `{"type":"object","properties":{},"additionalProperties":false}`

func toolNames(c Conversation) (names []string, err error) {
	seen := map[string]bool{}
	for _, tool := range c.Tools {
		switch {
		case len(tool.Name) > 128 || !toolName.MatchString(tool.Name):
			return nil, fmt.Errorf("a tool cannot be called %.140q: use up to 128 letters, digits and the signs _ . : / -", tool.Name)
		case seen[tool.Name]:
			return nil, fmt.Errorf("two tools are called %q", tool.Name)
		}
		names, seen[tool.Name] = append(names, tool.Name), true
	}
	switch {
	case c.CallOnly != "" && !seen[c.CallOnly]:
		return nil, fmt.Errorf("the tool to call, %.140q, is not among the tools", c.CallOnly)
	case c.MustCall && names == nil:
		return nil, errors.New("a tool must be called, but there are no tools")
	}
	return names, nil
}

func toolDefinitions(tools []Tool) (definitions []json.RawMessage, err error) {
	type function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
		Strict      bool            `json:"strict,omitempty"`
	}
	for _, tool := range tools {
		definition := tool.Definition
		if definition == nil {
			definition = fmt.Appendf(nil, `{"type":"function","function":%s}`, compactJSON(function{tool.Name, tool.Description, tool.parameters(), tool.Strict}))
		}
		if !json.Valid(definition) || !json.Valid(tool.parameters()) {
			return nil, fmt.Errorf("the tool %q is not valid JSON", tool.Name)
		}
		definitions = append(definitions, definition)
	}
	return definitions, nil
}

func (t Tool) parameters() json.RawMessage {
	if len(t.Parameters) == 0 || string(t.Parameters) == "null" {
		return json.RawMessage(noParameters)
	}
	return t.Parameters
}

// compactJSON returns "" for what is not valid.
func compactJSON(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(out.String(), "\n")
}

// The marks of the ways in which models write a call.
const (
	hermesStart, hermesEnd = "<tool_call>", "</tool_call>"
	llamaStart             = "<|python_tag|>"
	mistralStart           = "[TOOL_CALLS]"
	mistralID, mistralArgs = "[CALL_ID]", "[ARGS]"
)

// A callForm is how a model writes a call: a mark, and a JSON object with the tool's name and its arguments.
type callForm struct {
	start, argumentsKey string
	// nameOutside means that the name stands before the object, which has only the arguments.
	nameOutside bool
}

func callFormOf(v *variant) callForm {
	switch {
	case !v.Reads("tools") || strings.Contains(v.source, hermesStart):
		return callForm{start: hermesStart + "\n", argumentsKey: "arguments"}
	case strings.Contains(v.source, mistralStart):
		return callForm{mistralStart + "[", "arguments", strings.Contains(v.source, mistralArgs)}
	case strings.Contains(v.source, `"parameters": `):
		return callForm{argumentsKey: "parameters"}
	}
	return callForm{argumentsKey: "arguments"}
}

// force returns the start of a call, and the schema of its rest.
func (f callForm) force(tools []Tool, only string) (opening string, schema []byte, err error) {
	if only != "" {
		tools = slices.DeleteFunc(slices.Clone(tools), func(t Tool) bool { return t.Name != only })
	}
	var choices []string
	for i, tool := range tools {
		place := "/allOf/0"
		if len(tools) > 1 {
			place = fmt.Sprintf("/anyOf/%d/properties/%s/allOf/0", i, f.argumentsKey)
		}
		var compact bytes.Buffer
		if err := json.Compact(&compact, tool.parameters()); err != nil {
			return "", nil, err
		}
		// A reference counts from the root of a schema, which is no longer that of the parameters.
		moved := strings.ReplaceAll(compact.String(), `"$ref":"#`, `"$ref":"#`+place)
		arguments := `{"type":"object","allOf":[` + moved + `]}`
		switch {
		case len(tools) == 1 && f.nameOutside:
			return mistralStart + tool.Name + mistralArgs, []byte(arguments), nil
		case len(tools) == 1:
			return fmt.Sprintf(`%s{"name": %q, %q:`, f.start, tool.Name, f.argumentsKey), []byte(arguments), nil
		}
		choices = append(choices, fmt.Sprintf(`{"type":"object","properties":{"name":{"const":%q},%q:%s},"required":["name",%[2]q]}`, tool.Name, f.argumentsKey, arguments))
	}
	return f.start, []byte(`{"anyOf":[` + strings.Join(choices, ",") + `]}`), nil
}

const toolsInstruction = "You can call these functions:\n%s\n\nTo call one, write\n" +
	hermesStart + "\n" + `{"name": "its name", "arguments": {"a parameter": "its value"}}` + "\n" + hermesEnd +
	"\nand wait for its result. If you need none, just answer."

// withToolsAsText rewrites a conversation for a template that knows nothing of tools.
func withToolsAsText(messages []Message, definitions []json.RawMessage, v *variant) (rewritten []Message) {
	knowsCalls := strings.Contains(v.source, "tool_calls")
	for i := 0; i < len(messages); i++ {
		m := messages[i]
		var parts []string
		switch {
		case knowsCalls:
		case m.Role == "tool": // results share one turn, since many templates insist that the roles alternate
			for ; i < len(messages) && messages[i].Role == "tool"; i++ {
				parts = append(parts, "<tool_response>\n"+messages[i].Content+"\n</tool_response>")
			}
			m, i = Message{Role: "user", Content: strings.Join(parts, "\n")}, i-1
		case len(m.ToolCalls) > 0:
			for _, call := range m.ToolCalls {
				parts = append(parts, fmt.Sprintf("%s\n{\"name\": %s, \"arguments\": %s}\n%s", hermesStart, compactJSON(call.Name), cmp.Or(call.Arguments, "{}"), hermesEnd))
			}
			m.Content, m.ToolCalls = strings.TrimLeft(m.Content+"\n"+strings.Join(parts, "\n"), "\n"), nil
		}
		rewritten = append(rewritten, m)
	}
	if definitions == nil {
		return rewritten
	}
	var lines []string
	for _, definition := range definitions {
		lines = append(lines, compactJSON(definition))
	}
	instruction := fmt.Sprintf(toolsInstruction, strings.Join(lines, "\n"))
	switch first := &rewritten[0]; {
	case first.Role == "system":
		first.Content += "\n\n" + instruction
	case strings.Contains(v.source, "raise_exception"): // which may be its answer to a system message
		first.Content = instruction + "\n\n" + first.Content
	default:
		return append([]Message{{Role: "system", Content: instruction}}, rewritten...)
	}
	return rewritten
}
