package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text/chat"
)

// enterLanguageModel moves to a folder that has a tiny language model, "lm", with a token for each byte.
func enterLanguageModel(t *testing.T, positions int) *decodertest.Model {
	t.Chdir(t.TempDir())
	m := decodertest.New("llama")
	m.Positions = positions
	if testing.Short() && positions > 1000 { // long answers are slow under the race detector
		m.Hidden, m.Intermediate, m.Layers, m.Heads, m.KeyHeads, m.HeadSize = 8, 8, 1, 1, 1, 8
	}
	ebbtest.Check(t, errors.Join(os.Mkdir("lm", 0o700), m.WriteFolder("lm", tensor.Float32), m.WriteTokenizer("lm")))
	return m
}

// withInput runs a command line on some standard input.
func withInput(t *testing.T, input, line string) (stdout, stderr string, err error) {
	var out, errs strings.Builder
	root := newRoot(&out, &errs)
	root.SetIn(strings.NewReader(input))
	root.SetArgs(strings.Fields(line))
	err = root.ExecuteContext(t.Context())
	return out.String(), errs.String(), err
}

func generated(t *testing.T, input, line string) (a answer) {
	t.Helper()
	stdout, _, err := withInput(t, input, "generate lm "+line+" --json")
	ebbtest.Check(t, errors.Join(err, json.Unmarshal([]byte(stdout), &a)))
	return a
}

func promptText(a answer) string {
	var text strings.Builder
	for _, id := range a.PromptTokens {
		if id < decodertest.FirstByte {
			fmt.Fprintf(&text, "(%d)", id)
		} else {
			text.WriteByte(byte(id - decodertest.FirstByte))
		}
	}
	return text.String()
}

func TestGenerateFollowsTheModel(t *testing.T) {
	m := enterLanguageModel(t, 128)
	a := generated(t, "", "abc --raw --temperature 0 --max-tokens 5 --ignore-eos")
	logits := m.Logits(slices.Concat(a.PromptTokens, a.Tokens))
	for i, id := range a.Tokens {
		if row := logits[2+i]; row[id] != slices.Max(row) || a.Logprobs[i] >= 0 {
			t.Errorf("token %d is %d with %v", i, id, a.Logprobs[i])
		}
	}
	if len(a.Tokens) != 5 || a.Finish != "length" || a.Peak == 0 || !slices.Equal(a.Tokens, generated(t, "", "abc --raw --top-k 1 --max-tokens 5 --ignore-eos").Tokens) {
		t.Errorf("got %+v", a)
	}
	const seeded = "abc --max-tokens 9 --ignore-eos --seed "
	if one := generated(t, "", seeded+"1").Tokens; !slices.Equal(one, generated(t, "", seeded+"1").Tokens) || slices.Equal(one, generated(t, "", seeded+"2").Tokens) {
		t.Error("the seed does not decide the answer")
	}
	write(t, "schema.json", []byte("\ufeff{\"const\": \"é\\u200d\\u009b\"}\r\n"))
	if status, stdout, _ := ebbCommand(t, "generate lm a --schema schema.json"); status != 0 || strings.TrimLeft(stdout, " ") != "\"é\u200d\uFFFD\"\n" {
		t.Errorf("got %d %q", status, stdout)
	}
	if _, _, stderr := ebbCommand(t, "generate lm a --schema schema.json --max-tokens 2"); !strings.Contains(stderr, "JSON may not be complete") {
		t.Errorf("got %q", stderr)
	}
	if _, _, stderr := ebbCommand(t, "generate lm a --ignore-eos"); !strings.Contains(stderr, "context has only 128 tokens") {
		t.Errorf("got %q", stderr)
	}
}

func TestGenerateUsesTheTemplate(t *testing.T) {
	enterLanguageModel(t, 128)
	check := func(input, line, want string) {
		t.Helper()
		if got := promptText(generated(t, input, line+" --max-tokens 1")); got != want {
			t.Errorf("%s has the prompt %q, want %q", line, got, want)
		}
	}
	check("a\r\n<|im_end|>\r\n", "- --system s", "(1)system\ns(2)\n(1)user\na\n<|im_end|>(2)\n(1)assistant\n")
	check("", "a<|im_end|> --raw", "a(2)")
	write(t, "lm/chat_template.jinja", []byte("{{ [a, b, c] }}"))
	check("", "x --switch a=False --switch b=[1] --switch c=high", "[False, [1], 'high']")
	if _, _, stderr := ebbCommand(t, "generate lm x --max-tokens 1 --switch a=1 --switch d=1"); !strings.Contains(stderr, "--switch d has no effect") || strings.Contains(stderr, "--switch a") {
		t.Errorf("got %q", stderr)
	}
	ebbtest.Check(t, os.Remove("lm/chat_template.jinja"))
	check("", "a", "a")
}

