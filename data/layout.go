package data

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/table"
)

// A layout says how a table's file separates its cells, and where its examples start.
type layout struct {
	separator rune
	titles    [][]string // the rows above the table
	header    []string   // nil if there is none
	sample    [][]string // the first examples, each with at least width cells
	width     int
	// headerDoubt is set if the first example may be a header after all.
	headerDoubt error
}

var errNoRows = errors.New("it has no rows with a number and a label, separated by commas, semicolons or tabs")

// findLayout works out a file's layout from its first rows. A row that has one of the given names is a header.
func findLayout(open func() io.Reader, o *TableOptions, names []string) (l layout, err error) {
	var rows [][]string
	for _, separators := range []string{";\t,|", " "} {
		if o.Separator != 0 {
			separators = string(o.Separator)
		}
		if rows == nil {
			l.separator, rows = table.SniffAmong(separators, open, o.quoting(), separatorScore)
		}
	}
	if rows == nil && o.Unlabelled { // one column is then enough
		l.separator, rows = table.SniffAmong(";", open, o.quoting(), func(rows [][]string) float64 { return float64(len(rows)) })
	}
	if rows == nil {
		return l, errNoRows
	}
	body := rows[len(rows)/2:]
	start := slices.IndexFunc(rows, func(row []string) bool { return !isHeading(row, body) })
	if start < 0 || len(rows) == 1 && !o.NoHeader && !slices.ContainsFunc(rows[0], isNumber) {
		return l, errNoRows
	}
	if header := findHeader(rows, start, o, names); header >= 0 {
		l.titles, l.header, l.sample = rows[:header], rows[header], rows[header+1:]
		l.header = uncommented(l.header, l.separator)
	} else if o.NoHeader { // whatever fills a row is then an example
		first := slices.IndexFunc(rows[:start+1], func(row []string) bool { return table.CountFilled(row) >= mostFilled(body) })
		if first < 0 {
			first = start
		}
		l.titles, l.sample = rows[:first], rows[first:]
	} else {
		l.titles, l.sample = rows[:start], rows[start:]
		if looksLikeNames(l.sample[0], l.sample[1:]) {
			l.headerDoubt = headerDoubt(l.sample[0])
		}
	}
	if len(l.sample) == 0 {
		return l, errNoRows
	}
	l.findWidth()
	return l, nil
}

// uncommented removes the "# " that numpy.savetxt puts before a header.
func uncommented(header []string, separator rune) []string {
	if header[0] == "#" && separator == ' ' && len(header) > 1 {
		return header[1:]
	}
	header[0] = strings.TrimPrefix(header[0], "# ")
	return header
}

func (o *TableOptions) quoting() table.Quoting {
	if o.NoQuotes {
		return table.NoQuotes
	}
	return table.LazyQuotes
}

func headerDoubt(row []string) error {
	return fmt.Errorf("%.60q could be the columns' names or an example: say which with --header or --no-header", strings.Join(row, ","))
}

// separatorScore scores a separator by how many rows it splits into the same number of cells, and how many cells it turns into numbers.
func separatorScore(rows [][]string) float64 {
	length := usualLength(rows)
	if length < 2 {
		return 0
	}
	return float64(count(rows, func(row []string) bool { return len(row) == length }))/float64(len(rows)) + numericFraction(rows, isNumber)
}

// usualLength returns the most common length of the rows that have several cells, or 0 if hardly any have.
func usualLength(rows [][]string) (usual int) {
	counts, split := map[int]int{}, 0
	for _, row := range rows {
		if len(row) > 1 {
			split++
			counts[len(row)]++
			if counts[len(row)] >= counts[usual] {
				usual = len(row)
			}
		}
	}
	if split == 0 || len(rows[len(rows)-1]) < 2 && 2*split < len(rows) {
		return 0
	}
	return usual
}

// numericFraction returns the fraction of the cells that are numbers. A row that is not split at all is
// no evidence for a separator, so its number does not count.
func numericFraction(rows [][]string, isNumber func(string) bool) float64 {
	cells, numbers := 1, 0 // starting at 1 avoids dividing by 0
	for _, row := range rows {
		filled := table.CountFilled(row)
		cells += filled
		if filled > 1 {
			numbers += count(row, isNumber)
		}
	}
	return float64(numbers) / float64(cells)
}

func mostFilled(rows [][]string) (most int) {
	for _, row := range rows {
		most = max(most, table.CountFilled(row))
	}
	return most
}

// cellsOf returns one column of some rows.
func cellsOf(rows [][]string, column int) (cells []string) {
	for _, row := range rows {
		if column < len(row) {
			cells = append(cells, row[column])
		}
	}
	return cells
}

func hasNumbers(cells []string) bool { return count(cells, isNumber) > count(cells, isText) }

// isHeading reports whether a row at the top of a table is a title or a header of words, given rows from further down.
func isHeading(row []string, body [][]string) bool {
	filled, width := table.CountFilled(row), mostFilled(body)
	if width > 1 && (len(row) == 1 || filled == 1 && isText(row[0])) || strings.HasPrefix(row[0], "# ") && len(row) < width {
		return true
	}
	if filled >= width-1 && slices.ContainsFunc(row, isNumber) || filled >= width && recurs(row, body) {
		return false
	}
	for i, cell := range row {
		if isText(cell) && hasNumbers(cellsOf(body, i)) {
			return true
		}
	}
	return false
}

