package traindata

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
)

// Texts are the examples of a text classifier.
type Texts struct {
	// Validation is nil unless it has a path of its own. For [Flags.Split], the caller divides Train with [data.Holdout].
	Train, Validation *data.Texts
	// Summary has the names of the classes.
	Summary training.Summary
	// Fingerprint describes how the texts were read. A run can only resume with the same one.
	Fingerprint string
}

// Close closes the files.
func (t *Texts) Close() error {
	if t.Validation == nil {
		return t.Train.Close()
	}
	return errors.Join(t.Train.Close(), t.Validation.Close())
}

// unread is texts as a data set that is only counted.
type unread struct{ *data.Texts }

func (unread) Read(int, [][]byte) error { return errors.ErrUnsupported }

// OpenTexts opens a table of texts and labels, for a head that will have an output for each class. If the model
// has such a head already, preferred names its classes: those are kept if all labels are among them.
func (f *Flags) OpenTexts(ctx context.Context, preferred []string, start training.Start) (*Texts, error) {
	if err := f.refuse("does not apply to texts", []string{"old-reading"}, numberFlags, pictureFlags, changeFlags); err != nil {
		return nil, err
	}
	if f.options.Table.MissingAsNaN {
		return nil, errors.New("--missing mean does not apply to texts")
	}
	options := f.options
	options.Strict, options.Warn, options.Classes.Any, options.Classes.Preferred = true, start.Warn, true, preferred
	train, err := data.TextTable(ctx, f.Path, options)
	if err != nil {
		return nil, err
	}
	t, info := &Texts{Train: train}, train.Info()
	var validation data.Info
	switch {
	case len(info.Classes) < 2:
		err = fmt.Errorf("%s has only the class %q, and a classifier needs two", f.Path, info.Classes[0])
	case f.ValidationPath != "":
		options = like(options, info)
		options.Table.Features, options.Table.Drop = nil, nil
		for _, column := range info.Source.Features {
			reference := column.Name
			if reference == "" {
				reference = strconv.Itoa(column.Number)
			}
			options.Table.Features = append(options.Table.Features, reference)
		}
		t.Validation, err = data.TextTable(ctx, f.ValidationPath, options)
	}
	if err != nil {
		return nil, errors.Join(err, train.Close())
	}
	examples := info.Examples
	if t.Validation != nil {
		validation = t.Validation.Info()
	} else if f.Split > 0 {
		kept, aside := data.Holdout(unread{train}, f.Split, start.Seed)
		examples, validation.Examples = kept.Info().Examples, aside.Info().Examples
	}
	s := f.newSummary(info, examples, validation.Examples, validation.Source)
	s.Features = len(info.Source.Features)
	s.add("Texts", "%s", describeFeatures(info.Source.Features))
	s.add("Label", "column %s", info.Source.Labels[0])
	s.addClasses(info)
	t.Summary = s.Summary
	t.Fingerprint = fmt.Sprintf("%s, with checksum %016x; names %s", outline(info), info.Source.Digest, checksum(info.Classes))
	if f.Split > 0 {
		t.Fingerprint += fmt.Sprintf("; %v set aside with seed %d", f.Split, start.Seed)
	}
	return t, nil
}
