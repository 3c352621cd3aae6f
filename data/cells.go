package data

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var toGoSyntax = strings.NewReplacer(",", ".", "−", "-")

// parseNumber reads a decimal number that fits a float32. Its decimal mark may be a point or a comma.
func parseNumber(cell string) (float64, bool) {
	if strings.IndexByte(cell, ',') >= 0 || strings.Contains(cell, "−") {
		cell = toGoSyntax.Replace(cell)
	}
	x, err := strconv.ParseFloat(cell, 64)
	return x, err == nil && math.Abs(x) <= math.MaxFloat32 && !strings.ContainsAny(cell, "xX_")
}

// groupedDigits matches the whole part of a number that has separators of thousands, or of lakhs.
var groupedDigits = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}([.,'’\pZ]\d{2,3})*[.,'’\pZ]\d{3}$`)

// parseWithMark reads a number whose decimal mark is known, so that any other mark separates thousands.
// A mark of 0 is as for [parseNumber].
func parseWithMark(cell string, mark rune) (float64, bool) {
	if mark == 0 {
		return parseNumber(cell)
	}
	whole, fraction, hasMark := strings.Cut(cell, string(mark))
	if len(whole) > 4 && groupedDigits.MatchString(whole) {
		whole = strings.Map(func(r rune) rune {
			if strings.ContainsRune("-−0123456789", r) {
				return r
			}
			return -1
		}, whole)
	}
	if strings.ContainsAny(whole, ".,") {
		return 0, false
	}
	if hasMark {
		whole += "." + fraction
	}
	return parseNumber(whole)
}

// anyNumber reads a number however it is written, for finding out what a table's rows and columns are.
func anyNumber(cell string) (float64, bool) {
	for _, mark := range []rune{0, '.', ','} {
		if x, ok := parseWithMark(cell, mark); ok {
			return x, true
		}
	}
	return 0, false
}

func isNumber(cell string) bool {
	_, ok := anyNumber(cell)
	return ok
}

func isWhole(x float64) bool { return x == math.Trunc(x) }

func isWholeNumber(cell string) bool {
	x, ok := anyNumber(cell)
	return ok && isWhole(x)
}

func isText(cell string) bool { return !isMissing(cell) && !isNumber(cell) }

// parseTruth reads the true and false of spreadsheets, pandas and R as 1 and 0.
func parseTruth(cell string) (float64, bool) {
	if strings.EqualFold(cell, "true") {
		return 1, true
	}
	return 0, strings.EqualFold(cell, "false")
}

// missingValues are what spreadsheets, pandas, R and databases write for no value, in lower case.
var missingValues = []string{
	"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "missing", `\n`, "?", "-", "--", "–", "—", ".",
	"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!",
}

func isMissing(cell string) bool { return isOneOf(cell, missingValues) }

var totalWords = []string{
	"total", "totals", "grand total", "subtotal", "sub-total", "sum", "average", "avg", "mean",
	"summe", "gesamt", "gesamtergebnis", "total général", "total general", "totale", "totaal", "итого", "合计", "总计", "合計",
}

// isTotal reports whether a cell could mark a row of totals. Some such words, like "average", also name classes and categories.
func isTotal(cell string) bool {
	return isOneOf(strings.TrimRight(cell, ": "), totalWords) || strings.HasSuffix(cell, " Total") // as Excel's subtotals end
}

func isOneOf(cell string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(cell, word) })
}

func count[T any](items []T, holds func(T) bool) (n int) {
	for _, item := range items {
		if holds(item) {
			n++
		}
	}
	return n
}

// A place is a cell and where it is.
type place struct {
	line, column int
	cell         string
}

// ambiguousNumber matches numbers such as 1,234, whose mark could be decimal or separate thousands.
var ambiguousNumber = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}[.,]\d{3}$`)

// decimalMarks tracks the points and commas in a table's numbers, so that a thousands
// separator is not mistaken for a decimal mark.
type decimalMarks struct {
	point, comma string // the first cell that has each mark
	certain      bool   // some cell's mark can only be decimal
	columns      []columnMarks
}

type columnMarks struct {
	ambiguous    place // the first such number
	certain      bool  // some cell shows that the column has no separators of thousands
	unmarked     bool  // it has a number such as 900
	trailingZero bool  // it has one such as 1.200, whose zeros only a fixed format would write, and that would write 900.000
}

// add records the mark in a number, and fails if the table has now used both marks.
func (m *decimalMarks) add(p place, value float64) error {
	c, at := &m.columns[p.column], strings.IndexAny(p.cell, ".,")
	if at < 0 {
		c.unmarked, c.certain = true, c.certain || math.Abs(value) >= 1000
		return nil
	}
	first := &m.point
	if p.cell[at] == ',' {
		first = &m.comma
	}
	if *first == "" {
		*first = strings.Clone(p.cell)
	}
	switch {
	case m.point != "" && m.comma != "":
		return fmt.Errorf("%q and %q mix points and commas: say which marks decimals, with --decimal point or --decimal comma", m.point, m.comma)
	case c.certain && m.certain:
	case !ambiguousNumber.MatchString(p.cell):
		c.certain, m.certain = true, true
	default:
		c.trailingZero = c.trailingZero || strings.HasSuffix(p.cell, "0")
		if c.ambiguous.line == 0 {
			c.ambiguous = place{p.line, p.column, strings.Clone(p.cell)}
		}
	}
	return nil
}

// doubtful returns a number whose mark may separate thousands, if there is one. It also
// reports whether the mark usually does that in files with this separator.
func (m *decimalMarks) doubtful(separator rune) (p place, usually bool) {
	usually = !m.certain && (m.comma != "" && (separator == ',' || separator == '\t') || m.point != "" && separator == ';')
	// Programs separate cells with commas where they mark decimals with points, and with semicolons where they use commas.
	conventional := separator == ',' && m.point != "" || separator == ';' && m.comma != ""
	for _, c := range m.columns {
		unproven := !m.certain && (c.unmarked || !conventional)
		if c.ambiguous.line > 0 && (usually || !c.certain && (unproven || c.unmarked && c.trailingZero)) {
			return c.ambiguous, usually
		}
	}
	return place{}, false
}
