package data

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const mostClasses = 1 << 16

// Table is a CSV file as a data set: each row's numbers as one vector, and its label.
type Table struct {
	// Mean and Deviation are those of each number over all rows, for a model to standardise with.
	Mean, Deviation []float32

	described
	dialect
	file       *os.File
	features   []int
	label      int
	regression bool
	classes    map[string]int // or nil if labels are numbers

	rows records
	at   int // the example that rows gives next
}

// CSV opens a table of numbers and a column of labels, and checks all its rows. It takes commas,
// semicolons, tabs or bars, decimal commas, a byte order mark, title rows, a header or none, and
// empty rows. A column with no name in the header, such as an index, is left out.
//
// Labels that are whole numbers from 0 up are classes as they stand. Any others are names of
// classes, which are numbered in sorted order.
func CSV(file string, o Options) (*Table, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	t := &Table{file: f, regression: o.Regression}
	if t.dialect, err = sniff(f, cmp.Or(o.Label, "label")); err == nil {
		err = t.chooseColumns(o.Label)
	}
	if err == nil {
		err = t.survey()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	t.info.Columns, t.info.Sequential = []Column{{Name: "x", Type: ebb.Float32, Shape: []int{len(t.features)}}, o.label()}, true
	return t, nil
}

func (t *Table) chooseColumns(label string) error {
	names := t.header
	if names == nil {
		names = t.first
	}
	for i, name := range names {
		if name != "" {
			t.features = append(t.features, i)
		}
	}
	t.label = slices.IndexFunc(t.header, func(name string) bool { return strings.EqualFold(name, cmp.Or(label, "label")) })
	if t.label < 0 && label != "" {
		return fmt.Errorf("it has no column %q, only %q", label, t.header)
	} else if t.label < 0 {
		t.label = t.features[len(t.features)-1]
		text := slices.DeleteFunc(slices.Clone(t.features), func(i int) bool { return i >= len(t.first) || !isWord(t.first[i]) })
		if len(text) == 1 && !t.regression {
			t.label = text[0]
		}
	}
	t.features = slices.DeleteFunc(t.features, func(i int) bool { return i == t.label })
	return nil
}

func (t *Table) rewind() {
	t.rows, t.at = newRecords(t.file, t.separator), 0
	for range t.skipped {
		_, _ = t.rows.next() // sniffing has read these
	}
}

func (t *Table) name(column int) string {
	if column < len(t.header) {
		return fmt.Sprintf("column %q", t.header[column])
	}
	return fmt.Sprint("column ", column+1)
}

// parse reads a row's numbers, and returns its label's cell.
func (t *Table) parse(row []string, x []float32, marks *style) (label string, err error) {
	width := max(len(t.header), t.label+1, t.features[len(t.features)-1]+1)
	if len(row) > width && filled(row[width:]) > 0 {
		return "", fmt.Errorf("it has %d cells, and the table has %d columns", len(row), width)
	}
	row = append(row, make([]string, max(width-len(row), 0))...)
	for i, column := range t.features {
		value, ok := number(row[column])
		if x[i] = float32(value); !ok {
			return "", fmt.Errorf("%s has %q, which is not a number", t.name(column), row[column])
		}
		if marks != nil && err == nil {
			err = marks.note(row[column])
		}
	}
	switch _, ok := number(row[t.label]); {
	case row[t.label] == "":
		return "", fmt.Errorf("its label, in %s, is empty", t.name(t.label))
	case t.regression && !ok:
		return "", fmt.Errorf("%s has %q, which is not a number", t.name(t.label), row[t.label])
	case t.regression && marks != nil && err == nil:
		err = marks.note(row[t.label])
	}
	return norm.NFC.String(row[t.label]), err
}

// survey checks and counts the rows, and finds the classes.
func (t *Table) survey() error {
	x, marks, labels := make([]float32, len(t.features)), &style{seen: map[rune]string{}}, map[string]int{}
	means, squares, spellings := make([]float64, len(x)), make([]float64, len(x)), spellings{}
	for t.rewind(); ; {
		row, err := t.rows.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		label, err := t.parse(row, x, marks)
		if _, known := labels[label]; !known && !t.regression && err == nil {
			labels[strings.Clone(label)], err = 0, spellings.note(strings.Clone(label))
		}
		if len(labels) > mostClasses {
			err = fmt.Errorf("%s has more classes than the limit of %d", t.name(t.label), mostClasses)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", t.rows.line(), err)
		}
		t.info.Examples++
		for i, value := range x {
			change := float64(value) - means[i]
			means[i] += change / float64(t.info.Examples)
			squares[i] += change * (float64(value) - means[i])
		}
	}
	for i := range x {
		t.Mean, t.Deviation = append(t.Mean, float32(means[i])), append(t.Deviation, float32(math.Sqrt(squares[i]/float64(t.info.Examples))))
	}
	t.at = t.info.Examples
	return cmp.Or(marks.check(t.separator), t.numberClasses(labels))
}

func (t *Table) numberClasses(labels map[string]int) error {
	names, whole, most := slices.Sorted(maps.Keys(labels)), true, 0
	for _, name := range names {
		x, ok := number(name)
		if ok && x != math.Trunc(x) {
			return fmt.Errorf("the label %q is no class: for labels that are amounts, use a regression", name)
		}
		whole, most = whole && ok && x >= 0 && x < mostClasses, max(most, int(x))
	}
	for i, name := range names {
		if labels[name] = i; whole {
			x, _ := number(name)
			labels[name] = int(x)
		}
	}
	for class := 0; whole && class <= most && !t.regression; class++ {
		t.info.Classes = append(t.info.Classes, fmt.Sprint(class))
	}
	if t.classes = labels; !whole {
		t.info.Classes = names
	}
	return nil
}

// Read implements Dataset.
func (t *Table) Read(example int, columns [][]byte) (err error) {
	if example < t.at {
		t.rewind()
	}
	var row []string
	for ; t.at <= example && err == nil; t.at++ {
		row, err = t.rows.next()
	}
	label := ""
	if err == nil {
		label, err = t.parse(row, tensor.As[float32](columns[0]), nil)
	}
	class, known := t.classes[label]
	switch amount, _ := number(label); {
	case err != nil || !known && !t.regression:
		return errors.Join(fmt.Errorf("%s has changed since it was opened", t.file.Name()), err)
	case t.regression:
		tensor.As[float32](columns[1])[0] = float32(amount)
	default:
		setLabel(columns[1], class)
	}
	return nil
}

// Close implements Dataset.
func (t *Table) Close() error { return t.file.Close() }
