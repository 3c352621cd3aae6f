package texttask

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/format/table"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// maxLineBytes bounds the memory that one line takes, which is outside the budget.
const maxLineBytes = 2 << 20

// jsonLines is the source whose lines are JSON objects with a "text" or with "messages". Empty lines are skipped.
type jsonLines struct {
	file  *os.File
	count int
	lines *bufio.Scanner
	// read counts the examples that lines has passed, and line their lines.
	read, line int
}

// OpenLines opens the examples of a language model.
func OpenLines(name string) (Source, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s should be a file that can be read more than once, with a JSON object on each line", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	s := &jsonLines{file: file}
	s.rewind()
	for err == nil {
		err = s.advance()
	}
	if !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, file.Close())
	}
	s.count = s.read
	s.rewind()
	return s, nil
}

func (s *jsonLines) Name() string { return s.file.Name() }
func (s *jsonLines) Len() int     { return s.count }
func (s *jsonLines) Close() error { return s.file.Close() }

func (s *jsonLines) rewind() {
	s.lines, s.read, s.line = bufio.NewScanner(table.Text(io.NewSectionReader(s.file, 0, math.MaxInt64))), 0, 0
	s.lines.Buffer(nil, maxLineBytes+len("\n"))
}

// advance moves to the next line that is not empty.
func (s *jsonLines) advance() error {
	for s.lines.Scan() {
		s.line++
		if len(bytes.TrimSpace(s.lines.Bytes())) > 0 {
			s.read++
			return nil
		}
	}
	switch err := s.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s: line %d is over the limit of %d bytes: divide it into shorter texts", s.Name(), s.line+1, maxLineBytes)
	case err != nil:
		return err
	}
	return io.EOF
}

func (s *jsonLines) At(i int) (text.Example, int, error) {
	if i < s.read-1 {
		s.rewind()
	}
	for s.read <= i {
		if err := s.advance(); err != nil {
			return text.Example{}, 0, err
		}
	}
	e, err := parseLine(s.lines.Bytes())
	return e, s.line, err
}

func parseLine(line []byte) (e text.Example, err error) {
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
		return e, errors.New("it is not UTF-8 text: save the file as UTF-8")
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(line, &fields) != nil {
		return e, errors.New(`it should be one JSON object, such as {"text": "…"} or {"messages": […]}`)
	}
	// A table that was exported as JSON has null for what a row lacks.
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	switch plain, messages := fields["text"], fields["messages"]; {
	case plain != nil && messages != nil:
		return e, errors.New(`it has both "text" and "messages": remove the one that is not to be learned`)
	case plain != nil && json.Unmarshal(plain, &e.Text) != nil:
		return e, errors.New(`its "text" is not a string`)
	case plain != nil:
		return e, nil
	case messages == nil:
		return e, fmt.Errorf(`it has neither "text" nor "messages", only %.40q`, slices.Sorted(maps.Keys(fields))[:min(len(fields), 8)])
	}
	e.Chat, err = parseConversation(fields)
	return e, err
}

func parseConversation(fields map[string]json.RawMessage) (*chat.Conversation, error) {
	c := new(chat.Conversation)
	for key, into := range map[string]any{"messages": &c.Messages, "tools": &c.Tools, "chat_template_kwargs": &c.Switches} {
		if fields[key] == nil {
			continue
		}
		if err := json.Unmarshal(fields[key], into); err != nil {
			return nil, fmt.Errorf("its %q: %w", key, err)
		}
	}
	return c, nil
}
