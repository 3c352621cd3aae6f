package schema

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func mustCompile(t testing.TB, source string) *Grammar {
	t.Helper()
	g, err := Compile([]byte(source))
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return g
}

func matches(g *Grammar, text string) bool {
	m := g.Start()
	return m.Accept([]byte(text)) == nil && m.Complete()
}

// write plays a model that picks any byte that is allowed. It reports false if the text grows too long.
func write(t *testing.T, g *Grammar, r *rand.Rand) (string, bool) {
	t.Helper()
	var text []byte
	for m := g.Start(); len(text) < 400; {
		if m.Finished() || m.Complete() && r.IntN(3) == 0 {
			return string(text), true
		}
		var allowed []byte
		for b := range 256 {
			if m.Allows([]byte{byte(b)}) {
				allowed = append(allowed, byte(b))
			}
		}
		if m.err != nil {
			break
		}
		if len(allowed) == 0 {
			t.Fatalf("nothing can follow %q", text)
		}
		next := []byte{allowed[r.IntN(len(allowed))]}
		if closing := []byte{`"]}`[r.IntN(3)]}; r.IntN(2) == 0 && m.Allows(closing) {
			next = closing
		}
		if err := m.Accept(next); err != nil {
			t.Fatal(err)
		}
		text = append(text, next...)
	}
	return "", false
}

var cases = []struct{ schema, good, bad string }{
	{`{"type":"object"}`, `{} | {"a": [1, -2.5e3, null], "b": {"c": "é\u00e9\n"}}`, `[] | {"a":01} | {"a":1,} | {"a":"\ud800"} | {"a":"\x"}`},
	{`{"properties":{"b":{"type":"integer"},"a":{"type":"boolean"},"c":{"const":"<x>"}},"required":["a"]}`,
		`{"a":true} | {"b":1,"a":false} | {"a":true, "c": "<x>"}`, `{} | {"b":1} | {"b":1.5,"a":true} | {,"a":true} | {"a":true,"d":1}`},
	{`{"type":"object","additionalProperties":{"type":"integer"}}`, `{"x":1,"y":2}`, `{"x":"1"}`},
	{`{"type":"object","properties":{},"additionalProperties":false}`, `{}`, `{"x":1}`},
	{`{"type":"array","items":{"type":"null"},"minItems":2,"maxItems":3}`, `[null,null] | [null, null, null]`, `[] | [null] | [null,null,null,null]`},
	{`{"type":"array","maxItems":0}`, `[]`, `[1]`},
	{`{"type":"array","prefixItems":[{"const":1},{"const":2}],"items":false,"minItems":1}`, `[1] | [1,2]`, `[] | [2] | [1,2,3]`},
	{`{"type":"string","minLength":2,"maxLength":3}`, `"ab" | "日本語" | "\n\""`, `"a" | "abcd" | "😀"`},
	{`{"type":"string","pattern":"^[a-zé]+$","minLength":2,"maxLength":4}`, `"ab" | "ééé"`, `"a" | "abcde" | "aB"`},
	{`{"type":"string","pattern":"a\"b"}`, `"xa\"by"`, `"ab"`},
	{`{"type":"string","format":"date"}`, `"2024-12-31"`, `"2024-11-31" | "2024-13-01"`},
	{`{"type":"string","format":"uri","minLength":1,"maxLength":2083}`, `"https://example.com/a"`, `"a b"`},
	{`{"type":["string","null"],"enum":["a",1,null,"long"],"maxLength":2}`, `"a" | null`, `1 | "long"`},
	{`{"enum":[{"a":[1,2]},[]]}`, `{"a": [1, 2]} | []`, `{"a":[1]}`},
	{`{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"]}`, `{"next":{"next":null}}`, `{"next":{}}`},
	{`{"$defs":{"a/b":{"type":"integer","minimum":1}},"$ref":"#/$defs/a~1b","maximum":3,"minimum":2,"title":"x"}`, `2 | 3`, `1 | 4`},
	{`{"allOf":[{"properties":{"a":{"type":"number"}},"required":["a"]},{"properties":{"a":{"type":"integer"},"b":{}},"required":["b"]}]}`, `{"a":1,"b":[]}`, `{"a":1} | {"a":1.5,"b":1}`},
	{`{"$defs":{"cat":{"type":"object","properties":{"is":{"const":"cat"}},"required":["is"]}},
	  "oneOf":[{"$ref":"#/$defs/cat"},{"type":"object","properties":{"is":{"enum":["dog"]}},"required":["is"]},{"type":"null"}]}`, `{"is":"cat"} | {"is":"dog"} | null`, `{"is":"cow"}`},
}

