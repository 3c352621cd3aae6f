package data

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Table is a CSV file as a data set: each row's numbers as one vector, and its label.
type Table struct {
	// Mean and Deviation are the mean and standard deviation of each input column over all rows.
	// A model can use them to standardise its input. For a column of categories they are 0 and 1.
	Mean, Deviation []float32

	sheet
	features []*feature
	blank    []int // the columns that are left out for having no name or no values
	// amounts is set if the labels are numbers to use as they are, and lists if a cell can name several classes.
	amounts, lists bool
	parsed         parsedRow
}

// A parsedRow has the values of the row that was parsed last.
type parsedRow struct {
	// numbers has one for each feature that is no category, and then the labels if those are amounts. A missing one is NaN.
	numbers    []float64
	categories []string // for each feature; "" if it is a number or missing
	classes    []string
}

// CSV opens a table of numbers and a column of labels, and checks all its rows. It takes commas,
// semicolons, tabs, bars or spaces, decimal commas, a byte order mark, title rows, a header or none, and
// empty rows. A column with no name in the header, such as an index, is left out.
//
// If all labels are whole numbers from 0 up, they are used as class indices. Otherwise they are
// the names of classes, which are numbered in sorted order.
func CSV(file string, o Options) (*Table, error) {
	return openTable(context.Background(), file, o.settle())
}

func openTable(ctx context.Context, file string, o *Options) (*Table, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	t := &Table{sheet: sheet{file: f, o: o, tally: newTally(o)}}
	if err := t.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	return t, nil
}

func (t *Table) open(ctx context.Context) error {
	if err := t.findLayout(); err != nil {
		return err
	}
	if err := t.chooseColumns(); err != nil {
		return err
	}
	if t.labels != nil {
		chances := t.o.Binary && t.o.outputClasses(nil) <= 1 && !t.couldBeClasses(t.labels[0])
		t.amounts = t.o.Regression || len(t.labels) > 1 || chances
		t.lists = t.o.Binary && !t.amounts && t.o.outputClasses(nil) != 1 && t.hasLists()
	}
	t.parsed = parsedRow{numbers: make([]float64, len(t.features)+len(t.labels)), categories: make([]string, len(t.features))}
	if err := newSurvey(t).run(ctx); err != nil {
		return err
	}
	width := 0
	t.info.HeapBytes = columnBytes*int64(t.width) + nameBytes*int64(len(t.tally.labels))
	t.info.Source.Features = make([]Feature, 0, len(t.features))
	for _, f := range t.features {
		width += f.Width()
		t.info.HeapBytes += nameBytes * int64(len(f.Categories))
		t.info.Source.Features = append(t.info.Source.Features, f.Feature)
	}
	if err := t.checkWidth(width); err != nil {
		return err
	}
	t.info.Columns, t.info.Sequential = []Column{{Name: "x", Type: ebb.Float32, Shape: []int{width}}}, true
	t.sample, t.byName = nil, nil
	if t.labels == nil {
		return nil
	}
	label, err := t.describeLabels()
	t.info.Columns = append(t.info.Columns, label)
	return err
}

// listMarks separate the classes in a cell that has several. The brackets are those of a list that pandas has written.
const listMarks = ";|,[]"

// hasLists reports whether any label names several classes.
func (t *Table) hasLists() bool {
	t.rewind()
	for {
		row, err := t.rows.Next()
		if err != nil { // the survey reports it
			return false
		}
		if column := t.labels[0]; column < len(row) && strings.ContainsAny(row[column], listMarks) && !t.tally.keeps(row[column]) {
			return true
		}
	}
}

// checkWidth compares the number of features with the model's input.
func (t *Table) checkWidth(width int) error {
	wanted := knownLen(t.o.input().Shape)
	if !t.o.Strict || wanted == 0 || wanted == width {
		return checkExample([]int{width})
	}
	var names []string
	for _, f := range t.features {
		names = append(names, t.reference(f.column))
	}
	return fmt.Errorf("the model takes %d features, and the columns %s make %d: choose others with --features, --drop or --label, or encode categories with --ordinal or --one-hot",
		wanted, quoteSome(names), width)
}

// describeLabels finds the classes, and returns the labels' column.
func (t *Table) describeLabels() (label Column, err error) {
	label = t.o.label()
	for _, column := range t.labels {
		t.info.Source.Labels = append(t.info.Source.Labels, t.reference(column))
	}
	if !t.amounts {
		err = t.tally.assign(&t.info, nil)
		if err == nil && t.o.Binary {
			label, err = t.o.binaryLabel(len(t.info.Classes), nil, t.lists)
		}
		return label, err
	}
	label.Type = ebb.Float32
	if len(t.labels) > 1 {
		label.Shape = []int{len(t.labels)}
	}
	if !t.o.Regression && len(t.labels) > 1 {
		t.info.Classes = t.info.Source.Labels
	}
	if outputs := knownLen(t.o.Output); outputs > 0 && outputs != len(t.labels) && !t.o.Classes.Any {
		err = fmt.Errorf("the model has %d outputs, and the labels are in the columns %s: name one for each output with --label", outputs, quoteSome(t.info.Source.Labels))
	}
	return label, err
}

