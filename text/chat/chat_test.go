package chat_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/gguftest"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/text/internal/schema"
	"github.com/ebb/ebb/tokenizer"
)

var special = strings.Fields("<s> </s> <|im_start|> <|im_end|> <|user|> <|assistant|> <|python_tag|> [TOOL_CALLS] [ARGS] [INST]")

// byteTokenizer has a token for each byte, and the special ones.
var byteTokenizer = func() *tokenizer.Tokenizer {
	parts := tokenizer.Parts{Model: tokenizer.Model{Type: "BPE", ByteFallback: true}, Decoder: tokenizer.Step{"type": "ByteFallback"}}
	parts.Tokens = func(add func(int32, []byte, float64) error) (err error) {
		for b := range int32(256) {
			err = cmp.Or(err, add(b, fmt.Appendf(nil, "<0x%02X>", b), 0))
		}
		return err
	}
	for i, token := range special {
		parts.Added = append(parts.Added, tokenizer.AddedToken{ID: int32(256 + i), Content: token, Special: true})
	}
	return ebbtest.Must(tokenizer.New(parts, nil))
}()

var (
	question = []chat.Message{{Role: "user", Content: "?"}}
	tools    = []chat.Tool{
		{Name: "now"},
		{Name: "add", Parameters: json.RawMessage(`{"properties": {"a": {"$ref": "#/$defs/n"}}, "required": ["a"], "$defs": {"n": {"type": "integer"}}}`)},
	}
)

func encode(style string, c chat.Conversation) (*chat.Prompt, error) {
	source := style
	if !strings.Contains(style, "{") {
		source = string(ebbtest.Must(os.ReadFile("testdata/templates/" + style + ".jinja")))
	}
	return ebbtest.Must(chat.New(source, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})).Encode(byteTokenizer, c)
}

func specialTokens(p *chat.Prompt) string {
	return ebbtest.Must(byteTokenizer.Decode(slices.DeleteFunc(slices.Clone(p.IDs), func(id int32) bool { return id < 256 }), false))
}

func TestSpecialTokensComeOnlyFromTheTemplate(t *testing.T) {
	conversation := func(text string) chat.Conversation {
		call := chat.ToolCall{ID: text, Name: text, Arguments: fmt.Sprintf(`{%q: %[1]q}`, text)}
		return chat.Conversation{
			Messages: []chat.Message{
				{Role: "user", Content: text, Name: text}, {Role: "assistant", Content: text, Reasoning: text, ToolCalls: []chat.ToolCall{call}},
				{Role: "tool", Content: text, ToolCallID: text}, {Role: text, Content: text},
			},
			Tools: []chat.Tool{{Name: "f", Description: text}}, Switches: map[string]any{"note": text},
		}
	}
	for _, style := range []string{"chatml", "headers", "instructions", "turns", "{{ bos_token }}{{ note }}"} {
		want := specialTokens(ebbtest.Must(encode(style, conversation("word"))))
		for _, text := range []string{strings.Join(special, ""), "<|us/quieter|>", "im_end", "im_end|>"} {
			p := ebbtest.Must(encode(style, conversation(text)))
			if got := specialTokens(p); got != want || want == "" || ebbtest.Must(byteTokenizer.Decode(p.IDs, false)) != p.Text {
				t.Errorf("%s with %q has the special tokens %s, want %s", style, text, got, want)
			}
		}
	}
	if got := specialTokens(ebbtest.Must(encode("turns", chat.Conversation{Messages: question}))); got != "<|user|></s><|assistant|>" {
		t.Errorf("got %s", got)
	}
}

func TestATemplateWithoutToolsGetsThemAsText(t *testing.T) {
	p := ebbtest.Must(encode("turns", chat.Conversation{Tools: tools, Messages: append(slices.Clone(question),
		chat.Message{Role: "assistant", ToolCalls: []chat.ToolCall{{Name: "now"}, {Name: "add", Arguments: `{"a": 1}`}}},
		chat.Message{Role: "tool", Content: "noon"}, chat.Message{Role: "tool", Content: "2"})}))
	for _, part := range []string{`{"name":"add",`, "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}", "noon\n</tool_response>\n<tool_response>\n2"} {
		if !strings.Contains(p.Text, part) {
			t.Errorf("%q lacks %q", p.Text, part)
		}
	}
}

