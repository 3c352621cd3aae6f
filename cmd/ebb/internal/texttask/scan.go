package texttask

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"strings"

	"github.com/ebb/ebb/text"
)

// A scan is what one pass over a source found.
type scan struct {
	// byRows counts the examples that take each number of rows in a batch.
	byRows          []int
	tokens, targets int64
	mostTokens      int
	// checksum is of the texts, and not of their tokens, since some chat templates write the date.
	checksum hash.Hash32
}

// A lineList names the first few of some lines, and counts the rest.
type lineList struct {
	first []string
	count int
}

func (l *lineList) add(description string) {
	const maxNamed = 5
	l.count++
	if l.count <= maxNamed {
		l.first = append(l.first, description)
	}
}

func (l *lineList) join(separator string) string {
	if l.count > len(l.first) {
		return fmt.Sprintf("%s%sand %d more", strings.Join(l.first, separator), separator, l.count-len(l.first))
	}
	return strings.Join(l.first, separator)
}

// scanSource encodes all of a source's examples. Its error names the lines that are bad or too long.
func scanSource(ctx context.Context, model *text.Trainable, source Source, warn func(string)) (*scan, error) {
	s := &scan{checksum: crc32.NewIEEE()}
	var bad, long, cut lineList
	for i := range source.Len() {
		example, line, err := source.At(i)
		if err != nil && line == 0 || ctx.Err() != nil {
			return nil, errors.Join(err, context.Cause(ctx))
		}
		var e text.Encoded
		if err == nil {
			err = json.NewEncoder(s.checksum).Encode(example)
		}
		if err == nil {
			e, err = model.Encode(example)
		}
		switch {
		case errors.Is(err, text.ErrTooLong):
			long.add(fmt.Sprint("line ", line))
		case err != nil:
			bad.add(fmt.Sprintf("line %d: %s", line, strings.TrimPrefix(err.Error(), text.ErrInput.Error()+": ")))
		case e.Truncated:
			cut.add(fmt.Sprint("line ", line))
			fallthrough
		default:
			s.add(e)
		}
	}
	switch {
	case bad.count > 0:
		return nil, fmt.Errorf("%s: %s", source.Name(), bad.join("\n  "))
	case long.count > 0:
		return nil, fmt.Errorf("%s: over the limit of %d tokens: %s; shorten them, or let --truncate cut off their ends", source.Name(), model.MaxTokens(), long.join(", "))
	case source.Len() == 0:
		return nil, fmt.Errorf("%s has no examples", source.Name())
	case s.tokens > 0 && s.targets == 0 && s.countsTargets():
		return nil, fmt.Errorf("%s: no token to learn is among the first %d of any example", source.Name(), model.MaxTokens())
	case cut.count > 0:
		warn(fmt.Sprintf("%s: %d of %d examples are cut to their first %d tokens: %s", source.Name(), cut.count, source.Len(), model.MaxTokens(), cut.join(", ")))
	}
	return s, nil
}

func (s *scan) add(e text.Encoded) {
	for len(s.byRows) <= len(e.Tokens) {
		s.byRows = append(s.byRows, 0)
	}
	s.byRows[len(e.Tokens)]++
	tokens := len(e.Tokens)
	if e.Targets != nil {
		tokens++ // the last one, which is only a target
	}
	s.tokens, s.mostTokens = s.tokens+int64(tokens), max(s.mostTokens, tokens)
	for _, target := range e.Targets {
		if target != text.NoTarget {
			s.targets++
		}
	}
}

// longest returns the most rows that an example takes.
func (s *scan) longest() int { return len(s.byRows) - 1 }

// countsTargets reports whether the examples are those of a language model.
func (s *scan) countsTargets() bool { return s.mostTokens > s.longest() }

// largestBatch returns the rows of each of the longest examples, of which it takes that many.
func (s *scan) largestBatch(count int) (lengths []int) {
	for rows := s.longest(); rows > 0; rows-- {
		for range min(s.byRows[rows], count-len(lengths)) {
			lengths = append(lengths, rows)
		}
	}
	return lengths
}
