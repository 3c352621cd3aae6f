package data

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/table"
)

// This file has the choices of [Options.Version1]. Checkpoints depend on them, so they must not be improved.

func isVersion1Number(cell string) bool {
	_, ok := parseNumber(cell)
	return ok
}

// findVersion1Layout takes narrow rows at the top for a title, and a row of words for a header.
func findVersion1Layout(open func() io.Reader, label string) (l layout, err error) {
	separator, rows := table.Sniff(open, table.LazyQuotes, func(rows [][]string) float64 { return numericFraction(rows, isVersion1Number) })
	if rows == nil {
		return l, errNoRows
	}
	widest := slices.MaxFunc(rows, func(a, b []string) int { return count(a, isVersion1Number) - count(b, isVersion1Number) })
	start := slices.IndexFunc(rows, func(row []string) bool { return table.CountFilled(row) >= max(table.CountFilled(widest)-1, 2) })
	l = layout{separator: separator, titles: rows[:start], sample: rows[start:], width: len(rows[start])}
	if top := rows[start]; count(top, isVersion1Number) == 0 || isOneOf(label, top) {
		l.header, l.sample = top, rows[min(start+1, len(rows)-1):]
	}
	return l, nil
}

// chooseVersion1Columns uses the columns that have a name or, with no header, a value in the first row.
func (s *sheet) chooseVersion1Columns() (features []int, err error) {
	names, first := s.header, s.sample[0]
	if names == nil {
		names = first
	}
	for i, name := range names {
		if name != "" {
			features = append(features, i)
		}
	}
	if s.header == nil {
		s.width = features[len(features)-1] + 1
	}
	label := slices.IndexFunc(s.header, func(name string) bool { return strings.EqualFold(name, cmp.Or(s.o.Label, "label")) })
	if label < 0 && s.o.Label != "" {
		return nil, fmt.Errorf("it has no column %q, only %q", s.o.Label, s.header)
	} else if label < 0 {
		label = features[len(features)-1]
		text := slices.DeleteFunc(slices.Clone(features), func(i int) bool { return i >= len(first) || first[i] == "" || isVersion1Number(first[i]) })
		if len(text) == 1 && !s.o.Regression {
			label = text[0]
		}
	}
	s.labels = []int{label}
	return slices.DeleteFunc(features, func(i int) bool { return i == label }), nil
}

// isVersion1Picture reports whether a path inside a class's folder is read.
func isVersion1Picture(path string) bool {
	return !strings.Contains(path, "/") && isOneOf(filepath.Ext(path), []string{".png", ".jpg", ".jpeg", ".webp"})
}