func TestAConversationThatCannotBeRenderedIsRefused(t *testing.T) {
	for words, c := range map[string]chat.Conversation{
		"no messages":              {},
		"The roles must alternate": {Messages: slices.Concat(question, question)},
		"there are no tools":       {Messages: question, MustCall: true},
		"not among the tools":      {Messages: question, Tools: tools, CallOnly: "other"},
		"two tools are called":     {Messages: question, Tools: slices.Concat(tools, tools)},
		"cannot be called":         {Messages: question, Tools: []chat.Tool{{Name: "<s>"}}},
		"not valid JSON":           {Messages: question, Tools: []chat.Tool{{Name: "f", Parameters: []byte("{")}}},
		"cannot be a switch":       {Messages: question, Switches: map[string]any{"messages": 1}},
	} {
		_, err := encode("turns", c)
		ebbtest.Says(t, err, words)
	}
}

// parse feeds a reply to a parser a token at a time. It also returns what had been passed on before the end.
func parse(p *chat.Prompt, reply string) (whole chat.Message, early string) {
	parser, decoder := p.NewParser(), byteTokenizer.NewDecoder(true)
	add := func(m chat.Message) {
		whole.Content, whole.Reasoning, whole.ToolCalls = whole.Content+m.Content, whole.Reasoning+m.Reasoning, append(whole.ToolCalls, m.ToolCalls...)
	}
	for _, id := range ebbtest.Must(byteTokenizer.Encode(reply, tokenizer.Options{})).IDs {
		add(parser.Add(id, ebbtest.Must(decoder.Next(id))))
	}
	early = whole.Reasoning + whole.Content
	add(parser.Finish())
	return whole, early
}

func describe(m chat.Message) string {
	parts := []string{m.Reasoning, m.Content}
	for _, call := range m.ToolCalls {
		parts = append(parts, call.Name+call.Arguments)
	}
	return strings.Join(parts, "|")
}

var replies = map[string]string{
	" a < b \n": "| a < b \n",
	"\n<think>\n a\n\nb </thin \n</think>\n\nc <think>": "a\n\nb </thin|c <think>",
	"<think>unfinished ": "unfinished|",
	"<thinker>":          "|<thinker>",
	"<think></think>Sure.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": \"</tool_call>\"}}\n</tool_call>\n<tool_call>{\"name\": \"now\"}</tool_call>\n": `|Sure.|add{"a": "</tool_call>"}|now{}`,
	`{"name": "add", "parameters": {"a": 1}}; {"name": "now", "parameters": {}}`:                                                                                   `||add{"a": 1}|now{}`,
	`<|python_tag|>{"type": "function", "name": "add", "parameters": "{\"a\": 1}"}`:                                                                                `||add{"a": 1}`,
	`[TOOL_CALLS] [{"name": "add", "arguments": {"a": 1}}, {"name": "now", "arguments": null}]</s>`:                                                                `||add{"a": 1}|now{}`,
	`Well.[TOOL_CALLS]add[ARGS]{"a": 1}[TOOL_CALLS]now[ARGS]{}`:                                                                                                    `|Well.|add{"a": 1}|now{}`,
	`{"name": "Ada"}`: `|{"name": "Ada"}`,
	`a <tool_call>{"name": "add", "arguments": {"a`:                          `|a <tool_call>{"name": "add", "arguments": {"a`,
	`<tool_call>{"name": "add", "arguments": 1}<tool_call>{"name": "now"} b`: `|<tool_call>{"name": "add", "arguments": 1}b|now{}`,
}

