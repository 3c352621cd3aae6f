package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

type archive struct {
	described
	*npy.File
	o      *Options
	arrays []*npy.Array // for each column
	rows   []*npy.Rows
	names  *tally // of the labels, if they are the names of classes
}

// NPZ opens a NumPy archive whose arrays have the examples along their first axis. With no
// Inputs, it takes all arrays but the labels, as Float32. An array of text may hold numbers, or the names of classes.
func NPZ(file string, o Options) (Dataset, error) {
	return openNPZ(context.Background(), file, o.settle())
}

func openNPZ(ctx context.Context, file string, o *Options) (Dataset, error) {
	f, err := npy.Open(file)
	if err != nil {
		return nil, err
	}
	set, err := (&archive{File: f, o: o}).open(ctx)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	return set, nil
}

func (a *archive) open(ctx context.Context) (set Dataset, err error) {
	if err := a.choose(); err != nil {
		return nil, err
	}
	last := len(a.arrays) - 1
	readLabel := func(example int, label []byte) error { return a.readColumn(last, example, label) }
	for column, array := range a.arrays {
		if array.Type == tensor.String && a.o.Version1 {
			a.o.warn(fmt.Sprintf("array %q has text, and each of its values is read as 0", array.Name))
		} else if array.Type == tensor.String && (column < last || a.info.label().Type != ebb.Int64) {
			err = cmp.Or(err, a.checkNumbers(ctx, column))
		}
	}
	switch set = a; {
	case err != nil || a.o.Version1:
	case a.arrays[last].Type == tensor.String && a.info.label().Type == ebb.Int64:
		err = a.findClasses(ctx)
	case !a.o.Strict:
	case a.info.label().Type == ebb.Int64:
		set, err = withCheckedClasses(ctx, a, a.o, readLabel, exampleNumber)
	case a.o.Regression:
		err = eachLabel(ctx, &a.info, readLabel, func(int, []byte) error { return nil })
	default:
		set, err = withCheckedChances(ctx, a, a.o, readLabel)
	}
	if err == nil && a.o.Pictures.given() {
		return asPictures(set, a.o)
	}
	return set, err
}

// labelName returns the name of the labels' array. If that is not given or "label", one of the usual names will do.
func (a *archive) labelName(names []string) string {
	usual := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !isOneOf(name, labelNames) || slices.ContainsFunc(a.o.Inputs, func(c Column) bool { return c.Name == name })
	})
	if a.o.Label == "" && !slices.Contains(names, "label") && len(usual) == 1 && !a.o.Version1 {
		return usual[0]
	}
	return cmp.Or(a.o.Label, "label")
}

// labelType returns the type that an array of labels is read as. It has probabilities if it has a value for each of the model's outputs.
func (a *archive) labelType(array *npy.Array) ebb.DType {
	axes, outputAxes := len(squeezed(array.Shape[min(len(array.Shape), 1):])), len(squeezed(a.o.Output))
	switch {
	case a.o.Regression:
	case array.Type == tensor.String:
		return ebb.Int64
	case a.o.Binary && axes == 0 && (a.o.outputClasses(nil) > 1 || !tensor.IsFloat(array.Type)):
		return ebb.Int64
	case !a.o.Binary && (axes == 0 || axes != outputAxes):
		return ebb.Int64
	}
	return ebb.Float32
}

