// Package textfile reads the texts that the text commands work on, a group at a time, so that a file
// of any length takes the same memory.
package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/format/table"
)

// maxLineBytes bounds the memory that one line takes, which is outside the budget.
const maxLineBytes = 4 << 20

// IsJSONLines reports whether a file's name says that each of its lines is a JSON object.
func IsJSONLines(name string) bool {
	return slices.Contains([]string{".jsonl", ".ndjson", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// Reader reads a file that has a text on each line.
type Reader struct {
	lines  *bufio.Scanner
	isJSON bool
	line   int
}

// NewReader returns a reader of a file's lines. An empty line is an empty text. If isJSON is set,
// each line is an object with the key "text" instead, and empty lines are skipped.
func NewReader(file io.Reader, isJSON bool) *Reader {
	lines := bufio.NewScanner(table.Text(file))
	lines.Buffer(nil, maxLineBytes+len("\n"))
	return &Reader{lines: lines, isJSON: isJSON}
}

// Next returns the next texts: maxTexts of them, or as many as it takes to reach maxBytes, or the
// rest of the file. At the end it returns none.
func (r *Reader) Next(maxTexts, maxBytes int) (texts []string, err error) {
	for len(texts) < maxTexts && maxBytes > 0 && r.lines.Scan() {
		r.line++
		line := r.lines.Bytes()
		if r.isJSON && len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		text, err := r.parse(line)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", r.line, err)
		}
		texts = append(texts, text)
		maxBytes -= len(text)
	}
	if errors.Is(r.lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is over the limit of %d bytes: divide it into shorter texts", r.line+1, maxLineBytes)
	}
	return texts, r.lines.Err()
}

func (r *Reader) parse(line []byte) (string, error) {
	if bytes.IndexByte(line, 0) >= 0 {
		return "", errors.New("has a NUL byte: remove it or, if the file is UTF-16, save it as UTF-8")
	}
	if !utf8.Valid(line) {
		return "", errors.New("is not UTF-8 text: save the file as UTF-8")
	}
	if !r.isJSON {
		return string(line), nil
	}
	var record struct {
		Text *string `json:"text"`
	}
	err := json.Unmarshal(line, &record)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return "", fmt.Errorf(`should be one JSON object such as {"text": "a sentence"}: %w`, syntax)
	}
	if err != nil || record.Text == nil {
		return "", errors.New(`should be a JSON object with a string under the key "text"`)
	}
	return *record.Text, nil
}

// MaxWholeBytes bounds a text that is read whole, which is outside the budget.
const MaxWholeBytes = maxLineBytes

// ReadWhole returns all of a file as one text, without the line break at its end.
func ReadWhole(file io.Reader) (string, error) {
	text, err := table.ReadText(file, MaxWholeBytes)
	return string(bytes.TrimSuffix(text, []byte("\n"))), err
}