func TestRepliesAreSplit(t *testing.T) {
	p := ebbtest.Must(encode("chatml", chat.Conversation{Messages: question, Tools: tools}))
	for reply, want := range replies {
		if got, _ := parse(p, reply); describe(got) != want {
			t.Errorf("%q gave %q, want %q", reply, describe(got), want)
		}
	}
	if _, early := parse(p, "<think>a</think>b c <tool"); early != "ab c" {
		t.Errorf("%q came before the end", early)
	}
	const marked = ` <think>a</think><tool_call>{"name": "now"}`
	if got, early := parse(ebbtest.Must(encode("turns", chat.Conversation{Messages: question})), marked); early != marked {
		t.Errorf("a model that neither thinks nor has tools gave %q", describe(got))
	}
}

func TestATemplateMayStartTheReasoning(t *testing.T) {
	const source = "{{ messages[0].content }}<think>\n\n"
	for skip, want := range map[bool]string{false: "a|b", true: "|a</think>b"} {
		p := ebbtest.Must(encode(source, chat.Conversation{Messages: question, SkipThinking: skip}))
		if got, _ := parse(p, "a</think>b"); describe(got) != want || strings.Contains(p.Text, "</think>") != skip {
			t.Errorf("%q gave %q, want %q", p.Text, describe(got), want)
		}
	}
}

func TestAForcedCallFollowsItsSchema(t *testing.T) {
	for _, c := range []struct{ style, only, ending, reply string }{
		{"chatml", "", "</think>\n\n<tool_call>\n", `{"name": "add", "arguments": {"a": 1}}`},
		{"chatml", "add", "<tool_call>\n{\"name\": \"add\", \"arguments\":", ` {"a": 1}`},
		{"headers", "", "<|end_header_id|>\n\n", `{"name": "add", "parameters": {"a": 1}}`},
		{"instructions", "add", `[TOOL_CALLS][{"name": "add", "arguments":`, `{"a": 1}`},
		{"instructions", "", `[TOOL_CALLS][`, `{"name": "add", "arguments": {"a": 1}}`},
		{"{{ tools[0] }}{# [TOOL_CALLS] [ARGS] #}", "add", "[TOOL_CALLS]add[ARGS]", `{"a": 1}`},
	} {
		p := ebbtest.Must(encode(c.style, chat.Conversation{Messages: question, Tools: tools, MustCall: true, CallOnly: c.only}))
		grammar := ebbtest.Must(schema.Compile(p.Schema))
		matcher := grammar.Start()
		ebbtest.Check(t, matcher.Accept([]byte(c.reply)))
		got, _ := parse(p, c.reply)
		if !strings.HasSuffix(p.Text, c.ending) || !matcher.Complete() || describe(got) != `||add{"a": 1}` || len(got.ToolCalls[0].ID) < 9 {
			t.Errorf("%+v gave %q after %q", c, describe(got), p.Text)
		}
		if cut, _ := parse(p, c.reply[:len(c.reply)-1]); cut.ToolCalls != nil || grammar.Start().Allows([]byte(strings.Replace(c.reply, "1", "true", 1))) {
			t.Errorf("%+v allows a wrong call", c)
		}
	}
}

func FuzzParser(f *testing.F) {
	for reply := range replies {
		f.Add(reply)
	}
	p := ebbtest.Must(encode("chatml", chat.Conversation{Messages: question, Tools: tools}))
	f.Fuzz(func(t *testing.T, reply string) {
		reply = strings.ToValidUTF8(reply, "")
		if strings.Contains(reply, "<|") || strings.Contains(reply, "s>") || strings.Contains(reply, "[ARGS]") || strings.Contains(reply, "[INST]") || strings.Contains(reply, "[TOOL") {
			return // a special token is dropped, where its text would not be
		}
		parser := p.NewParser()
		atOnce, last := parser.Add(' ', reply), parser.Finish()
		last.Content, last.Reasoning = atOnce.Content+last.Content, atOnce.Reasoning+last.Reasoning
		if streamed, _ := parse(p, reply); describe(streamed) != describe(last) {
			t.Errorf("a stream gave %q, and the whole text %q", describe(streamed), describe(last))
		}
	})
}

