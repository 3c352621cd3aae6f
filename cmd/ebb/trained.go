package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/labels"
	"github.com/ebb/ebb/cmd/ebb/internal/traindata"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// This file applies what ebb train has saved in a model: how to prepare its input, and the names of its classes.

// openInputs opens the files of the model's inputs.
func (l *loaded) openInputs(c *cobra.Command, files fileFlags) (err error) {
	ports, sources, table := l.model.Inputs(), files.inputs, ""
	if len(ports) == 1 {
		path := func(source string) string { return strings.TrimPrefix(source, ports[0].Name+"=") }
		if i := slices.IndexFunc(sources, func(source string) bool { return traindata.IsTable(path(source)) }); i >= 0 {
			sources, table = slices.Delete(slices.Clone(sources), i, i+1), path(sources[i])
		}
	}
	if table == "" && !reflect.ValueOf(files.table).IsZero() {
		return errors.New("the flags for columns and cells apply only to a .csv or .tsv file, for a model with one input")
	}
	pictures := l.saved.Pictures.Under(files.pictures)
	pictures.Optional = reflect.ValueOf(files.pictures).IsZero()
	l.inputs, err = feed.Open(ports, sources, pictures, l.model.Defaults()...)
	if err != nil || table == "" {
		return err
	}
	rows, file, err := l.saved.OpenRows(c.Context(), table, ports[0], files.table, func(message string) {
		fmt.Fprintln(c.ErrOrStderr(), "ebb: warning:", printable(message))
	})
	if err == nil {
		err = l.inputs.AddArray(ports[0].Name, rows, file)
	}
	if err != nil {
		return errors.Join(err, l.inputs.Close())
	}
	return nil
}

// scale scales the model's input as it was scaled in training.
func (l *loaded) scale(inputs map[string]*ebb.Tensor) error {
	scaling, ports := l.saved.Scaling, l.model.Inputs()
	if scaling == nil || len(ports) == 0 || inputs[ports[0].Name] == nil {
		return nil
	}
	x := inputs[ports[0].Name]
	if x.DType() != ebb.Float32 || tensor.Shape(x.Shape()).Len()%scaling.Features() != 0 {
		return fmt.Errorf("the model was trained on %d scaled features, and its input is %v", scaling.Features(), x)
	}
	return x.Overwrite(func(data []byte) error {
		scaling.Apply(tensor.As[float32](data))
		return nil
	})
}

// nameClasses ranks the saved classes by the first output, or finds the best for each example of a batch. It does
// nothing for an output that has scores for each pixel or token, or that is too large to print.
func (l *loaded) nameClasses(result *runResult, outputs ebb.Outputs, top int) error {
	const maxExamples, maxScores = 1 << 15, 1 << 18
	return feed.View(outputs[feed.OutputNames(l.model.Outputs())[0]], func(d *tensor.Dense) error {
		if !tensor.IsFloat(d.Type) || d.Shape.Len() == 0 || len(d.Shape) == 0 {
			return nil
		}
		examples, width := d.Shape[0], d.Shape.Len()/d.Shape[0]
		if examples > maxExamples || width > maxScores || len(d.Shape) > 1 && slices.Max(d.Shape[1:]) != width {
			return nil
		}
		for row := range slices.Chunk(d.Data, width*d.Type.Size()) {
			scores := tensor.Values[float64](&tensor.Dense{Type: d.Type, Shape: tensor.Shape{width}, Data: row})
			classes := rankSaved(l.saved, scores)
			switch {
			case classes == nil:
				result.Predictions = nil
				return nil
			case examples == 1:
				result.Classes = classes[:min(top, len(classes))]
			default:
				result.Predictions = append(result.Predictions, classes[0])
			}
		}
		return nil
	})
}

// rankSaved returns the classes from the most to the least likely, or nil if the scores do not suit them.
func rankSaved(saved traindata.Saved, scores []float64) []labels.Class {
	names := slices.Clip(saved.Classes)
	for len(names) < len(scores) { // training left these outputs unused
		names = append(names, strconv.Itoa(len(names)))
	}
	if saved.Scores == "" {
		classes, _ := labels.Top(names, scores, len(scores))
		return classes
	}
	for i, score := range scores {
		if saved.Scores == traindata.IndependentLogits {
			scores[i] = 1 / (1 + math.Exp(-score))
		}
	}
	if len(scores) == 1 {
		scores = []float64{1 - scores[0], scores[0]}
	}
	if len(scores) != len(names) || slices.ContainsFunc(scores, math.IsNaN) {
		return nil
	}
	classes := make([]labels.Class, len(scores))
	for i, score := range scores {
		classes[i] = labels.Class{Index: i, Label: names[i], Probability: score}
	}
	slices.SortStableFunc(classes, func(a, b labels.Class) int { return cmp.Compare(b.Probability, a.Probability) })
	return classes
}
