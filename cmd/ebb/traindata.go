package main

import (
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
)

// trainDataFlags say how the train command reads its examples.
type trainDataFlags struct {
	path, label string
}

func (d *trainDataFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&d.path, "data", "", "the examples: a .npz, .csv, .txt or IDX `FILE`, a folder of IDX files, or a folder with a subfolder of pictures for each class")
	flags.StringVar(&d.label, "label", "", "the `NAME` of the labels' array or column (default: label, or in a table the text column or else the last one)")
}

func (d *trainDataFlags) validate() error { return nil }

// open opens the examples of an ONNX model.
func (d *trainDataFlags) open(need training.Need) (*training.Data, error) {
	o := data.Options{Label: d.label, Regression: !need.Loss.Classes()}
	for _, p := range need.Inputs {
		o.Inputs = append(o.Inputs, data.Column{Name: p.Name, Type: p.Type, Shape: p.Shape[min(len(p.Shape), 1):]})
	}
	set, err := data.Open(d.path, o)
	if err != nil {
		return nil, err
	}
	info := set.Info()
	return &training.Data{Training: set, Summary: training.Summary{Examples: info.Examples, Classes: info.Classes}, Close: set.Close}, nil
}