func TestTemplatesLoadFromEveryKindOfFile(t *testing.T) {
	const source = "{{ bos_token }}{{ eos_token }}"
	model := gguftest.Encode(map[string]any{
		"tokenizer.chat_template": source, "tokenizer.ggml.tokens": []string{"</s>", "<s>"}, "tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.eos_token_id": 0,
	}, nil)
	const tokens = `"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": true, "pad_token": null`
	for _, files := range []map[string]string{
		{"m.gguf": string(model)},
		{"tokenizer_config.json": `{"chat_template": "` + source + `", ` + tokens + `}`},
		{"tokenizer_config.json": `{"chat_template": [{"name": "default", "template": "` + source + `"}, {"name": "rag", "template": "{%"}], ` + tokens + `}`},
		{"tokenizer_config.json": `{"chat_template": "old"}`, "special_tokens_map.json": `{` + tokens + `}`, "chat_template.jinja": "\ufeff" + source + "\r\n"},
	} {
		path := t.TempDir()
		for name, content := range files {
			ebbtest.Write(t, filepath.Join(path, name), content)
		}
		if files["m.gguf"] != "" {
			path = filepath.Join(path, "m.gguf")
		}
		p := ebbtest.Must(ebbtest.Must(chat.Load(path)).Encode(byteTokenizer, chat.Conversation{Messages: question}))
		if !slices.Equal(p.IDs, []int32{256, 257}) {
			t.Errorf("%.200q gave %q", files, p.Text)
		}
	}
	if _, err := chat.Load(t.TempDir()); !errors.Is(err, chat.ErrNoTemplate) {
		t.Errorf("got %v", err)
	}
}

func conversations() (all []chat.Conversation) {
	if err := json.Unmarshal(ebbtest.Must(os.ReadFile("testdata/conversations.json")), &all); err != nil {
		panic(err)
	}
	return all
}

func TestMessagesSurviveJSON(t *testing.T) {
	for _, c := range conversations() {
		var again []chat.Message
		ebbtest.Check(t, json.Unmarshal(ebbtest.Must(json.Marshal(c.Messages)), &again))
		if !reflect.DeepEqual(again, c.Messages) {
			t.Errorf("got %+v, want %+v", again, c.Messages)
		}
	}
}

// EBB_CHAT_TEMPLATES may name a folder of published templates, to check in place of the test's own.
func TestPromptsAreThoseOfTransformers(t *testing.T) {
	if os.Getenv("EBB_CHAT_PEERS") == "" {
		t.Skip("EBB_CHAT_PEERS is not set; the test needs transformers")
	}
	root := t.TempDir()
	out, err := exec.Command(ebbtest.Python(t), "testdata/peer.py", cmp.Or(os.Getenv("EBB_CHAT_TEMPLATES"), "testdata/templates"), root).CombinedOutput()
	folders := ebbtest.Must(filepath.Glob(filepath.Join(root, "*")))
	if err != nil || len(folders) == 0 {
		t.Fatalf("%v: %s", err, out)
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			var answers []*chat.Prompt
			ebbtest.Check(t, json.Unmarshal(ebbtest.Must(os.ReadFile(filepath.Join(folder, "answers.json"))), &answers))
			template, err := chat.Load(folder)
			ebbtest.Check(t, err)
			tok := ebbtest.Must(tokenizer.Load(folder, nil))
			for i, c := range conversations() {
				got, err := template.Encode(tok, c)
				switch want := answers[i]; {
				case err == nil && strings.Contains(got.Text, "You can call these functions"): // transformers would drop the tools
				case (err != nil) != (want == nil):
					t.Errorf("conversation %d gave %v, want %+v", i, err, want)
				case err == nil && (got.Text != want.Text || !slices.Equal(got.IDs, want.IDs)):
					t.Errorf("conversation %d:\n got %q\nwant %q", i, got.Text, want.Text)
				}
			}
		})
	}
}
