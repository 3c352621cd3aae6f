// Package table reads CSV and other text files in the forms that editors and spreadsheets save.
// It deals with byte order marks, line ends, separators and empty rows, and leaves the meaning
// of the cells to its callers.
package table

import (
	"encoding/csv"
	"fmt"
	"io"
	"strings"
)

// maxRowBytes keeps a quote that is never closed from pulling the rest of a file into memory.
const maxRowBytes = 4 << 20

// Quoting says what quotes mean.
type Quoting int

// The ways to treat quotes.
const (
	StrictQuotes Quoting = iota // one that breaks the rules of CSV is a [csv.ParseError]
	LazyQuotes                  // one that breaks them is part of the cell
	NoQuotes                    // all are part of the cell, as in many tab-separated files
)

// hiddenQuote stands for a quote that package csv must not see. No UTF-8 text has this byte.
const hiddenQuote = "\xff"

// Reader reads a table one row at a time. Rows may differ in length.
type Reader struct {
	csv     *csv.Reader
	limit   *rowLimiter
	quoting Quoting
}

// NewReader returns a reader of the table in text, which should come from [Text] or [ReadText].
func NewReader(text io.Reader, separator rune, quoting Quoting) *Reader {
	if quoting == NoQuotes {
		text = quoteHider{text}
	}
	limit := &rowLimiter{text: text}
	r := csv.NewReader(limit)
	r.Comma = separator
	r.FieldsPerRecord = -1
	r.LazyQuotes = quoting == LazyQuotes
	r.TrimLeadingSpace = separator != '\t' // trimming tabs would drop empty cells
	return &Reader{r, limit, quoting}
}

// Next returns the next row that is not empty, with the space around each cell removed.
// After the last row it returns [io.EOF].
func (r *Reader) Next() ([]string, error) {
	for {
		row, err := r.csv.Read()
		r.limit.bytesRead = 0
		if err != nil {
			return nil, err
		}
		for i, cell := range row {
			if r.quoting == NoQuotes {
				cell = strings.ReplaceAll(cell, hiddenQuote, `"`)
			}
			row[i] = strings.TrimSpace(cell)
		}
		if CountFilled(row) > 0 {
			return row, nil
		}
	}
}

// Line returns the line, counted from 1, on which the row that Next last returned starts.
func (r *Reader) Line() int {
	line, _ := r.csv.FieldPos(0)
	return line
}

// CountFilled returns the number of cells that are not empty.
func CountFilled(row []string) (count int) {
	for _, cell := range row {
		if cell != "" {
			count++
		}
	}
	return count
}

type quoteHider struct{ text io.Reader }

func (h quoteHider) Read(p []byte) (int, error) {
	n, err := h.text.Read(p)
	for i, c := range p[:n] {
		switch c {
		case '"':
			p[i] = hiddenQuote[0]
		case hiddenQuote[0]:
			p[i]-- // still not UTF-8
		}
	}
	return n, err
}

// A rowLimiter fails once more than maxRowBytes have been read for one row.
type rowLimiter struct {
	text      io.Reader
	bytesRead int // since the end of the previous row
}

func (l *rowLimiter) Read(p []byte) (int, error) {
	n, err := l.text.Read(p)
	l.bytesRead += n
	if l.bytesRead > maxRowBytes {
		return 0, fmt.Errorf("a row is over the limit of %d bytes, perhaps from a quote that is never closed", maxRowBytes)
	}
	return n, err
}
