package data

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/table"
)

// A layout says how a CSV file separates its cells, and where its examples start.
type layout struct {
	separator rune
	skipped   int      // the number of title and header rows
	header    []string // nil if there is none
	first     []string // the first example
}

// textFromStart returns a new reader of a file's text, without moving the file's offset.
func textFromStart(file io.ReaderAt) io.Reader {
	return table.Text(io.NewSectionReader(file, 0, 1<<62))
}

// findLayout works out a file's layout from its first rows. Label is the name of the labels' column.
func findLayout(file io.ReaderAt, label string) (layout, error) {
	separator, rows := table.Sniff(func() io.Reader { return textFromStart(file) }, table.LazyQuotes, numericFraction)
	if rows == nil {
		return layout{}, errors.New("it has no rows with a number and a label, separated by commas, semicolons or tabs")
	}
	// The row with the most numbers shows how wide the table is. Narrower rows at the top are a title.
	widest := slices.MaxFunc(rows, func(a, b []string) int { return countNumbers(a) - countNumbers(b) })
	minCells := max(table.CountFilled(widest)-1, 2)
	titleRows := slices.IndexFunc(rows, func(row []string) bool { return table.CountFilled(row) >= minCells })

	top := rows[titleRows]
	namesLabel := slices.ContainsFunc(top, func(cell string) bool { return strings.EqualFold(cell, label) })
	if countNumbers(top) > 0 && !namesLabel {
		return layout{separator: separator, skipped: titleRows, first: top}, nil
	}
	return layout{separator: separator, skipped: titleRows + 1, header: top, first: rows[min(titleRows+1, len(rows)-1)]}, nil
}

// numericFraction scores a separator by the fraction of the cells that it turns into numbers.
// A row that it does not split at all is no evidence for it, so those numbers do not count.
func numericFraction(rows [][]string) float64 {
	cells, numbers := 1, 0 // starting at 1 avoids dividing by 0
	for _, row := range rows {
		filled := table.CountFilled(row)
		cells += filled
		if filled > 1 {
			numbers += countNumbers(row)
		}
	}
	return float64(numbers) / float64(cells)
}
