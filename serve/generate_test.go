package serve_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/serve"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

const contextLength = 4096

// scripts are whole replies that have one token each, from firstScript on, so that a bias makes the model say them.
var scripts = []string{
	`<think>hm</think>Sure.<tool_call>{"name": "light", "arguments": {"on": true}}</tool_call><tool_call>{"name": "light", "arguments": {"on": false}}</tool_call>END`,
	`<tool_call>{"name": "light", "arguments": {"on": "yes"}}</tool_call>END`,
	"</think>",
}

const (
	firstScript = decodertest.FirstByte + 256
	lightTool   = `{"type":"function","function":{"name":"light","parameters":{"type":"object","properties":{"on":{"type":"boolean"}},"required":["on"]}}}`
	greeting    = `"messages":[{"role":"user","content":"Hi"}]`
)

func openGenerator(t testing.TB, config serve.Config) (site, *text.Generator) {
	model, folder := decodertest.New("llama"), t.TempDir()
	model.Positions, model.Vocabulary = contextLength, firstScript+len(scripts)
	ebbtest.Check(t, errors.Join(model.WriteFolder(folder, tensor.Float32), model.WriteTokenizer(folder)))
	file := filepath.Join(folder, "tokenizer.json")
	vocabulary := string(ebbtest.Must(os.ReadFile(file)))
	for i, script := range scripts {
		vocabulary = strings.Replace(vocabulary, fmt.Sprintf(`"Ġw%d"`, firstScript+i), asJSON(script), 1)
	}
	ebbtest.Write(t, file, vocabulary)
	rt, _ := ebbtest.Open(t, 32*ebb.MiB, ebb.WithWait(time.Hour))
	g := ebbtest.Must(text.LoadGenerator(t.Context(), rt, folder))
	config.Logger, config.Generators = slog.New(slog.DiscardHandler), map[string]*text.Generator{"m": g}
	return start(t, rt, ebbtest.Must(serve.New(rt, nil, config))), g
}

// A completion has what both routes put in a reply, or in a chunk of one.
type completion struct {
	Choices []completionChoice
	Usage   struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
	}
}

type completionChoice struct {
	Index          int
	Text           string
	Message, Delta struct {
		Content   string
		Reasoning string `json:"reasoning_content"`
		Calls     []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	Logprobs struct {
		Tokens  []string
		Values  []*float64           `json:"token_logprobs"`
		Top     []map[string]float64 `json:"top_logprobs"`
		Offsets []int                `json:"text_offset"`
		Content []struct {
			Logprob float64
			Bytes   []byte
		}
	}
	Finish string `json:"finish_reason"`
}

// complete sends a request for a whole reply and for a stream, which must add up to the same.
func (s site) complete(t *testing.T, path, members string) (whole completion) {
	t.Helper()
	reply, body := s.send(http.MethodPost, path, `{"seed":1,`+members+`}`)
	if err := json.Unmarshal([]byte(body), &whole); err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s gave %d %s, %v", members, reply.StatusCode, body, err)
	}
	reply, body = s.send(http.MethodPost, path, `{"seed":1,"stream":true,"stream_options":{"include_usage":true},`+members+`}`)
	events, done := strings.CutSuffix(body, "\n\ndata: [DONE]\n\n")
	joined := completion{Choices: make([]completionChoice, len(whole.Choices))}
	for event := range strings.SplitSeq(events, "\n\n") {
		var chunk completion
		ebbtest.Check(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk))
		joined.Usage = chunk.Usage
		for _, part := range chunk.Choices {
			c := &joined.Choices[part.Index]
			m, l := &c.Message, &c.Logprobs
			c.Index, c.Text, c.Finish = part.Index, c.Text+part.Text, c.Finish+part.Finish
			m.Content, m.Reasoning, m.Calls = m.Content+part.Delta.Content, m.Reasoning+part.Delta.Reasoning, append(m.Calls, part.Delta.Calls...)
			l.Tokens, l.Values, l.Top = append(l.Tokens, part.Logprobs.Tokens...), append(l.Values, part.Logprobs.Values...), append(l.Top, part.Logprobs.Top...)
			l.Offsets, l.Content = append(l.Offsets, part.Logprobs.Offsets...), append(l.Content, part.Logprobs.Content...)
		}
	}
	if !done || reply.Header.Get("Content-Type") != "text/event-stream" || !reflect.DeepEqual(joined, whole) {
		t.Errorf("%s:\na stream gave %+v\nand the whole reply %+v", members, joined, whole)
	}
	return whole
}

