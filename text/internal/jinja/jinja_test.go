package jinja

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

const variablesJSON = `{"l": [3, 1, 2], "s": " hé😀\n", "d": {"k": 1.0, "items": [true, null], "a": {"b": "c"}},
	"m": [{"role": "user", "content": "a", "x": {"y": 1}}, {"role": "assistant", "content": "b", "x": {}}, {"role": "user", "content": "c", "x": {}}]}`

func render(source string, more ...Member) (Text, error) {
	var values map[string]json.RawMessage
	if err := json.Unmarshal([]byte(variablesJSON), &values); err != nil {
		return Text{}, err
	}
	for name, value := range values {
		more = append(more, Member{name, value})
	}
	template, err := Parse(source)
	if err != nil {
		return Text{}, err
	}
	return template.Render(more, time.Date(2025, 3, 7, 0, 0, 0, 0, time.UTC))
}

func lines(file string) []string {
	return strings.Split(strings.TrimSuffix(string(ebbtest.Must(os.ReadFile(file))), "\n"), "\n")
}

// cases has a template on each line, in which ⏎ is a line break.
func cases() []string {
	all := lines("testdata/cases.txt")
	for i := range all {
		all[i] = strings.ReplaceAll(all[i], "⏎", "\n")
	}
	return all
}

func TestTemplatesRenderAsInTransformers(t *testing.T) {
	answers := lines("testdata/answers.jsonl")
	for i, source := range cases() {
		var want *string
		ebbtest.Check(t, json.Unmarshal([]byte(answers[i]), &want))
		if got, err := render(source); (err != nil) != (want == nil) || want != nil && got.String != *want {
			t.Errorf("line %d: %s\n got %q, %v\nwant %s", i+1, source, got.String, err, answers[i])
		}
	}
}

func TestTheAnswersAreThoseOfTransformers(t *testing.T) {
	if os.Getenv("EBB_CHAT_PEERS") == "" {
		t.Skip("EBB_CHAT_PEERS is not set; the test needs transformers")
	}
	out := ebbtest.Must(exec.Command(ebbtest.Python(t), "testdata/peer.py", variablesJSON).Output())
	if string(out) != string(ebbtest.Must(os.ReadFile("testdata/answers.jsonl"))) {
		t.Errorf("testdata/answers.jsonl should be:\n%s", out)
	}
}

func TestOnlyTheTemplatesOwnBytesAreTrusted(t *testing.T) {
	for source, want := range map[string][]string{
		"<a>{{ user }}{{ '<b' + '>' ~ user ~ own }}":                       {"<a>", "<b>", "<own>"},
		"{{ (' <a>' + user + '<b> ') | trim }}":                            {"<a>", "<b>"},
		"{{ ('<a>' ~ user).replace('x', '') }}":                            {"<a>"},
		"{{ [user, user] | join('<a>') }}{{ [user] | tojson }}":            {"<a>"},
		"{{ ('<a>' ~ user) | upper }}{{ '<b>' | upper }}":                  {"<B>"},
		"{% macro f(t) %}<a>{{ t }}{% endmacro %}{{ f(user)[1:-1] }}":      {"a>"},
		"{{ '<{}>'.format(user) }} {{ ('<a>,' ~ user).split(',')[1] }}":    {"<", "> "},
		"{% set t %}{{ user }}<a>{% endset %}{{ t * 2 }}{{ user[::-1] }}!": {"<a>", "<a>", "!"},
	} {
		text := ebbtest.Must(render(source, Member{"user", "<ux>"}, Member{"own", Trust("<own>")}))
		var got []string
		for _, span := range text.Trusted {
			got = append(got, text.String[span.Start:span.End])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s trusts %q of %q, want %q", source, got, text.String, want)
		}
	}
}

const doubling = "{% set n = namespace(v=START) %}{% for i in range(99) %}{% set n.v = STEP %}{% endfor %}"

func doubled(start, step string) string {
	return strings.NewReplacer("START", start, "STEP", step).Replace(doubling)
}

var runaways = map[string]string{
	"{% set r = range(999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}": "loops",
	"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}":                   "loops",
	"{% set t = 'x' * 50000 %}{% for i in range(30000) %}{{ 'y' if 'y' in t }}{% endfor %}":                        "loops",
	"{{ '' * 9999999999 }}":                                  "loops",
	doubled("1", "[n.v, n.v]") + "{{ n.v == n.v }}":          "loops",
	"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":        "recurses",
	"{% macro f(a=f()) %}{% endmacro %}{{ f() }}":            "recurses",
	"{{ 1" + strings.Repeat(" + 1", 5000) + " }}":            "recurses",
	"{{ 'x' * 9999999999 }}":                                 "memory",
	"{{ [1] * 9999999999 }}":                                 "memory",
	"{% for i in range(999999999999) %}{% endfor %}":         "memory",
	"{{ l | tojson(indent=999999999) }}":                     "memory",
	doubled("'x'", "n.v ~ n.v"):                              "memory",
	doubled("[1]", "n.v + n.v"):                              "memory",
	doubled("'xx'", "n.v.replace('x', n.v)"):                 "memory",
	doubled("1", "[n.v, n.v]") + "{{ n.v }}":                 "memory",
	doubled("2", "n.v * n.v"):                                "beyond the limit",
	"{% set n = namespace() %}{% set n.n = n %}{{ n }}":      "can be written",
	"{{ " + strings.Repeat("(", 5000) + " }}":                "nested",
	"{{ " + strings.Repeat("not ", 5000) + " }}":             "nested",
	strings.Repeat("{% if 1 %}", 5000):                       "nested",
	strings.Repeat("{{1}}", maxTokens/2):                     "more words and signs",
	strings.Repeat("x", maxSourceBytes+1):                    "the limit is",
	"a\n{% if true %}\n{{ m[0].nothing.deeper }}{% endif %}": `line 3: "nothing" is undefined`,
}

func TestARunawayTemplateFailsInLittleMemory(t *testing.T) {
	for source, words := range runaways {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := render(source)
		runtime.ReadMemStats(&after)
		ebbtest.Says(t, err, words)
		if taken := after.TotalAlloc - before.TotalAlloc; words == "memory" && taken > 8*baseBytes {
			t.Errorf("%.80s allocated %d bytes", source, taken)
		}
	}
	if _, err := render("{{ raise_exception('roles must alternate') }}"); !errors.Is(err, ErrRaised) {
		t.Errorf("got %v", err)
	}
}

func TestALongConversationStaysWithinTheLimits(t *testing.T) {
	messages := slices.Repeat([]any{Object{{"content", strings.Repeat("word ", 100)}}}, 4000)
	text, err := render("{% set n = namespace(all='') %}{% for m in messages[::-1] %}{% set n.all = n.all + '<a>' + m.content | trim + '<b>' %}{% endfor %}{{ n.all }}",
		Member{"messages", messages})
	if err != nil || len(text.String) != 4000*505 {
		t.Errorf("got %d bytes, %v", len(text.String), err)
	}
}

func FuzzTemplate(f *testing.F) {
	for _, source := range cases() {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		text, _ := render(source)
		end := -1
		for _, span := range text.Trusted {
			if span.Start <= end || span.End <= span.Start || span.End > len(text.String) {
				t.Fatalf("the spans %v do not suit %q", text.Trusted, text.String)
			}
			end = span.End
		}
	})
}
