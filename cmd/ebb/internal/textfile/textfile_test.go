package textfile

import (
	"slices"
	"strings"
	"testing"
)

func TestEachFormOfAFileGivesItsTexts(t *testing.T) {
	for _, c := range []struct {
		name, contents string
		want           []string
	}{
		{"a.txt", "", nil},
		{"a.txt", " é \n\n{\"text\": \"b\"}", []string{" é ", "", `{"text": "b"}`}},
		{"a.txt", "\xef\xbb\xbfa\r\nb\rc\r\n", []string{"a", "b", "c"}},
		{"a.txt", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", []string{"é", "b"}},
		{"a.txt", strings.Repeat("a", maxLineBytes) + "\n", []string{strings.Repeat("a", maxLineBytes)}},
		{"A.JSONL", "{\"id\": 1, \"text\": \"a\\nb\"}\r\n \r\n{\"text\": \"\"}\n\n", []string{"a\nb", ""}},
	} {
		got, err := NewReader(strings.NewReader(c.contents), IsJSONLines(c.name)).Next(10, 100)
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%.40q gave %.40q, %v", c.contents, got, err)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"{\"text\": \"caf\xe9\"}": "is not UTF-8", "{\x00}\x00": "has a NUL byte", `{"text": "a"`: "should be one JSON object",
		`{"body": "a"}`: "should be a JSON object with", `{"text": 1}`: "should be a JSON object with", `["a"]`: "should be a JSON object with",
		strings.Repeat("a", maxLineBytes+1): "is over the limit",
	} {
		_, err := NewReader(strings.NewReader("{\"text\": \"a\"}\n\n"+line+"\n"), true).Next(10, 100)
		if err == nil || !strings.Contains(err.Error(), "line 3 "+want) {
			t.Errorf("%.40q gave %v", line, err)
		}
	}
}

func TestAGroupEndsAtEitherLimit(t *testing.T) {
	r := NewReader(strings.NewReader("a\nb\nlong\nc\n"), false)
	for _, want := range [][]string{{"a", "b"}, {"long"}, {"c"}, nil} {
		if got, err := r.Next(2, 4); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}