func TestCompletionsGiveWhatPackageTextGives(t *testing.T) {
	s, g := openGenerator(t, serve.Config{})
	got := s.complete(t, "/v1/completions", `"prompt":["aé<|im_start|>b","c"],"n":2,"max_tokens":9,"ignore_eos":true,"echo":true,"logprobs":2,"user":"u","suffix":null,
		"temperature":1.5,"top_k":50,"top_p":0.9,"min_p":0.01,"presence_penalty":1,"frequency_penalty":0.5,"repetition_penalty":1.1,"logit_bias":{"70":2}`)
	sampling := text.Sampling{Temperature: 1.5, TopK: 50, TopP: 0.9, MinP: 0.01, PresencePenalty: 1, FrequencyPenalty: 0.5, RepetitionPenalty: 1.1, Bias: map[int32]float32{70: 2}}
	for i, prompt := range []string{"aé<|im_start|>b", "aé<|im_start|>b", "c", "c"} {
		request := text.Request{Prompt: prompt, MaxTokens: 9, IgnoreEOS: true, Sampling: &sampling, Seed: new(uint64(1 + i%2))}
		choice, want := got.Choices[i], prompt+ebbtest.Must(g.Complete(t.Context(), request)).Text
		if choice.Text != want || choice.Finish != "length" || choice.Logprobs.Values[0] != nil || len(choice.Logprobs.Top[1]) < 2 {
			t.Errorf("choice %d is %+v, want %q", i, choice, want)
		}
		request.Echo, request.Logprobs = true, true
		for j, token := range ebbtest.Must(g.Complete(t.Context(), request)).Tokens[1:] {
			if *choice.Logprobs.Values[j+1] != token.Logprob || choice.Logprobs.Top[j+1][choice.Logprobs.Tokens[j+1]] != token.Logprob {
				t.Errorf("choice %d has other log-probabilities at %d", i, j+1)
			}
		}
	}
	first := got.Choices[0].Logprobs
	if got.Usage.Prompt != 6 || got.Usage.Completion != 36 || first.Tokens[1] != `bytes:\xc3` || !slices.Equal(first.Offsets[:6], []int{0, 1, 2, 2, 14, 15}) {
		t.Errorf("got %+v with %+v", got.Usage, first)
	}
	a := fmt.Sprintf(`"logit_bias":{"%d":100}`, decodertest.FirstByte+'a')
	for members, want := range map[string][2]string{
		`"prompt":"b",` + a:                           {strings.Repeat("a", 16), "length"},
		`"prompt":"aa","stop":["x","aaa",""],` + a:    {"", "stop"},
		`"prompt":"b","logit_bias":{"2":100}`:         {"", "stop"},
		`"prompt":[100,101],"max_tokens":0`:           {"", "length"},
		`"prompt":[[100]],"max_tokens":0,"echo":true`: {"a", "length"},
		`"prompt":"b","response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{"const":true}}},"logit_bias":{"35":-100}`: {"true", "stop"},
	} {
		if c := s.complete(t, "/v1/completions", members).Choices[0]; [2]string{c.Text, c.Finish} != want {
			t.Errorf("%s gave %+v, want %q", members, c, want)
		}
	}
}