func TestTextsOfEachKeyword(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, c := range cases {
		g := mustCompile(t, c.schema)
		for want, texts := range map[bool]string{true: c.good, false: c.bad} {
			for text := range strings.SplitSeq(texts, " | ") {
				if matches(g, text) != want {
					t.Errorf("%s: %s matches: %v", c.schema, text, !want)
				}
			}
		}
		for range 10 {
			if text, ended := write(t, g, r); ended && (!json.Valid([]byte(text)) || !utf8.ValidString(text)) {
				t.Errorf("%s allows %q", c.schema, text)
			}
		}
	}
}

func TestRangesOfNumbersAgainstComparison(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	random := func() float64 { return float64(r.IntN(241)-120) / []float64{1, 10, 100}[r.IntN(3)] }
	for range 150 {
		low, high, open, kind := random(), random(), r.IntN(2) == 0, []string{"number", "integer"}[r.IntN(2)]
		low, high = min(low, high), max(low, high)
		source := fmt.Sprintf(`{"type":%q,"minimum":%v,"maximum":%v}`, kind, low, high)
		if open {
			source = strings.ReplaceAll(source, `"m`, `"exclusiveM`)
		}
		valid := func(x float64) bool {
			return (low < x && x < high || !open && (x == low || x == high)) && (kind == "number" || x == float64(int(x)))
		}
		g, err := Compile([]byte(source))
		for _, x := range []float64{low, high, 0, float64(int(low) + 1), random(), random(), random(), random()} {
			if got := err == nil && matches(g, fmt.Sprint(x)); got != valid(x) {
				t.Fatalf("%s: %v matches: %v (%v)", source, x, got, err)
			}
		}
		if err == nil {
			text, _ := write(t, g, r)
			if x, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err != nil || !valid(x) || !json.Valid([]byte(text)) {
				t.Fatalf("%s allows %s", source, text)
			}
		}
	}
}

func TestPatternsAgainstRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for _, pattern := range []string{`^\d{3}-[A-F]+$`, `^(?i)né?$`, `^[^a-y]{2}$`, `^a|b$`, `^\p{Greek}.[\\"\n]$`, `x(yz)*`, `^$`} {
		g := mustCompile(t, `{"type":"string","pattern":`+spell(pattern)+`}`)
		for range 20 {
			var value string
			if text, ended := write(t, g, r); ended && (json.Unmarshal([]byte(text), &value) != nil || !regexp.MustCompile(pattern).MatchString(value)) {
				t.Errorf("%s allows %s", pattern, text)
			}
		}
	}
	for format := range formats {
		g := mustCompile(t, `{"type":"string","format":"`+format+`"}`)
		if text, _ := write(t, g, r); format == "date-time" && json.Unmarshal([]byte(text), new(time.Time)) != nil {
			t.Errorf("%s is no time", text)
		}
	}
}

func TestRefusals(t *testing.T) {
	for source, want := range map[string]string{
		`{"properties":{"a":{"type":"number","multipleOf":2}}}`: `"#/properties/a", the keyword "multipleOf"`,
		`{"uniqueItems":true}`:                               "uniqueItems",
		`{"type":"text"}`:                                    "text is not a type",
		`{"minLength":"3"}`:                                  `"minLength" must be of type integer`,
		`{"$ref":"#"}`:                                       "refers to itself",
		`{"$ref":"other.json"}`:                              "not a pointer",
		`{"$ref":"#/$defs/x"}`:                               "leads nowhere",
		`{"oneOf":[{"minimum":1},{}]}`:                       "anyOf",
		`{"type":"string","pattern":"(?=a)"}`:                "syntax",
		`{"type":"string","format":"colour"}`:                "colour",
		`{"type":"integer","minimum":0.2,"maximum":0.8}`:     "no value",
		`{"properties":{"a":{"$ref":"#"}},"required":["a"]}`: "no value",
		`{"type":"object"} x`:                                "not JSON",
		strings.Repeat(`{"items":`, 300) + "{}" + strings.Repeat("}", 300): "nested",
	} {
		if _, err := Compile([]byte(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", source, err, want)
		}
	}
}

func TestALongTextKeepsItsPlaceInBoundedMemory(t *testing.T) {
	m := mustCompile(t, `{"type":"array","items":{"type":"string","maxLength":3000}}`).Start()
	for i, piece := range strings.Split(`["`+strings.Repeat("a", 3000), "") {
		if err := m.Accept([]byte(piece)); err != nil || len(m.states) > 2*maxCachedStates {
			t.Fatalf("at byte %d there are %d states, with error %v", i, len(m.states), err)
		}
	}
	if m.Allows([]byte("a")) || m.Accept([]byte(`"]`)) != nil || !m.Finished() {
		t.Error("the string did not end at its limit")
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range cases {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, source string) {
		g, err := Compile([]byte(source))
		if err != nil {
			return
		}
		if text, ended := write(t, g, rand.New(rand.NewPCG(4, 4))); ended && !json.Valid([]byte(text)) {
			t.Errorf("it allows %q", text)
		}
	})
}
