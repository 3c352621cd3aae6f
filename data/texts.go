package data

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"
)

var textNames = []string{"text", "sentence", "review", "content", "comment", "message", "tweet"}

// Texts is a table in which each row has a text, or a pair of texts, and its class.
type Texts struct {
	sheet
	columns []int // of the texts
}

// TextTable opens a table of texts and their classes, and checks all its rows. It is written as for [CSV], or has a
// JSON object on each line if its name ends in .jsonl. [TableOptions.Features] names the one or two columns of texts.
// The default is the column "text", or else the only one of text beside the labels.
func TextTable(ctx context.Context, file string, o Options) (*Texts, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	o.Version1 = false
	t := &Texts{sheet: sheet{file: f, o: &o, tally: newTally(&o), isJSON: isOneOf(filepath.Ext(file), []string{".jsonl", ".ndjson", ".json"})}}
	if err := t.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	return t, nil
}

func (t *Texts) open(ctx context.Context) error {
	if info, err := t.file.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.Join(errors.New("it should be a file that can be read more than once"), err)
	}
	err := t.findLayout(textNames...)
	if err == nil {
		err = t.chooseColumns()
	}
	if err == nil {
		err = t.scan(ctx.Err, t.addRow)
	}
	if errors.Is(err, errNoRows) {
		return errors.New("it has no rows with a text and a label, separated by commas, semicolons or tabs")
	} else if err != nil {
		return err
	}
	if err := t.checkFirstClass(); err != nil {
		return err
	}
	for _, column := range t.columns {
		t.info.Source.Features = append(t.info.Source.Features, Feature{Name: t.name(column), Number: column + 1})
	}
	t.info.Source.Labels, t.info.Sequential, t.sample = []string{t.reference(t.labels[0])}, true, nil
	return t.tally.assign(&t.info, nil)
}

func (t *Texts) chooseColumns() error {
	chosen, chosenErr := t.find(t.o.Table.Features)
	dropped, droppedErr := t.find(t.o.Table.Drop)
	if err := errors.Join(chosenErr, droppedErr, t.findNamedLabels(slices.Concat(chosen, dropped))); err != nil {
		return err
	}
	free := func() []int {
		return t.columnsWhere(func(c int) bool {
			return !t.isBlank(c) && !rowNumberName.MatchString(t.name(c)) && !slices.Contains(slices.Concat(t.columns, dropped, t.labels), c)
		})
	}
	t.columns = chosen
	if named := slices.DeleteFunc(free(), func(c int) bool { return !isOneOf(t.name(c), textNames) }); chosen == nil && len(named) == 1 {
		t.columns = named
	}
	if left := free(); t.labels == nil && t.columns != nil && len(left) == 1 {
		t.labels = left
	} else if t.labels == nil && t.columns == nil && len(left) == 2 { // labels repeat, and texts do not
		t.labels = left[1:]
		if distinct(cellsOf(t.sample, left[0])) < distinct(cellsOf(t.sample, left[1])) || !t.hasText(left[0]) {
			t.labels = left[:1]
		}
	}
	if len(t.labels) != 1 {
		return fmt.Errorf("name the one column of labels with --label: the columns are %s", t.listColumns())
	}
	if left := slices.DeleteFunc(free(), func(c int) bool { return !t.hasText(c) }); t.columns == nil && len(left) == 1 {
		t.columns = left
	}
	if len(t.columns) != 1 && len(t.columns) != 2 || slices.Contains(t.columns, t.labels[0]) {
		return fmt.Errorf("name the column of texts with --features, or the two of a pair: the columns are %s", t.listColumns())
	}
	for _, column := range free() {
		t.info.Source.note("%s is not used", t.describe(column))
	}
	return nil
}

func (t *Texts) listColumns() string {
	if t.header == nil {
		return fmt.Sprint("1 to ", t.width)
	}
	return quoteSome(t.header)
}

// parse returns a row's texts and label. Its error may be a [skippedRow].
func (t *Texts) parse(row []string) (texts []string, label string, err error) {
	label, err = t.class(row)
	if err != nil {
		return nil, "", err
	}
	for _, column := range t.columns {
		if row[column] == "" {
			return nil, "", t.missing(column, "", "")
		} else if !utf8.ValidString(row[column]) {
			return nil, "", fmt.Errorf("%s is not UTF-8 text: save the file as UTF-8", t.describe(column))
		}
		texts = append(texts, row[column])
	}
	return texts, label, nil
}

func (t *Texts) addRow(row []string, line int) error {
	texts, label, err := t.parse(row)
	if err != nil {
		return err
	}
	for _, text := range append(texts, canonical(label)) {
		t.info.Source.digest([]byte(text + "\x00"))
	}
	return t.addClass(label, line)
}

// At returns an example's texts and class. It reads forward, so going back to an earlier example reads the file again.
func (t *Texts) At(example int) (texts []string, class int, err error) {
	var label string
	err = t.seek(example, func(row []string) (err error) {
		texts, label, err = t.parse(row)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	if t.tally.labels[label] == nil {
		return nil, 0, fmt.Errorf("%s has changed since it was opened", t.file.Name())
	}
	return texts, t.tally.labels[label].class, nil
}

// Line returns the line on which the example that At last returned starts.
func (t *Texts) Line() int { return t.rows.Line() }