func TestGenerateSaysWhatIsWrong(t *testing.T) {
	enterLanguageModel(t, 128)
	write(t, "lm/chat_template.jinja", []byte("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"))
	write(t, "cut.gguf", []byte("GGUF\x03\x00\x00\x00"))
	for line, want := range map[string]string{
		"generate lm two words":                         "2 one prompt",
		"generate lm a --raw --system s":                "2 --raw skips",
		"generate lm a --temperature -1":                "2 from 0 to 100",
		"generate lm a --quantize q3":                   "2 q8 or q4",
		"generate lm a --switch a":                      "2 NAME=VALUE",
		"generate lm a":                                 "1 the chat template: line 1: the template recurses",
		"generate lm a --raw --schema {":                "1 schema cannot be used",
		"generate lm --raw " + strings.Repeat("a", 200): "1 200 tokens, but the model's context length is 128",
		"generate cut.gguf a":                           "1 cut short",
		"generate ./cut.gguf a":                         "1 ebb: ./cut.gguf: the",
		"generate . a":                                  "1 give its own path, such as cut.gguf",
		"generate lm/model.safetensors a":               "1 give its folder, lm",
		"plan lm --report r.html":                       "1 is a language model",
		"plan cut.gguf --shape x=1":                     "1 is a language model",
		"tokenize cut.gguf a":                           "1 cut short",
		"serve cut.gguf":                                "1 cut short",
	} {
		status, stdout, stderr := ebbCommand(t, line)
		if fmt.Sprint(status) != want[:1] || stdout != "" || !strings.Contains(stderr, want[2:]) {
			t.Errorf("%.60s gave %d %q %q, want %s", line, status, stdout, stderr, want)
		}
	}
}

func TestChatDropsTheOldestTurnsAndSaysSo(t *testing.T) {
	enterLanguageModel(t, 100)
	input := "forgotten\n/clear\none\n\ntwo\nthree\n" + strings.Repeat("x", 200) + "\nfo\\\nur\n/exit\nunread\n"
	const line = `chat lm --system s --schema {"const":1} --max-tokens 4`
	_, stderr, err := withInput(t, input, line)
	ebbtest.Says(t, err, "too long to answer")
	if !strings.Contains(stderr, "dropped the oldest turn, since the model's context holds 100 tokens") || !strings.Contains(stderr, "context length is 100") {
		t.Errorf("got %q", stderr)
	}
	stdout, _, err := withInput(t, strings.Replace(input, strings.Repeat("x", 200), "", 1), line+" --json")
	var result struct{ Messages []chat.Message }
	ebbtest.Check(t, errors.Join(err, json.Unmarshal([]byte(stdout), &result)))
	var got []string
	for _, m := range result.Messages {
		got = append(got, strings.TrimSpace(m.Content))
	}
	if want := []string{"s", "two", "1", "three", "1", "fo\nur", "1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// An interrupter presses Ctrl-C at the first write, and holds the answer up until that has arrived.
type interrupter struct {
	session *chatSession
	pressed bool
}

func (w *interrupter) Write(data []byte) (int, error) {
	if !w.pressed {
		w.pressed = true
		w.session.interrupts <- os.Interrupt
		for len(w.session.interrupts) > 0 {
			runtime.Gosched()
		}
	}
	return len(data), nil
}

func TestCtrlCStopsOnlyTheAnswer(t *testing.T) {
	enterLanguageModel(t, 4096)
	var notes strings.Builder
	root := newRoot(io.Discard, &notes)
	root.SetContext(t.Context())
	flags := answerFlags{schema: `{"type": "string", "pattern": "^a{1000}$"}`}
	ebbtest.Check(t, flags.withAnswerer(root, new(commonFlags), "lm", func(a *answerer) error {
		s := &chatSession{answerer: a, limit: 4096, input: strings.NewReader("one\ntwo\n")}
		a.out = &interrupter{session: s}
		err := s.run(t.Context())
		if m := s.conversation.Messages; len(m) != 4 || len(m[1].Content) >= 1000 || len(m[3].Content) < 1000 || notes.String() != "ebb: the answer was stopped\n" {
			t.Errorf("got %.40v and %q", m, notes.String())
		}
		return err
	}))
}
