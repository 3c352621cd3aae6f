// Package traindata opens the examples that the flags of ebb train describe, and says how it read them.
package traindata

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Version1Fingerprint is the fingerprint of data that is read for a version 1 checkpoint.
const Version1Fingerprint = "read as for version 1"

// Target is the kind of label that a loss takes.
type Target int

// The kinds of label.
const (
	Classes Target = iota // for cross-entropy
	Numbers               // for the mean squared error
	Binary                // for binary cross-entropy
)

// Needs describes the model and the run that the examples are for.
type Needs struct {
	Inputs []ebb.Port
	// Output is the output that the loss compares with the labels.
	Output ebb.Port
	Target Target
	// NewHead is set if the output will be given the number of classes that the data has.
	NewHead bool
	// Properties are the model's metadata, which may say how an earlier run read its data.
	Properties map[string]string
	Seed       uint64
	// Version1 asks for the reading that a version 1 checkpoint was made with.
	Version1 bool
	Warn     func(message string)
}

// Flags are the flags that say what to read and how.
type Flags struct {
	Path, Label string
	split       float64
}

// Register adds the flags to a command.
func (f *Flags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.Path, "data", "", "the examples: a .npz, .csv, .txt or IDX `FILE`, a folder of IDX files, or a folder with a subfolder of pictures for each class")
	flags.StringVar(&f.Label, "label", "", "the `NAME` of the labels' array or column (default: label, or in a table the text column or else the last one)")
	flags.Float64Var(&f.split, "validation-split", 0, "set a `FRACTION` of the examples aside for validation")
}

// Validate reports mistakes on the command line.
func (f *Flags) Validate() error {
	if f.Path == "" {
		return errors.New("name the examples with --data")
	}
	return nil
}

// Summary says what was read.
type Summary struct {
	Examples int      `json:"examples"`
	Features int      `json:"features"`
	Classes  []string `json:"classes"`
}

// Print writes the summary as text.
func (s *Summary) Print(w io.Writer) {
	fmt.Fprintf(w, "%d examples of %d features, in the classes %q\n", s.Examples, s.Features, s.Classes)
}

// Data is the open examples of a run.
type Data struct {
	// Validation is nil unless the flags ask for it.
	Train, Validation data.Dataset
	Summary           Summary
	// Fingerprint describes how the data was read. A run can only resume with the same one.
	Fingerprint string
	// Properties belong in the metadata of the trained model. An empty value removes its key.
	Properties map[string]string

	whole data.Dataset
}

// Close closes the files.
func (d *Data) Close() error { return d.whole.Close() }

// Open opens and checks the examples.
func (f *Flags) Open(_ context.Context, needs Needs) (*Data, error) {
	o := data.Options{Label: f.Label, Regression: needs.Target != Classes}
	for _, p := range needs.Inputs {
		o.Inputs = append(o.Inputs, data.Column{Name: p.Name, Type: p.Type, Shape: p.Shape[min(len(p.Shape), 1):]})
	}
	set, err := data.Open(f.Path, o)
	if err != nil {
		return nil, err
	}
	d := &Data{Train: set, whole: set}
	if f.split > 0 {
		d.Train, d.Validation = data.Holdout(set, f.split, needs.Seed)
	}
	info := d.Train.Info()
	d.Summary = Summary{info.Examples, tensor.Shape(info.Columns[0].Shape).Len(), info.Classes}
	d.Fingerprint = fmt.Sprintf("%+v", d.Summary)
	if needs.Version1 {
		d.Fingerprint = Version1Fingerprint
	}
	return d, nil
}
