package chat

import (
	"crypto/rand"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	callStart = regexp.MustCompile(`<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]`)
	// beforeCall is what may stand before a call's object. Its group is a name that stands outside the object.
	beforeCall = regexp.MustCompile(`^\s*(?:<tool_call>|<\|python_tag\|>|[,;]|\[TOOL_CALLS\]\s*(?:\[|([\w.:/-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]))?\s*`)
	afterCall  = regexp.MustCompile(`^\s*(?:</tool_call>|\])?`)
)

// parseCalls reads the rest of a reply, which starts with what may be a call.
func (p *Prompt) parseCalls(rest string) (m Message) {
	if p.Schema != nil && strings.HasSuffix(p.opening, ":") {
		rest += "}" // the model has written only the arguments
		if call, after, ok := p.parseCall(rest); ok && after == "" {
			return Message{ToolCalls: []ToolCall{call}}
		}
		return Message{Content: strings.TrimSuffix(rest, "}")}
	}
	var content strings.Builder
	for rest != "" {
		call, after, ok := p.parseCall(rest)
		if ok {
			m.ToolCalls, rest = append(m.ToolCalls, call), after
			continue
		}
		end, first := len(rest), len(rest)-len(strings.TrimLeftFunc(rest, unicode.IsSpace))
		if next := callStart.FindStringIndex(rest[min(first+1, end):]); next != nil {
			end = first + 1 + next[0]
		}
		content.WriteString(rest[:end])
		rest = rest[end:]
	}
	m.Content = content.String()
	if m.ToolCalls != nil {
		m.Content = strings.TrimRightFunc(m.Content, unicode.IsSpace)
	}
	return m
}

// parseCall reads one call with its marks from the start of a text.
func (p *Prompt) parseCall(text string) (call ToolCall, rest string, ok bool) {
	before := beforeCall.FindStringSubmatch(text)
	text = text[len(before[0]):]
	decoder := json.NewDecoder(strings.NewReader(text))
	var object struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	var into any = &object
	if before[1] != "" {
		object.Name, into = before[1], &object.Arguments
	}
	if decoder.Decode(into) != nil || !slices.Contains(p.tools, object.Name) {
		return call, "", false
	}
	call = ToolCall{ID: p.form.newID(), Name: object.Name, Arguments: "{}"}
	for _, arguments := range []json.RawMessage{object.Parameters, object.Arguments} {
		// Some models quote the object. Null leaves the arguments as they are.
		if arguments != nil && json.Unmarshal(arguments, &call.Arguments) != nil {
			call.Arguments = string(arguments)
		}
	}
	rest = text[decoder.InputOffset():]
	return call, rest[len(afterCall.FindString(rest)):], strings.HasPrefix(call.Arguments, "{") && json.Valid([]byte(call.Arguments))
}

func (f callForm) newID() string {
	if strings.HasPrefix(f.start, mistralStart) {
		return rand.Text()[:9] // Mistral's templates refuse any other length
	}
	return "call_" + rand.Text()
}
