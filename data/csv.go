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
	"github.com/ebb/ebb/internal/format/table"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const maxClasses = 1 << 16

// Table is a CSV file as a data set: each row's numbers as one vector, and its label.
type Table struct {
	// Mean and Deviation are the mean and standard deviation of each input column over all rows.
	// A model can use them to standardise its input.
	Mean, Deviation []float32

	described
	layout
	file       *os.File
	features   []int // the indices of the input columns
	label      int   // the index of the labels' column
	regression bool
	classes    map[string]int // the class of each label

	rows *table.Reader
	at   int // the index of the example that rows returns next
}

// CSV opens a table of numbers and a column of labels, and checks all its rows. It takes commas,
// semicolons, tabs or bars, decimal commas, a byte order mark, title rows, a header or none, and
// empty rows. A column with no name in the header, such as an index, is left out.
//
// If all labels are whole numbers from 0 up, they are used as class indices. Otherwise they are
// the names of classes, which are numbered in sorted order.
func CSV(file string, o Options) (*Table, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	t := &Table{file: f, regression: o.Regression}
	t.layout, err = findLayout(f, cmp.Or(o.Label, "label"))
	if err == nil {
		err = t.chooseColumns(o.Label)
	}
	if err == nil {
		err = t.scan()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	t.info.Columns, t.info.Sequential = []Column{{Name: "x", Type: ebb.Float32, Shape: []int{len(t.features)}}, o.label()}, true
	return t, nil
}

// chooseColumns finds the labels' column as [Options] describes, and makes the other columns inputs.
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
		text := slices.DeleteFunc(slices.Clone(t.features), func(i int) bool { return i >= len(t.first) || !isText(t.first[i]) })
		if len(text) == 1 && !t.regression {
			t.label = text[0]
		}
	}
	t.features = slices.DeleteFunc(t.features, func(i int) bool { return i == t.label })
	return nil
}

// rewind goes back to the first example.
func (t *Table) rewind() {
	t.rows, t.at = table.NewReader(textFromStart(t.file), t.separator, table.LazyQuotes), 0
	for range t.skipped {
		_, _ = t.rows.Next() // findLayout has already read these rows
	}
}

func (t *Table) describeColumn(column int) string {
	if column < len(t.header) {
		return fmt.Sprintf("column %q", t.header[column])
	}
	return fmt.Sprint("column ", column+1)
}

// parse stores a row's inputs in x, and returns its label. If marks is not nil, it also
// records the decimal mark of each number there.
func (t *Table) parse(row []string, x []float32, marks *decimalMarks) (label string, err error) {
	width := max(len(t.header), t.label+1, t.features[len(t.features)-1]+1)
	if len(row) > width && table.CountFilled(row[width:]) > 0 {
		return "", fmt.Errorf("it has %d cells, and the table has %d columns", len(row), width)
	}
	row = append(row, make([]string, max(width-len(row), 0))...)
	for i, column := range t.features {
		value, ok := parseNumber(row[column])
		x[i] = float32(value)
		if !ok {
			return "", fmt.Errorf("%s has %q, which is not a number", t.describeColumn(column), row[column])
		}
		if marks != nil && err == nil {
			err = marks.add(row[column])
		}
	}
	switch _, ok := parseNumber(row[t.label]); {
	case row[t.label] == "":
		return "", fmt.Errorf("its label, in %s, is empty", t.describeColumn(t.label))
	case t.regression && !ok:
		return "", fmt.Errorf("%s has %q, which is not a number", t.describeColumn(t.label), row[t.label])
	case t.regression && marks != nil && err == nil:
		err = marks.add(row[t.label])
	}
	return norm.NFC.String(row[t.label]), err
}

// scan reads the file once to check and count its rows, find the classes, and compute Mean and Deviation.
func (t *Table) scan() error {
	x, marks, labels := make([]float32, len(t.features)), &decimalMarks{firstCell: map[rune]string{}}, map[string]int{}
	means, squaredDeviations, variants := make([]float64, len(x)), make([]float64, len(x)), labelVariants{}
	t.rewind()
	for {
		row, err := t.rows.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		label, err := t.parse(row, x, marks)
		if _, known := labels[label]; !known && !t.regression && err == nil {
			label = strings.Clone(label) // so that the map does not keep the whole row alive
			labels[label] = 0
			err = variants.add(label)
		}
		if len(labels) > maxClasses {
			err = fmt.Errorf("%s has more classes than the limit of %d", t.describeColumn(t.label), maxClasses)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", t.rows.Line(), err)
		}
		t.info.Examples++
		for i, value := range x { // Welford's online algorithm
			change := float64(value) - means[i]
			means[i] += change / float64(t.info.Examples)
			squaredDeviations[i] += change * (float64(value) - means[i])
		}
	}
	for i := range x {
		t.Mean, t.Deviation = append(t.Mean, float32(means[i])), append(t.Deviation, float32(math.Sqrt(squaredDeviations[i]/float64(t.info.Examples))))
	}
	t.at = t.info.Examples
	return cmp.Or(marks.check(t.separator), t.assignClasses(labels))
}

// assignClasses sets the class index of each label in the map, and the names of the classes.
func (t *Table) assignClasses(labels map[string]int) error {
	names, areIndices, maxClass := slices.Sorted(maps.Keys(labels)), true, 0
	for _, name := range names {
		x, ok := parseNumber(name)
		if ok && x != math.Trunc(x) {
			return fmt.Errorf("the label %q is no class: for labels that are amounts, use a regression", name)
		}
		areIndices, maxClass = areIndices && ok && x >= 0 && x < maxClasses, max(maxClass, int(x))
	}
	for i, name := range names {
		labels[name] = i
		if areIndices {
			x, _ := parseNumber(name)
			labels[name] = int(x)
		}
	}
	for class := 0; areIndices && class <= maxClass && !t.regression; class++ {
		t.info.Classes = append(t.info.Classes, fmt.Sprint(class))
	}
	t.classes = labels
	if !areIndices {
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
		row, err = t.rows.Next()
	}
	label := ""
	if err == nil {
		label, err = t.parse(row, tensor.As[float32](columns[0]), nil)
	}
	class, known := t.classes[label]
	switch value, _ := parseNumber(label); {
	case err != nil || !known && !t.regression:
		return errors.Join(fmt.Errorf("%s has changed since it was opened", t.file.Name()), err)
	case t.regression:
		tensor.As[float32](columns[1])[0] = float32(value)
	default:
		setLabel(columns[1], class)
	}
	return nil
}

// Close implements Dataset.
func (t *Table) Close() error { return t.file.Close() }
