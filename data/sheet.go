package data

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ebb/ebb/internal/format/table"
)

// A rowReader returns the rows of a file, as [table.Reader] does.
type rowReader interface {
	Next() ([]string, error)
	Line() int
}

// A sheet is the rows and columns of a table, whether its examples are numbers or texts.
type sheet struct {
	described
	layout
	file    *os.File
	o       *Options
	labels  []int // the columns that have them
	guessed bool  // nothing named those
	tally   *tally
	byName  map[string][]int // the columns, by their names in lower case

	isJSON        bool
	quotesChecked bool
	rows          rowReader
	at            int // the index of the example that rows returns next
}

// text returns a new reader of the file's text, without moving the file's offset.
func (s *sheet) text() io.Reader {
	text := table.Text(io.NewSectionReader(s.file, 0, 1<<62))
	if s.o.Table.SkipLine != nil {
		return table.WithoutLines(text, s.o.Table.SkipLine)
	}
	return text
}

// findLayout finds the layout, taking a row for the header if it has one of some usual names or a column that the options name.
func (s *sheet) findLayout(usualNames ...string) (err error) {
	t := &s.o.Table
	names := slices.Concat(usualNames, []string{"label", s.o.Label}, strings.Split(s.o.Label, ","), t.Features, t.Drop, t.OneHot, t.Ordinal)
	for _, f := range t.Like {
		names = append(names, f.Name)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" || isNumber(name) })
	switch {
	case s.o.Version1:
		s.layout, err = findVersion1Layout(s.text, cmp.Or(s.o.Label, "label"))
	case s.isJSON:
		s.layout, err = findJSONLayout(s.text)
	default:
		s.layout, err = findLayout(s.text, t, names)
	}
	if err != nil {
		return err
	}
	if len(s.titles) > 0 {
		s.info.Source.note("the %d-row title above the table is left out: %.40q", len(s.titles), s.titles[0][0])
	}
	if s.headerDoubt != nil && s.firstRowIsNamed() {
		s.header, s.sample, s.headerDoubt = s.sample[0], s.sample[1:], nil
		s.findWidth()
	} else if s.headerDoubt != nil {
		return s.o.doubt(fmt.Errorf("line %d: %w", s.firstLine(), s.headerDoubt))
	}
	return nil
}

// firstRowIsNamed reports whether the options name columns that the first row has, which shows a row of numbers to be a header.
func (s *sheet) firstRowIsNamed() bool {
	first, like := s.sample[0], s.o.Table.Like
	hasAll := like != nil && !slices.ContainsFunc(like, func(f Feature) bool { return f.Name == "" || !slices.Contains(first, f.Name) })
	return len(s.sample) > 1 && (hasAll || s.o.Label != "" && slices.Contains(first, s.o.Label))
}

// rewind goes back to the first example.
func (s *sheet) rewind() {
	s.at = 0
	if s.isJSON {
		s.rows = newJSONRows(s.text(), s.header)
		return
	}
	s.rows = table.NewReader(s.text(), s.separator, s.o.Table.quoting())
	for range len(s.titles) + min(len(s.header), 1) {
		_, _ = s.rows.Next() // findLayout has already read these rows
	}
}

// firstLine returns the line of the first example.
func (s *sheet) firstLine() int {
	s.rewind()
	if _, err := s.rows.Next(); err != nil {
		return 1
	}
	return s.rows.Line()
}

// nextRow returns the next row, with a cell for each column.
func (s *sheet) nextRow() ([]string, error) {
	row, err := s.rows.Next()
	if err != nil {
		return nil, err
	}
	if !s.quotesChecked && !s.isJSON && slices.ContainsFunc(row, func(cell string) bool { return strings.Contains(cell, "\n") }) {
		s.quotesChecked = true
		if err := s.o.doubt(s.checkQuotes()); err != nil {
			return nil, err
		}
	}
	if len(row) > s.width && table.CountFilled(row[s.width:]) > 0 {
		return nil, fmt.Errorf("line %d: it has %d cells, and the table has %d columns: put quotes around a cell that contains %q, or leave the row out with --skip-lines %[1]d",
			s.rows.Line(), len(row), s.width, s.separator)
	}
	return append(row, make([]string, max(s.width-len(row), 0))...), nil
}

// checkQuotes tells cells of several lines from a stray quote, which would swallow the rows after it.
func (s *sheet) checkQuotes() error {
	for rows := table.NewReader(s.text(), s.separator, table.StrictQuotes); ; {
		_, err := rows.Next()
		malformed, is := errors.AsType[*csv.ParseError](err)
		if is && errors.Is(err, csv.ErrQuote) {
			return fmt.Errorf("line %d: a cell starts with a quote and does not end with one: correct it, or read quotes as ordinary characters with --no-quotes", malformed.StartLine)
		} else if err != nil && !is {
			return nil
		}
	}
}

// A skippedRow is why a row is left out.
type skippedRow string

func (r skippedRow) Error() string { return string(r) }

// missing returns what a missing value does to its row.
func (s *sheet) missing(column int, cell, remedies string) error {
	subject := s.describe(column)
	if slices.Contains(s.labels, column) {
		subject = fmt.Sprintf("its label, in %s,", subject)
	}
	what := fmt.Sprintf("%s has %q, which means no value", subject, cell)
	if cell == "" {
		what = subject + " is empty"
	}
	if s.o.Table.SkipMissing {
		return skippedRow(what)
	}
	if s.o.Table.Unlabelled { // how to treat such rows was settled in training
		return fmt.Errorf("%s: fill it in, or leave out this row with --skip-lines %d", what, s.rows.Line())
	}
	return fmt.Errorf("%s: leave out this row with --skip-lines %d or all such with --missing skip%s", what, s.rows.Line(), remedies)
}

// class returns the label in a row of a table of classes, or an error that may be a [skippedRow].
func (s *sheet) class(row []string) (string, error) {
	column := s.labels[0]
	label := norm.NFC.String(row[column])
	switch {
	case s.tally.ignores(label):
		return "", skippedRow(fmt.Sprintf("its label %q is ignored", label))
	case label == "" || s.o.Table.SkipMissing && isMissing(label) && !s.tally.keeps(label):
		return "", s.missing(column, label, "")
	}
	return label, nil
}

// scan calls check with each row, and counts those that it does not skip as examples.
func (s *sheet) scan(cancelled func() error, check func(row []string, line int) error) error {
	s.rewind()
	for first := true; ; first = false {
		row, err := s.nextRow()
		if errors.Is(err, io.EOF) {
			break
		} else if err = cmp.Or(err, cancelled()); err != nil {
			return err
		}
		line := s.rows.Line()
		err = check(row, line)
		switch skipped, isSkipped := errors.AsType[skippedRow](err); {
		case err == nil:
			s.info.Examples++
		case isSkipped:
			s.info.Source.skip("line %d: %s", line, skipped)
		case first && s.header == nil && !s.o.Table.NoHeader && !s.o.Version1:
			return fmt.Errorf("line %d: %w; if the row has the columns' names, say --header", line, err)
		default:
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	s.at = s.info.Examples
	if s.info.Examples == 0 && s.info.Source.Skipped > 0 {
		return fmt.Errorf("all its rows are skipped, such as %s", s.info.Source.Reasons[0])
	} else if s.info.Examples == 0 {
		return errNoRows
	}
	return nil
}

// seek calls parse with each row up to that of an example. If rows cannot be skipped, it passes over the earlier ones.
func (s *sheet) seek(example int, parse func(row []string) error) error {
	if example < s.at {
		s.rewind()
	}
	for s.at <= example {
		row, err := s.nextRow()
		if err == nil && (s.at == example || s.info.Source.Skipped > 0) {
			err = parse(row)
		}
		if _, skipped := errors.AsType[skippedRow](err); skipped {
			continue
		} else if err != nil {
			s.at = s.info.Examples // so that the next call rewinds
			return errors.Join(fmt.Errorf("%s has changed since it was opened", s.file.Name()), err)
		}
		s.at++
	}
	return nil
}

// addClass records a row's label.
func (s *sheet) addClass(label string, line int) error {
	if s.tally.count(label, 1) {
		return nil
	}
	if s.header != nil && label == s.header[s.labels[0]] && isText(label) && !s.tally.keeps(label) {
		err := fmt.Errorf("its label %q repeats the header: leave the row out with --skip-lines %d, make it a class with --keep-label %[1]q, or say --no-header", label, line)
		if err := s.o.doubt(err); err != nil {
			return err
		}
	}
	return s.tally.addWritten(label, fmt.Sprint("line ", line), fmt.Sprintf("leave out its rows with --ignore-label %q", label))
}

// checkFirstClass doubts a first row whose class has no other example, as it could be a header.
func (s *sheet) checkFirstClass() error {
	if s.header != nil || s.o.Table.NoHeader || s.headerDoubt != nil || s.o.Version1 || len(s.labels) != 1 {
		return nil
	}
	first := s.tally.labels[s.sample[0][s.labels[0]]]
	if first == nil || first.count > 1 || isNumber(s.sample[0][s.labels[0]]) || s.info.Examples < 2*len(s.tally.labels) {
		return nil
	}
	return s.o.doubt(fmt.Errorf("%s: no other row has its label, so %w", first.where, headerDoubt(s.sample[0])))
}

func (s *sheet) name(column int) string {
	if column < len(s.header) {
		return s.header[column]
	}
	return ""
}

// reference returns what a flag would call a column.
func (s *sheet) reference(column int) string {
	return cmp.Or(s.name(column), strconv.Itoa(column+1))
}

// argument returns a column's reference as it would be typed in a shell.
func (s *sheet) argument(column int) string {
	reference := s.reference(column)
	if strings.ContainsAny(reference, ",\"") {
		return strconv.Itoa(column + 1)
	} else if strings.ContainsAny(reference, " \t#$&'()*;<>?[]`|") {
		return strconv.Quote(reference)
	}
	return reference
}

func (s *sheet) describe(column int) string {
	if name := s.name(column); name != "" {
		return fmt.Sprintf("column %q", name)
	}
	return fmt.Sprint("column ", column+1)
}

// Close implements Dataset.
func (s *sheet) Close() error { return s.file.Close() }
