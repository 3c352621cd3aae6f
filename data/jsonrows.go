package data

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// jsonRows reads a file that has a JSON object on each line as a table, with a column for each key.
type jsonRows struct {
	lines *bufio.Scanner
	keys  []string // if nil, those of the first object
	line  int
}

func newJSONRows(text io.Reader, keys []string) *jsonRows {
	const maxLineBytes = 4 << 20
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxLineBytes)
	return &jsonRows{lines: lines, keys: keys}
}

func (r *jsonRows) Line() int { return r.line }

func (r *jsonRows) Next() ([]string, error) {
	for r.lines.Scan() {
		r.line++
		line := bytes.TrimSpace(r.lines.Bytes())
		if len(line) == 0 {
			continue
		}
		var object map[string]json.RawMessage
		if err := json.Unmarshal(line, &object); err != nil || !utf8.Valid(line) {
			return nil, errors.Join(fmt.Errorf("line %d should be one JSON object in UTF-8", r.line), err)
		}
		if r.keys == nil {
			r.keys = slices.Sorted(maps.Keys(object))
		}
		row := make([]string, len(r.keys))
		for i, key := range r.keys {
			if json.Unmarshal(object[key], &row[i]) != nil { // it is missing, or no string
				row[i] = string(object[key])
			}
			row[i] = strings.TrimSpace(row[i])
		}
		return row, nil
	}
	if err := r.lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", r.line+1, err)
	}
	return nil, io.EOF
}

func findJSONLayout(open func() io.Reader) (l layout, err error) {
	const sampleRows = 40
	rows := newJSONRows(open(), nil)
	for len(l.sample) < sampleRows {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return l, err
		}
		l.sample = append(l.sample, row)
	}
	l.header, l.width = rows.keys, len(rows.keys)
	if l.width == 0 {
		return l, errNoRows
	}
	return l, nil
}