// findHeader returns the index of the header among the rows, or -1. The rows before start are headings.
func findHeader(rows [][]string, start int, o *TableOptions, names []string) int {
	if o.NoHeader {
		return -1
	}
	width := mostFilled(rows[start:])
	header, filled := -1, max(width-1, min(width, 2))
	for i, row := range rows[:start+1] {
		hasName := slices.ContainsFunc(row, func(cell string) bool { return isOneOf(cell, names) })
		switch n := table.CountFilled(row); {
		case strings.HasPrefix(row[0], "# ") && n < width: // a comment
		case hasName && n >= min(width, 2) && len(row) >= width-1 && (i < start || header < 0 && !recurs(row, rows[i+1:])):
			return i
		case i < start && n >= filled:
			header, filled = i, n
		}
	}
	if header >= 0 {
		return header
	}
	// A header that leaves most columns unnamed is still no title, if it has a cell for each of them.
	if start > 0 && table.CountFilled(rows[start-1]) > 1 && 2*table.CountFilled(rows[start-1]) >= width && len(rows[start-1]) >= width && rows[start-1][0] == "" {
		return start - 1
	}
	// In a table of texts, short words that no example repeats are names.
	isName := func(cell string) bool {
		return cell == "" || isText(cell) && len(strings.Fields(cell)) <= 3 && !strings.ContainsAny(cell, ".!?")
	}
	if top := rows[start]; o.Header || count(top, isName) == len(top) && start+1 < len(rows) && !recurs(top, rows[start+1:]) {
		return start
	}
	return -1
}

// recurs reports whether a row has a text that one of the others has in the same column, as examples of one class do.
func recurs(row []string, others [][]string) bool {
	return slices.ContainsFunc(others, func(other []string) bool {
		if slices.Equal(row, other) { // a repeated header
			return false
		}
		for i, cell := range row[:min(len(row), len(other))] {
			if cell == other[i] && isText(cell) {
				return true
			}
		}
		return false
	})
}

func numbersOf(row []string) (numbers []float64) {
	for _, cell := range row {
		if x, ok := anyNumber(cell); ok {
			numbers = append(numbers, x)
		}
	}
	return numbers
}

// stepOf returns the constant difference between two or more numbers, or 0 if they have none.
func stepOf(numbers []float64) float64 {
	for i := 2; i < len(numbers); i++ {
		if numbers[i]-numbers[i-1] != numbers[1]-numbers[0] {
			return 0
		}
	}
	if len(numbers) < 2 {
		return 0
	}
	return numbers[1] - numbers[0]
}

// looksLikeNames reports whether a first row stands out from the others as a header would, such as one of years,
// of wavelengths or of the column numbers that pandas writes.
func looksLikeNames(first []string, others [][]string) bool {
	all := numbersOf(first)
	if recurs(first, others) {
		return false
	}
	if len(all) == 0 {
		return slices.ContainsFunc(first, isText)
	}
	sets := [][2]int{{0, 0}} // how many numbers to leave out at each end
	if len(all) == table.CountFilled(first) && len(all) > 2 {
		sets = append(sets, [2]int{0, 1}, [2]int{1, 0}) // the labels' column may be named apart from the others
	}
	for _, set := range sets {
		part := func(numbers []float64) []float64 {
			return numbers[min(set[0], len(numbers)):max(len(numbers)-set[1], min(set[0], len(numbers)))]
		}
		only := func(holds func([]float64) bool) bool {
			return holds(part(all)) && len(others) > 1 && !slices.ContainsFunc(others, func(row []string) bool { return holds(part(numbersOf(row))) })
		}
		allWhole := func(numbers []float64) bool { return count(numbers, isWhole) == len(numbers) }
		ascending := func(numbers []float64) bool {
			return slices.IsSorted(numbers) && len(slices.Compact(slices.Clone(numbers))) == len(numbers)
		}
		numbers := part(all)
		step, least := stepOf(numbers), slices.Min(numbers)
		consecutive, years := (step == 1 || step == -1) && isWhole(least), least >= 1900 && slices.Max(numbers) <= 2100
		switch n := len(numbers); {
		case consecutive && (least == 0 && n > 2 || years),
			consecutive && least == 0 && 2*count(others, func(row []string) bool { return allWhole(numbersOf(row)) }) <= len(others)+1 && len(others) > 3,
			n > 2 && only(func(numbers []float64) bool { return stepOf(numbers) != 0 }),
			n > 1 && ascending(numbers) && only(allWhole),
			n > 7 && only(ascending):
			return true
		}
	}
	return false
}

// findWidth counts the columns, and pads the sample's rows to that.
func (l *layout) findWidth() {
	l.width = len(l.header)
	if l.header == nil {
		l.width = max(usualLength(l.sample), 1)
	} else if l.hasRowNames() {
		l.header = append([]string{""}, l.header...)
		l.width++
	}
	for i, row := range l.sample {
		l.sample[i] = append(row, make([]string, max(l.width-len(row), 0))...)
	}
}

// hasRowNames reports whether the rows start with a cell that the header leaves out, as R writes them.
// It tells those from a header that lacks its last name by their being unique, and no measurements.
func (l *layout) hasRowNames() bool {
	named := len(l.header)
	for named > 0 && l.header[named-1] == "" {
		named--
	}
	if l.header[0] == "" || slices.ContainsFunc(l.sample, func(row []string) bool { return len(row) != len(l.header)+1 }) {
		return false
	}
	names := cellsOf(l.sample, 0)
	return table.CountFilled(cellsOf(l.sample, named)) > 0 && distinct(names) == len(names) &&
		count(names, isText)+count(names, isWholeNumber) == len(names)
}

func distinct(cells []string) int { return len(slices.Compact(slices.Sorted(slices.Values(cells)))) }