// parse puts a row's values in t.parsed. Its error may be a [skippedRow].
func (t *Table) parse(row []string) error {
	p := &t.parsed
	p.classes = p.classes[:0]
	if t.labels != nil && !t.amounts {
		label, err := t.class(row)
		if t.lists && row[t.labels[0]] == "" && !t.o.Table.SkipMissing { // an empty list
			label, err = "", nil
		}
		if err != nil {
			return err
		}
		p.classes = t.splitClasses(p.classes, label)
	}
	for i, f := range t.features {
		var err error
		if f.categories != nil {
			p.categories[i], err = t.category(row, f.column)
		} else {
			p.numbers[i], err = t.number(row, f.column, true)
		}
		if err != nil {
			return err
		}
	}
	for i := 0; t.amounts && i < len(t.labels); i++ {
		if cell := row[t.labels[i]]; t.tally.ignores(cell) && t.o.Binary && len(t.labels) > 1 {
			p.numbers[len(t.features)+i] = IgnoredLabel
			continue
		} else if t.tally.ignores(cell) {
			return skippedRow(fmt.Sprintf("its label %q is ignored", cell))
		}
		value, err := t.number(row, t.labels[i], false)
		if err != nil {
			return err
		}
		p.numbers[len(t.features)+i] = value
	}
	return nil
}

// splitClasses appends the classes that a label names.
func (t *Table) splitClasses(classes []string, label string) []string {
	if !t.lists || t.tally.keeps(label) {
		return append(classes, label)
	}
	for class := range strings.FieldsFuncSeq(label, func(r rune) bool { return strings.ContainsRune(listMarks, r) }) {
		if class = strings.Trim(class, ` '"`); class != "" && !t.tally.ignores(class) {
			classes = append(classes, class)
		}
	}
	return classes
}

func (t *Table) category(row []string, column int) (string, error) {
	cell := norm.NFC.String(row[column])
	switch {
	case cell != "" && (!isMissing(cell) || t.tally.keeps(cell)):
		return cell, nil
	case t.o.Table.MissingAsNaN:
		return "", nil
	case cell == "":
		return "", t.missing(column, cell, ", or fill them in with --missing mean")
	}
	return "", t.missing(column, cell, fmt.Sprintf(", fill them in with --missing mean, or make it a category with --keep-label %q", cell))
}

// amountWithSigns matches numbers as a spreadsheet formats them, such as $12, (3.5), 40% and 7-.
var amountWithSigns = regexp.MustCompile(`^[-(\p{Sc} ]*\d[\d.,\pZ]*[-)%\p{Sc}]*$`)

// number reads a cell of a feature or a label.
func (t *Table) number(row []string, column int, isFeature bool) (float64, error) {
	cell := row[column]
	if x, ok := parseWithMark(cell, t.o.Table.Decimal); ok {
		return x, nil
	}
	if x, ok := parseTruth(cell); ok && !t.o.Version1 {
		return x, nil
	}
	line, name := t.rows.Line(), t.argument(column)
	remedy := fmt.Sprintf(": correct it, or leave the row out with --skip-lines %d", line)
	switch {
	case t.o.Version1:
		remedy = ""
	case isMissing(cell) && !isFeature:
		return 0, t.missing(column, cell, "")
	case isMissing(cell) && t.o.Table.MissingAsNaN:
		return math.NaN(), nil
	case isMissing(cell):
		return 0, t.missing(column, cell, ", fill them in with --missing mean, or leave out the column with --drop "+name)
	case isNumber(cell):
		remedy = ": say which mark is for decimals, with --decimal point or --decimal comma, and the other is for thousands"
	case amountWithSigns.MatchString(cell) && t.hasText(column):
		remedy = ": save the numbers with no units, percent signs or brackets, and with any minus in front"
	case isFeature && t.hasText(column) && !t.o.Table.Unlabelled:
		remedy = fmt.Sprintf(": encode its categories with --one-hot %s or --ordinal %[1]s, or leave it out with --drop %[1]s", name)
	}
	return 0, fmt.Errorf("%s has %.60q, which is not a number%s", t.describe(column), cell, remedy)
}

// Read implements Dataset.
func (t *Table) Read(example int, columns [][]byte) error {
	if err := t.seek(example, t.parse); err != nil {
		return err
	}
	if !t.storeFeatures(tensor.As[float32](columns[0])) || t.labels != nil && !t.storeLabel(columns[1]) {
		return fmt.Errorf("%s has changed since it was opened", t.file.Name())
	}
	return nil
}

// storeFeatures encodes the parsed row's input, and reports whether all its categories are known.
func (t *Table) storeFeatures(x []float32) bool {
	for i, f := range t.features {
		values, category := x[:f.Width()], t.parsed.categories[i]
		x = x[len(values):]
		switch index, known := f.categories[category]; {
		case f.categories == nil:
			values[0] = float32(t.parsed.numbers[i])
		case category == "":
			for k := range values {
				values[k] = float32(math.NaN())
			}
		case !known:
			return false
		case f.OneHot:
			clear(values)
			values[index] = 1
		default:
			values[0] = float32(index)
		}
	}
	return true
}

// storeLabel stores the parsed row's label, and reports whether its classes are known.
func (t *Table) storeLabel(column []byte) bool {
	if t.amounts {
		for i, value := range t.parsed.numbers[len(t.features):] {
			tensor.As[float32](column)[i] = float32(value)
		}
		return true
	}
	clear(column)
	for _, name := range t.parsed.classes {
		switch label := t.tally.labels[name]; {
		case label == nil:
			return false
		case t.o.Binary:
			markClass(tensor.As[float32](column), 0, 1, label.class)
		default:
			setLabel(column, label.class)
		}
	}
	return true
}
