package data

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// A survey reads a table of numbers once. It checks the rows, finds the classes and categories, and looks
// for what only whole columns show: row numbers, separators of thousands and a last row of totals.
type survey struct {
	*Table
	columns  []int          // of each number in a parsed row, or -1 for a category
	stats    []columnStats  // likewise
	variants []nameVariants // of each feature's categories
	marks    decimalMarks
	content  []byte // the current row, for the digest
	lastLine int
	// totalWords counts the rows in which some cell says "total" or the like, and totalLine is the last of them.
	totalWords, totalLine int
	// indices is the number of blank columns at the left of a header, where pandas and R put the rows' names.
	indices int
}

type columnStats struct {
	count             int
	mean, squares     float64 // for Welford's online algorithm
	last, least, most float64
	sum               float64
	fractions         bool
}

func (c *columnStats) add(x float64) {
	if c.count == 0 {
		c.least, c.most = x, x
	}
	c.least, c.most, c.fractions = min(c.least, x), max(c.most, x), c.fractions || !isWhole(x)
	c.count, c.last, c.sum = c.count+1, x, c.sum+x
	rounded := float64(float32(x))
	change := rounded - c.mean
	c.mean += change / float64(c.count)
	c.squares += change * (rounded - c.mean)
}

// numbersRows reports whether the values are consecutive whole numbers in some order, as far as their range, mean and variance show.
func (c *columnStats) numbersRows() bool {
	n := float64(c.count)
	variance := (n*n - 1) / 12
	return !c.fractions && c.most-c.least == n-1 && c.sum == n*(c.least+c.most)/2 && math.Abs(c.squares/n-variance) < 1e-6*variance
}

func newSurvey(t *Table) *survey {
	s := &survey{Table: t, marks: decimalMarks{columns: make([]columnMarks, t.width)}, variants: make([]nameVariants, len(t.features))}
	for i, f := range t.features {
		s.columns = append(s.columns, f.column)
		if f.categories != nil {
			s.columns[i], s.variants[i] = -1, nameVariants{}
		}
	}
	if t.amounts {
		s.columns = append(s.columns, t.labels...)
		if !t.o.Regression && len(t.labels) > 1 {
			t.info.Source.Counts = make([]int, len(t.labels))
		}
	}
	for t.header != nil && s.indices < len(t.blank) && t.blank[s.indices] == s.indices && t.couldBeClasses(s.indices) {
		s.indices++
		t.info.Source.note("column %d has no name, and is left out as an index", s.indices)
	}
	s.stats = make([]columnStats, len(s.columns))
	return s
}

func (s *survey) run(ctx context.Context) error {
	if err := s.scan(ctx.Err, s.addRow); err != nil {
		return err
	}
	for _, check := range []func() error{s.checkFirstClass, s.checkTotals, s.checkMarks, s.checkRowNumbers, s.checkGuess} {
		if err := check(); err != nil {
			return err
		}
	}
	for i, f := range s.features {
		if f.categories != nil && len(f.categories) == 0 {
			return fmt.Errorf("%s has no values: leave it out with --drop %s", s.describe(f.column), s.argument(f.column))
		} else if f.categories != nil && !f.fixed {
			f.setCategories(sortNames(slices.Collect(maps.Keys(f.categories))))
		}
		mean, deviation := s.stats[i].mean, math.Sqrt(s.stats[i].squares/float64(s.stats[i].count))
		if f.categories != nil {
			mean, deviation = 0, 1
		}
		for range f.Width() {
			s.Mean, s.Deviation = append(s.Mean, float32(mean)), append(s.Deviation, float32(deviation))
		}
	}
	return nil
}

func (s *survey) addRow(row []string, line int) error {
	if err := s.parse(row); err != nil {
		if _, skipped := err.(skippedRow); !skipped && !s.o.Version1 && slices.ContainsFunc(row, isTotal) { //nolint:errorlint // it is never wrapped
			return fmt.Errorf("it seems to be a row of totals: leave it out with --skip-lines %d (%w)", line, err)
		}
		return err
	}
	s.content, s.lastLine = s.content[:0], line
	for i, column := range s.columns {
		var err error
		if column < 0 {
			err = s.addCategory(i)
		} else {
			err = s.addNumber(i, place{line, column, row[column]})
		}
		if err != nil {
			return err
		}
	}
	for _, class := range s.parsed.classes {
		if err := s.addClass(class, line); err != nil {
			return err
		}
		s.content = append(append(s.content, canonical(class)...), 0)
	}
	s.info.Source.digest(s.content)
	if slices.ContainsFunc(row, s.saysTotal) {
		s.totalWords, s.totalLine = s.totalWords+1, line
	}
	return cmp.Or(s.checkChances(), s.checkBlanks(row))
}

func (s *survey) saysTotal(cell string) bool {
	return cell != "" && cell[0] > '9' && isTotal(cell) && !s.tally.keeps(cell)
}

