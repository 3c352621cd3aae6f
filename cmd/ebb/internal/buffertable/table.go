// Package buffertable reads and writes buffers to place, as CSV.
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
	"github.com/ebb/ebb/internal/format/plaintext"
)

// Limits on a table. Placing takes memory for each pair of buffers that are in use together.
const (
	maxBytes   = 16 << 20
	maxBuffers = 100_000
	maxPairs   = 20_000_000
	maxNumber  = 1 << 44
)

var columns = []string{"id", "lower", "upper", "size"}

// Table is buffers with names, each in use over [lower, upper).
type Table struct {
	IDs     []string
	Buffers []place.Buffer
}

// Read reads a CSV file with the columns id, lower, upper and size, in any order and
// among others. Commas, semicolons or tabs may separate them.
func Read(r io.Reader) (*Table, error) {
	text, err := plaintext.Read(r, maxBytes)
	if err != nil {
		return nil, err
	}
	for _, separator := range ",;\t" {
		rows := csv.NewReader(bytes.NewReader(text))
		rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = separator, -1, separator != '\t'
		if at, cells := findHeader(rows); at != nil {
			return readRows(rows, at, cells)
		}
	}
	return nil, errors.New("it has no header with the columns id, lower, upper and size")
}

// findHeader reads past any title, and returns where each column is and how many there are.
func findHeader(rows *csv.Reader) (at []int, cells int) {
	const mostTitleRows = 20
	for range mostTitleRows {
		row, _ := rows.Read() // a title need not be valid CSV
		at = at[:0]
		for _, name := range columns {
			at = append(at, slices.IndexFunc(row, func(cell string) bool { return strings.EqualFold(strings.TrimSpace(cell), name) }))
		}
		if slices.Min(at) >= 0 {
			return at, len(row)
		}
	}
	return nil, 0
}

func readRows(rows *csv.Reader, at []int, cells int) (*Table, error) {
	t := &Table{}
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return t, t.checkPairs()
		}
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(strings.Join(row, "")) == "" {
			continue
		}
		if err = t.add(row, at); len(row) > cells && strings.TrimSpace(strings.Join(row[cells:], "")) != "" {
			err = errors.New("it has more cells than the header, perhaps from a separator inside a number")
		}
		if err != nil {
			line, _ := rows.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func (t *Table) add(row []string, at []int) error {
	if len(t.IDs) == maxBuffers {
		return fmt.Errorf("there are more buffers than the limit of %d", maxBuffers)
	}
	var numbers [4]int64
	for i, name := range columns {
		if at[i] >= len(row) {
			return fmt.Errorf("its %s is missing", name)
		}
		// Data frames write 8.0. An exponent is refused, since spreadsheets round those.
		var err error
		if numbers[i], err = strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(row[at[i]]), ".0"), 10, 64); i > 0 && (err != nil || numbers[i] < 0 || numbers[i] > maxNumber) {
			return fmt.Errorf("its %s %q is not a whole number from 0 to 2^44", name, row[at[i]])
		}
	}
	if strings.EqualFold(strings.TrimSpace(row[at[0]]), "total") {
		return errors.New("it looks like a row of totals: remove it, or give the buffer another id")
	}
	lower, upper, size := numbers[1], numbers[2], numbers[3]
	if upper <= lower || size == 0 {
		return fmt.Errorf("a buffer of size %d over [%d, %d) is empty", size, lower, upper)
	}
	t.IDs, t.Buffers = append(t.IDs, strings.TrimSpace(row[at[0]])), append(t.Buffers, place.Buffer{First: int(lower), Last: int(upper - 1), Size: size})
	return nil
}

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
