// Package buffertable reads and writes CSV files that list buffers to be placed in an arena.
package buffertable

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/compile/place"
	"github.com/ebb/ebb/internal/format/table"
)

// These limit the size of a table. Pairs are limited because placement needs memory for each
// pair of buffers whose lifetimes overlap.
const (
	maxBytes   = 16 << 20
	maxBuffers = 100_000
	maxPairs   = 20_000_000
	maxNumber  = 1 << 44
)

var columns = []string{"id", "lower", "upper", "size"}

// Table is a list of named buffers. In the file, each is in use from time lower up to, but not including, upper.
type Table struct {
	IDs     []string
	Buffers []place.Buffer
}

// Read reads a CSV file with the columns id, lower, upper and size, in any order and
// among others. Commas, semicolons, tabs or bars may separate them.
func Read(r io.Reader) (*Table, error) {
	text, err := table.ReadText(r, maxBytes)
	if err != nil {
		return nil, err
	}
	open := func() io.Reader { return bytes.NewReader(text) }
	separator, sample := table.Sniff(open, table.StrictQuotes, func(rows [][]string) float64 {
		if slices.ContainsFunc(rows, isHeader) {
			return 1
		}
		return 0
	})
	if sample == nil {
		return nil, errors.New("it has no header with the columns id, lower, upper and size")
	}
	rows := table.NewReader(open(), separator, table.StrictQuotes)
	for { // skip any title, which need not be valid CSV
		row, err := rows.Next()
		if err != nil && !table.IsMalformed(err) {
			return nil, err
		}
		if isHeader(row) {
			return readRows(rows, row)
		}
	}
}

// findColumns returns the index in a row of each name in columns, or -1 for a name that is missing.
func findColumns(row []string) (at []int) {
	for _, name := range columns {
		at = append(at, slices.IndexFunc(row, func(cell string) bool { return strings.EqualFold(cell, name) }))
	}
	return at
}

func isHeader(row []string) bool { return !slices.Contains(findColumns(row), -1) }

func readRows(rows *table.Reader, header []string) (*Table, error) {
	t, at := &Table{}, findColumns(header)
	for {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return t, t.checkPairs()
		}
		if err != nil {
			return nil, err
		}
		if len(row) > len(header) && table.CountFilled(row[len(header):]) > 0 {
			err = errors.New("it has more cells than the header, perhaps from a separator inside a number")
		} else {
			err = t.add(row, at)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", rows.Line(), err)
		}
	}
}

// add appends the buffer in a row. At is the result of findColumns for the header.
func (t *Table) add(row []string, at []int) error {
	if len(t.IDs) == maxBuffers {
		return fmt.Errorf("there are more buffers than the limit of %d", maxBuffers)
	}
	var numbers [4]int64
	for i, name := range columns {
		if at[i] >= len(row) {
			return fmt.Errorf("its %s is missing", name)
		}
		if name == "id" {
			continue
		}
		// Data frame libraries write 8 as 8.0, so that is accepted. An exponent is not, because
		// spreadsheets round the numbers that they write with one.
		n, err := strconv.ParseInt(strings.TrimSuffix(row[at[i]], ".0"), 10, 64)
		if err != nil || n < 0 || n > maxNumber {
			return fmt.Errorf("its %s %q is not a whole number from 0 to 2^44", name, row[at[i]])
		}
		numbers[i] = n
	}
	if strings.EqualFold(row[at[0]], "total") {
		return errors.New("it looks like a row of totals: remove it, or give the buffer another id")
	}
	lower, upper, size := numbers[1], numbers[2], numbers[3]
	if upper <= lower || size == 0 {
		return fmt.Errorf("a buffer of size %d over [%d, %d) is empty", size, lower, upper)
	}
	t.IDs = append(t.IDs, row[at[0]])
	t.Buffers = append(t.Buffers, place.Buffer{First: int(lower), Last: int(upper - 1), Size: size})
	return nil
}

// checkPairs fails if more than maxPairs pairs of buffers have overlapping lifetimes.
func (t *Table) checkPairs() error {
	var starts, ends []int
	for _, b := range t.Buffers {
		starts, ends = append(starts, b.First), append(ends, b.Last)
	}
	slices.Sort(starts)
	slices.Sort(ends)
	pairs := 0
	for started, first := range starts {
		ended, _ := slices.BinarySearch(ends, first)
		pairs += started - ended
	}
	if pairs > maxPairs {
		return fmt.Errorf("%d pairs of buffers are in use together, over the limit of %d", pairs, maxPairs)
	}
	return nil
}

// Write writes the table as CSV, with the column offset added.
func (t *Table) Write(w io.Writer) error {
	rows := [][]string{append(slices.Clone(columns), "offset")}
	for i, b := range t.Buffers {
		rows = append(rows, []string{t.IDs[i], strconv.Itoa(b.First), strconv.Itoa(b.Last + 1), fmt.Sprint(b.Size), fmt.Sprint(b.Offset)})
	}
	return csv.NewWriter(w).WriteAll(rows)
}