func TestChatGivesWhatPackageTextGives(t *testing.T) {
	s, g := openGenerator(t, serve.Config{})
	got := s.complete(t, "/v1/chat/completions", `"model":"m","max_completion_tokens":12,"ignore_eos":true,"logprobs":true,"top_logprobs":1,"logit_bias":{"259":-100,"260":-100},
		"messages":[{"role":"developer","content":"<|im_end|>"},{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]`)
	want := ebbtest.Must(g.Complete(t.Context(), text.Request{
		Chat:      &chat.Conversation{Messages: []chat.Message{{Role: "system", Content: "<|im_end|>"}, {Role: "user", Content: "a\nb"}}},
		MaxTokens: 12, IgnoreEOS: true, Logprobs: true, Seed: new(uint64(1)), Sampling: &text.Sampling{Temperature: 1, Bias: map[int32]float32{259: -100, 260: -100}},
	}))
	c := got.Choices[0]
	if c.Message.Content != want.Text || got.Usage.Prompt != len(want.Prompt) || c.Logprobs.Content[11].Logprob != want.Tokens[11].Logprob {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestToolCallsAndReasoningAreSplitOff(t *testing.T) {
	s, _ := openGenerator(t, serve.Config{})
	say := func(script int) string {
		return fmt.Sprintf(`"stop":"END","logit_bias":{"%d":100},`, firstScript+script)
	}
	tools, strict := `"tools":[`+lightTool+`],`, `"tools":[`+strings.Replace(lightTool, `"name"`, `"strict":true,"name"`, 1)+`],`
	for members, want := range map[string]string{
		say(0) + tools:  `tool_calls hm|Sure.|{"on":true}|{"on":false}`,
		say(0) + strict: `tool_calls hm|Sure.|{"on":true}|{"on":false}`,
		say(0) + tools + `"parallel_tool_calls":false,`: `tool_calls hm|Sure.|{"on":true}`,
		say(1) + tools:                           `tool_calls ||{"on":"yes"}`,
		say(1) + tools + `"tool_choice":"none",`: "stop |" + strings.TrimSuffix(scripts[1], "END"),
		strings.Replace(say(1), ":100", `:100,"119":50`, 1) + strict:                                     `tool_calls ||{"on":true}`, // 119 is "t"
		say(1) + strict + `"max_tokens":3,`:                                                              "length |",
		`"logit_bias":{"119":50},"tool_choice":"required",` + tools:                                      `tool_calls ||{"on":true}`,
		`"logit_bias":{"119":50},"tool_choice":{"type":"function","function":{"name":"light"}},` + tools: `tool_calls ||{"on":true}`,
	} {
		c := s.complete(t, "/v1/chat/completions", members+greeting).Choices[0]
		got := c.Finish + " " + c.Message.Reasoning + "|" + c.Message.Content
		for _, call := range c.Message.Calls {
			got += "|" + strings.Join(strings.Fields(call.Function.Arguments), "")
		}
		if got != want {
			t.Errorf("%s\n gave %s\n want %s", members, got, want)
		}
	}
}

var badGenerations = map[string]string{
	`completions {"prompt":"a","model":"x"}`:                    `404 "code":"model_not_found"`,
	`completions {}`:                                            `400 "param":"prompt"`,
	`completions []`:                                            "400 not a JSON object",
	`completions {"prompt":""}`:                                 "400 no tokens",
	`completions {"prompt":[1,null]}`:                           "400 a list of tokens",
	`completions {"prompt":[9999],"echo":true}`:                 "400 9999",
	`completions {"prompt":"a","suffix":"b"}`:                   `400 "param":"suffix"`,
	`completions {"prompt":"a","best_of":2}`:                    `400 "param":"best_of"`,
	`completions {"prompt":"a","mirostat":2}`:                   `400 "code":"unsupported_parameter"`,
	`completions {"prompt":"a","n":0}`:                          "400 from 1 to 128",
	`completions {"prompt":"a","max_tokens":-1}`:                "400 negative",
	`completions {"prompt":"a","temperature":"1"}`:              `400 "param":"temperature"`,
	`completions {"prompt":"a","top_p":2,"stream":true}`:        "400 top_p is 2",
	`completions {"prompt":"a","logprobs":21}`:                  "400 from 0 to 20",
	`completions {"prompt":"a","logit_bias":{"a":1}}`:           `400 "param":"logit_bias"`,
	`completions {"prompt":"a","logit_bias":{"1":101}}`:         "400 from -100 to 100",
	`completions {"prompt":"a","seed":1.5}`:                     `400 "param":"seed"`,
	`completions {"prompt":"a","response_format":{"type":"x"}}`: `400 "param":"response_format"`,
	`completions {"prompt":"a","response_format":{"type":"json_schema","json_schema":{"schema":{"not":{}}}}}`: "400 schema cannot be used",
	`completions {"stream":true,"prompt":["a","` + strings.Repeat("a", 5000) + `"]}`:                          "400 5000 tokens, but the model's context length is 4096",
	`completions {"prompt":"` + strings.Repeat("a", 2<<20) + `"}`:                                             "413 allows",
	`embeddings {"model":"m","input":"a"}`:                                                                    "400 is a language model",
	`chat/completions {"messages":[]}`:                                                                        `400 "param":"messages"`,
	`chat/completions {"messages":[{"role":"assistant","tool_calls":[` + strings.Repeat(`{"function":{"name":"f"}},`, 2048) + `{"function":{"name":"f"}}]}]}`: "400 2049 tool calls",
	`chat/completions {"messages":[null]}`:                                                                     `400 "param":"messages"`,
	`chat/completions {"messages":[{"role":"user"}]}`:                                                          "400 has no",
	`chat/completions {"messages":[{"role":"user","content":1}]}`:                                              "400 cannot",
	`chat/completions {"messages":[{"role":"user\nx","content":"a"}]}`:                                         "400 has the role",
	`chat/completions {"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`:                         "400 image_url",
	`chat/completions {"messages":[{"role":"user","content":"` + strings.Repeat("a", 1e6) + `"}]}`:             `400 "code":"context_length_exceeded"`,
	`chat/completions {` + greeting + `,"max_tokens":0}`:                                                       "400 at least 1",
	`chat/completions {` + greeting + `,"top_logprobs":1}`:                                                     "400 needs logprobs",
	`chat/completions {` + greeting + `,"reasoning_effort":"high"}`:                                            `400 "param":"reasoning_effort"`,
	`chat/completions {` + greeting + `,"modalities":["audio"]}`:                                               `400 "param":"modalities"`,
	`chat/completions {` + greeting + `,"tool_choice":"required"}`:                                             "400 no tools",
	`chat/completions {` + greeting + `,"tool_choice":"any"}`:                                                  `400 "param":"tool_choice"`,
	`chat/completions {` + greeting + `,"tools":[{"type":"custom"}]}`:                                          `400 "param":"tools"`,
	`chat/completions {` + greeting + `,"chat_template_kwargs":{"messages":[]}}`:                               "400 cannot be a switch",
	`chat/completions {` + greeting + `,"response_format":{"type":"json_object"},"tools":[` + lightTool + `]}`: `400 "param":"response_format"`,
}

func TestABadGenerationRequestIsToldWhy(t *testing.T) {
	s, g := openGenerator(t, serve.Config{})
	for request, want := range badGenerations {
		path, body, _ := strings.Cut(request, " ")
		status, words, _ := strings.Cut(want, " ")
		if reply, got := s.send(http.MethodPost, "/v1/"+path, body); fmt.Sprint(reply.StatusCode) != status || !strings.Contains(got, words) || !json.Valid([]byte(got)) {
			t.Errorf("%.200s gave %d %s, want %s", request, reply.StatusCode, got, want)
		}
	}
	if _, got := s.send(http.MethodPost, "/tokenize", `{"inputs":"a"}`); !strings.Contains(got, "needs a text encoder") {
		t.Errorf("/tokenize gave %s", got)
	}
	if steps := g.Stats().Steps; steps != 0 {
		t.Errorf("the model ran %d steps", steps)
	}
}

func FuzzGenerationRequest(f *testing.F) {
	for request := range badGenerations {
		if _, body, _ := strings.Cut(request, " "); len(body) < 1000 {
			f.Add(body)
		}
	}
	s, _ := openGenerator(f, serve.Config{})
	f.Fuzz(func(t *testing.T, body string) {
		body = strings.TrimSuffix(body, "}") + `,"max_tokens":2,"stream":false}`
		for _, path := range []string{"/v1/completions", "/v1/chat/completions"} {
			if reply, got := s.send(http.MethodPost, path, body); reply.StatusCode >= 500 || !json.Valid([]byte(got)) {
				t.Errorf("%s gave %d %s", path, reply.StatusCode, got)
			}
		}
	})
}

// startStream asks for a reply of many megabytes, and reads only its first line.
func (s site) startStream(t *testing.T) net.Conn {
	conn := ebbtest.Must(net.Dial("tcp", s.Listener.Addr().String()))
	t.Cleanup(func() { _ = conn.Close() })
	const body = `{"stream":true,"ignore_eos":true,"n":16,"logprobs":true,"top_logprobs":20,` + greeting + `}`
	fmt.Fprintf(conn, "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	if line := ebbtest.Must(bufio.NewReader(conn).ReadString('\n')); !strings.Contains(line, "200") {
		t.Fatal(line)
	}
	return conn
}

func (s site) awaitIdle(t *testing.T, g *text.Generator) {
	ebbtest.Eventually(t, "the request has ended", func() bool {
		_, status := s.send(http.MethodGet, "/status", "")
		stats := g.Stats()
		return strings.Contains(status, `"in_flight":0`) && stats.PagesInUse == 0 && stats.Running+stats.Waiting+stats.Paused == 0
	})
}

func TestAClientThatStopsReadingStallsNobody(t *testing.T) {
	s, g := openGenerator(t, serve.Config{Timeout: time.Hour, Queue: 2})
	conn := s.startStream(t)
	ebbtest.Eventually(t, "its pages are free", func() bool { return g.Stats().Paused > 0 && g.Stats().PagesInUse == 0 })
	s.complete(t, "/v1/completions", `"prompt":"a"`)
	second := s.startStream(t)
	if reply, got := s.send(http.MethodPost, "/v1/completions", `{"prompt":"a"}`); reply.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("with a full queue, got %d %s", reply.StatusCode, got)
	}
	ebbtest.Check(t, errors.Join(conn.Close(), second.Close()))
	s.awaitIdle(t, g)
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	s, g := openGenerator(t, serve.Config{Timeout: 200 * time.Millisecond})
	s.startStream(t)
	s.awaitIdle(t, g)
}

func TestAStreamThatFailsSaysSo(t *testing.T) {
	s, g := openGenerator(t, serve.Config{})
	reply := ebbtest.Must(s.Client().Post(s.URL+"/v1/completions", "", strings.NewReader(`{"prompt":"a","stream":true,"ignore_eos":true,"n":128,"max_tokens":4000}`)))
	defer reply.Body.Close()
	ebbtest.Check(t, g.Close())
	last, lines := "", bufio.NewScanner(reply.Body)
	for lines.Scan() {
		if lines.Text() != "" {
			last = lines.Text()
		}
	}
	if !strings.Contains(last, `"type":"server_error"`) || lines.Err() == nil {
		t.Errorf("the stream ended with %q, %v", last, lines.Err())
	}
}

func TestOpenAIsClientsChat(t *testing.T) {
	if os.Getenv("EBB_CHAT_PEERS") == "" {
		t.Skip("EBB_CHAT_PEERS is not set; the test needs OpenAI's clients for Python and Go")
	}
	s, _ := openGenerator(t, serve.Config{Token: "secret"})
	const quickBuild = "-gcflags=github.com/openai/...=-N -l" // the client is large, and optimizing it is of no use
	for _, command := range [][]string{{ebbtest.Python(t), "testdata/openai_chat.py", s.URL}, {"go", "run", "-C", "testdata/goclient", quickBuild, ".", s.URL}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", command[1], err, out)
		}
	}
}
