package table

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextIsTheSameHoweverItWasSaved(t *testing.T) {
	const want = "a\n\né\n"
	for _, file := range []string{
		want, "a\r\n\r\né\r\n", "a\r\ré\r", "a\r\r\né\n", "\uFEFF" + want,
		"\xff\xfea\x00\r\x00\n\x00\n\x00\xe9\x00\r\x00",
		"\xfe\xff\x00a\x00\n\x00\n\x00\xe9\x00\n",
	} {
		if got, err := ReadText(strings.NewReader(file), int64(len(want))); string(got) != want {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
		// Reading byte by byte splits each \r\n between two reads.
		if got, err := io.ReadAll(iotest.OneByteReader(Text(strings.NewReader(file)))); string(got) != want {
			t.Errorf("%q, byte by byte: got %q, %v", file, got, err)
		}
	}
	if _, err := ReadText(strings.NewReader(want), int64(len(want))-1); err == nil {
		t.Error("text over the limit was accepted")
	}
}

func TestRowsAreTrimmedAndKeepTheirLineNumbers(t *testing.T) {
	r, got := NewReader(strings.NewReader("a \t\t b\n\n \t\n\"c\nd\"\ne"), '\t', StrictQuotes), ""
	row, err := r.Next()
	for ; err == nil; row, err = r.Next() {
		got += fmt.Sprintf("%d%q ", r.Line(), row)
	}
	if want := `1["a" "" "b"] 4["c\nd"] 6["e"] `; got != want || !errors.Is(err, io.EOF) {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

func TestStrayQuotes(t *testing.T) {
	const text = "5\" nail,1\n"
	if _, err := NewReader(strings.NewReader(text), ',', StrictQuotes).Next(); !IsMalformed(err) {
		t.Errorf("strict: got %v", err)
	}
	if row, err := NewReader(strings.NewReader(text), ',', LazyQuotes).Next(); err != nil || row[0] != `5" nail` {
		t.Errorf("lazy: got %q, %v", row, err)
	}
	unclosed := strings.NewReader(`"` + strings.Repeat("1,2\n", maxRowBytes/2))
	if _, err := NewReader(unclosed, ',', LazyQuotes).Next(); err == nil || unclosed.Len() == 0 {
		t.Errorf("an unclosed quote gave %v, and left %d bytes unread", err, unclosed.Len())
	}
}

func TestSniffPicksTheSeparatorThatScoresHighest(t *testing.T) {
	extraCells := func(rows [][]string) (count float64) {
		for _, row := range rows {
			count += float64(len(row) - 1)
		}
		return count
	}
	for text, want := range map[string]string{
		"a,b,c;d":             "',' [[a b c;d]]",
		"1,5;2":               "';' [[1,5 2]]",
		"A \"title\"\na|b\nc": "'|' [[a b] [c]]",
		"a\tb":                `'\t' [[a b]]`,
		"one column":          `'\x00' []`,
	} {
		separator, rows := Sniff(func() io.Reader { return strings.NewReader(text) }, StrictQuotes, extraCells)
		if got := fmt.Sprintf("%q %v", separator, rows); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