func (s *survey) addNumber(i int, p place) error {
	x := s.parsed.numbers[i]
	s.content = binary.LittleEndian.AppendUint32(s.content, math.Float32bits(float32(x)+0)) // adding 0 makes -0 into 0
	if math.IsNaN(x) {
		return nil
	}
	s.stats[i].add(x)
	if s.o.Table.Decimal != 0 {
		return nil
	}
	return s.marks.add(p, x)
}

func (s *survey) addCategory(i int) error {
	f, category := s.features[i], s.parsed.categories[i]
	s.content = append(append(s.content, category...), 0)
	switch _, known := f.categories[category]; {
	case known || category == "":
		return nil
	case f.fixed:
		return fmt.Errorf("%s has %.60q, which is not one of its categories %s", s.describe(f.column), category, quoteSome(f.Categories))
	case len(f.categories) == maxClasses:
		return fmt.Errorf("%s has more categories than the limit of %d: leave it out with --drop %s", s.describe(f.column), maxClasses, s.argument(f.column))
	}
	category = strings.Clone(category) // so that the map does not keep the whole row alive
	f.categories[category] = 0
	if err := s.variants[i].add(category, s.tally); err != nil {
		return fmt.Errorf("in %s, %w", s.describe(f.column), err)
	}
	return nil
}

// checkChances checks labels that are probabilities.
func (s *survey) checkChances() error {
	if !s.amounts || s.o.Regression {
		return nil
	}
	return checkChances(s.parsed.numbers[len(s.features):], s.o, len(s.labels), s.info.Source.Counts)
}

// checkBlanks doubts a value in a column that is being left out unasked.
func (s *survey) checkBlanks(row []string) error {
	for i, column := range s.blank[s.indices:] {
		if row[column] == "" {
			continue
		}
		s.blank = slices.Delete(s.blank, s.indices+i, s.indices+i+1) // one warning is enough
		return s.o.doubt(fmt.Errorf("column %d has %.60q, but no name or earlier values: leave it out with --drop %[1]d, or use it with --keep %[1]d or --label %[1]d", column+1, row[column]))
	}
	return nil
}

// checkTotals doubts the one row that says "total", or a last row whose numbers are the sums of the rows above.
func (s *survey) checkTotals() error {
	sums, others := 0, 0
	for i, c := range s.stats {
		above := c.sum - c.last
		switch {
		case s.columns[i] < 0 || c.last == 0 && above == 0:
		case math.Abs(c.last-above) <= 1e-6*math.Abs(above):
			sums++
		default:
			others++
		}
	}
	// In a few rows of small numbers, one sum can be chance.
	adds := sums > others && (sums > 1 && s.info.Examples > 3 || s.info.Examples > 10)
	line := s.lastLine
	if s.totalWords == 1 && s.info.Examples > 3 { // a word that several rows have is a class or a category
		line = s.totalLine
	} else if !adds || slices.ContainsFunc(s.parsed.classes, func(class string) bool { return slices.Contains(s.o.Classes.Keep, class) }) {
		return nil
	}
	return s.o.doubt(fmt.Errorf("line %d seems to be a row of totals: leave it out with --skip-lines %[1]d, or read it as an example with --old-reading", line))
}

func (s *survey) checkMarks() error {
	p, usually := s.marks.doubtful(s.separator)
	if p.line == 0 {
		return nil
	}
	decimal, thousands := "point", "comma"
	if strings.Contains(p.cell, ",") {
		decimal, thousands = thousands, decimal
	}
	err := fmt.Errorf("line %d: %q in %s could be a decimal or have a separator of thousands: say --decimal %s for the first, or --decimal %s for the second",
		p.line, p.cell, s.describe(p.column), decimal, thousands)
	if usually {
		return err
	}
	return s.o.doubt(err)
}

// checkGuess doubts a column that was taken for the labels only for its place, if it has just one value.
func (s *survey) checkGuess() error {
	const minRows = 5
	if !s.guessed || s.amounts || len(s.tally.labels) > 1 || s.info.Examples < minRows {
		return nil
	}
	return s.o.doubt(fmt.Errorf("%s has the same value in every row, so it may not be the labels: name their column with --label, as in --label %s", s.describe(s.labels[0]), s.argument(s.labels[0])))
}

// checkRowNumbers doubts a feature that numbers the rows, whatever its name. Years are taken to be a feature.
func (s *survey) checkRowNumbers() error {
	const minRows = 6
	for i, f := range s.features {
		c := s.stats[i]
		years := c.least >= 1800 && c.most <= 2100
		if !f.explicit && c.count >= minRows && c.numbersRows() && c.least >= 0 && !years && len(s.features) > 1 {
			return s.rowNumbersDoubt(f.column)
		}
	}
	return nil
}
