package data

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/npy"
)

// described implements the Info method for the data sets that embed it.
type described struct{ info Info }

func (d described) Info() Info { return d.info }

type archive struct {
	described
	*npy.File
	rows []*npy.Rows
}

// NPZ opens a NumPy archive whose arrays have the examples along their first axis. With no
// Inputs, it takes all arrays but the labels, as Float32.
func NPZ(file string, o Options) (Dataset, error) {
	f, err := npy.Open(file)
	if err != nil {
		return nil, err
	}
	a := &archive{File: f}
	if err := a.choose(o); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), f.Close())
	}
	return a, nil
}

// choose selects the arrays for the inputs and the labels, and checks their shapes.
func (a *archive) choose(o Options) error {
	o.Label = cmp.Or(o.Label, "label")
	var names []string
	var others []Column
	for _, array := range a.Arrays {
		names = append(names, array.Name)
		if array.Name != o.Label {
			others = append(others, Column{Name: array.Name, Type: ebb.Float32})
		}
	}
	inputs := slices.Clone(o.Inputs)
	if inputs == nil {
		inputs = others
	} else if len(inputs) == 1 && len(others) == 1 {
		inputs[0].Name = others[0].Name
	}
	for i, c := range append(inputs, o.label()) {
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
		a.info.Columns, a.rows = append(a.info.Columns, Column{Name: c.Name, Type: cmp.Or(c.Type, ebb.Float32), Shape: array.Shape[1:]}), append(a.rows, rows)
		a.info.Examples, a.info.Sequential = array.Shape[0], a.info.Sequential || !anyOrder
	}
	return nil
}

func (a *archive) Read(example int, columns [][]byte) error {
	for i, rows := range a.rows {
		if err := rows.Read(columns[i], example, a.info.Columns[i].Type); err != nil {
			return err
		}
	}
	return nil
}
