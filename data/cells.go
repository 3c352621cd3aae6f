package data

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var toGoSyntax = strings.NewReplacer(",", ".", "−", "-")

// parseNumber reads a decimal number that fits a float32. Its decimal mark may be a point or a comma.
func parseNumber(cell string) (float64, bool) {
	x, err := strconv.ParseFloat(toGoSyntax.Replace(cell), 64)
	return x, err == nil && math.Abs(x) <= math.MaxFloat32 && !strings.ContainsAny(cell, "xX_")
}

func countNumbers(row []string) (count int) {
	for _, cell := range row {
		if _, ok := parseNumber(cell); ok {
			count++
		}
	}
	return count
}

func isText(cell string) bool {
	_, numeric := parseNumber(cell)
	return cell != "" && !numeric
}

// labelVariants catches labels such as "Oak" and "oak.", so that a typing mistake does not become
// a class of its own. It maps the normalized form of each label to the label as it was written.
type labelVariants map[string]string

// add records a new label, and fails if it is a variant of an earlier one. Single letters may
// differ only by case, as they do in a data set of handwritten characters.
func (v labelVariants) add(label string) error {
	normalized := strings.TrimRight(strings.ToLower(norm.NFKC.String(label)), ".")
	if other, seen := v[normalized]; seen && isText(label) && utf8.RuneCountInString(normalized) > 1 {
		return fmt.Errorf("the labels %q and %q look like one class: spell them the same", label, other)
	}
	v[normalized] = label
	return nil
}

// ambiguousNumber matches numbers such as 1,234, whose mark could be decimal or separate thousands.
var ambiguousNumber = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}[.,]\d{3}$`)

// decimalMarks tracks the points and commas in a table's numbers, so that a thousands
// separator is not mistaken for a decimal mark.
type decimalMarks struct {
	firstCell map[rune]string // the first cell that has each mark
	certain   bool            // some cell's mark can only be decimal
}

// add records the mark in a number, and fails if the table has now used both marks.
func (m *decimalMarks) add(cell string) error {
	at := strings.IndexAny(cell, ".,")
	if at < 0 {
		return nil
	}
	if mark := rune(cell[at]); m.firstCell[mark] == "" {
		m.firstCell[mark] = cell
	}
	m.certain = m.certain || !ambiguousNumber.MatchString(cell)
	if len(m.firstCell) > 1 {
		return fmt.Errorf("%q and %q mix points and commas: save the numbers with no separator of thousands", m.firstCell['.'], m.firstCell[','])
	}
	return nil
}

// usualThousandsMark gives the mark that usually separates thousands in files with each cell separator.
var usualThousandsMark = map[rune]rune{',': ',', '\t': ',', ';': '.'}

// check fails if the table's mark is the one that usually separates thousands, and no
// number shows that it is decimal here.
func (m *decimalMarks) check(separator rune) error {
	if cell := m.firstCell[usualThousandsMark[separator]]; cell != "" && !m.certain {
		return fmt.Errorf("%q could be a decimal or have a separator of thousands: save the numbers without those", cell)
	}
	return nil
}