// choose selects the arrays for the inputs and the labels, and checks their shapes.
func (a *archive) choose() error {
	var names []string
	for _, array := range a.Arrays {
		names = append(names, array.Name)
	}
	label := a.labelName(names)
	if !slices.Contains(names, label) {
		return fmt.Errorf("it has no array %q, only %q: name the labels' array with --label", label, names)
	}
	var others []Column
	for _, name := range names {
		if name != label {
			others = append(others, Column{Name: name, Type: ebb.Float32})
		}
	}
	inputs := slices.Clone(a.o.Inputs)
	if inputs == nil {
		inputs = others
	} else if len(inputs) == 1 && len(others) == 1 {
		inputs[0].Name = others[0].Name
	}
	a.info.Source.Labels = []string{label}
	for i, c := range append(inputs, Column{Name: label, Type: a.labelType(a.Arrays[slices.Index(names, label)])}) {
		at := slices.Index(names, c.Name)
		if at < 0 {
			return fmt.Errorf("it has no array %q, only %q", c.Name, names)
		}
		array := a.Arrays[at]
		if len(array.Shape) == 0 || i > 0 && array.Shape[0] != a.info.Examples {
			return fmt.Errorf("array %q has shape %v, but each needs a first axis with the same number of examples", c.Name, array.Shape)
		}
		if err := checkExample(array.Shape[1:]); err != nil {
			return err
		}
		rows, anyOrder, err := array.Rows()
		if err != nil {
			return err
		}
		if i == 0 && a.o.Pictures.given() {
			c.Type = array.Type // asPictures converts it
		}
		a.info.Columns = append(a.info.Columns, Column{Name: c.Name, Type: cmp.Or(c.Type, ebb.Float32), Shape: array.Shape[1:]})
		a.arrays, a.rows = append(a.arrays, array), append(a.rows, rows)
		a.info.Examples, a.info.Sequential = array.Shape[0], a.info.Sequential || !anyOrder
	}
	return nil
}

// checkNumbers checks that all of an array of text is numbers.
func (a *archive) checkNumbers(ctx context.Context, column int) error {
	row := a.info.Columns[column].buffer()
	a.info.Source.note("array %q has text, which is read as numbers", a.arrays[column].Name)
	for example := range a.info.Examples {
		if err := cmp.Or(ctx.Err(), a.readColumn(column, example, row)); err != nil {
			return err
		}
	}
	return nil
}

// findClasses finds the classes that an array of text names.
func (a *archive) findClasses(ctx context.Context) error {
	a.names = newTally(a.o)
	for example := range a.info.Examples {
		labels, err := a.rows[len(a.rows)-1].Strings(example)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for _, label := range labels {
			label = cleanLabel(label)
			a.info.Source.digest([]byte(label + "\x00"))
			if a.names.ignores(label) || a.names.count(label, 1) {
				continue
			}
			if err := a.names.addWritten(label, exampleNumber(example), fmt.Sprintf("learn nothing from it with --ignore-label %q", label)); err != nil {
				return fmt.Errorf("array %q, example %d: %w", a.info.label().Name, example, err)
			}
		}
	}
	return a.names.assign(&a.info, a.info.label().Shape)
}

func cleanLabel(label string) string { return norm.NFC.String(strings.TrimSpace(label)) }

func (a *archive) Read(example int, columns [][]byte) error {
	for i := range a.rows {
		if err := a.readColumn(i, example, columns[i]); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) readColumn(column, example int, dst []byte) error {
	c := a.info.Columns[column]
	if a.arrays[column].Type != tensor.String {
		return a.rows[column].Read(dst, example, c.Type)
	} else if a.o.Version1 {
		clear(dst)
		return nil
	}
	texts, err := a.rows[column].Strings(example)
	if err != nil {
		return err
	}
	values := make([]float64, len(texts))
	for i, text := range texts {
		var ok bool
		values[i], ok = a.valueOf(column, cleanLabel(text))
		if !ok {
			return fmt.Errorf("array %q, example %d: it has the text %.60q, which is no %v: convert the array to numbers", c.Name, example, text, c.Type)
		}
	}
	tensor.Convert(c.Type, dst, tensor.Float64, tensor.Raw(values))
	return nil
}

// valueOf returns the class or the number that a text in a column stands for.
func (a *archive) valueOf(column int, text string) (float64, bool) {
	if a.names != nil && column == len(a.rows)-1 {
		if label := a.names.labels[text]; label != nil {
			return float64(label.class), true
		}
		return IgnoredLabel, a.names.ignores(text)
	}
	x, ok := parseNumber(text)
	_, err := strconv.ParseFloat(text, 64) // a comma could separate thousands
	to := a.info.Columns[column].Type
	return x, ok && err == nil && tensor.Convertible(to) && (tensor.IsFloat(to) || isWhole(x))
}
