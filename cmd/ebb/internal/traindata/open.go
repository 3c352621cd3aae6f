package traindata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// An opening is the examples of an ONNX model while they are being opened.
type opening struct {
	Flags // a copy, which the model's saved settings and an earlier checkpoint may change
	need  training.Need
	saved Saved

	opened            []data.Dataset
	info              data.Info // of all that is at Path
	train, validation data.Dataset
	validationSource  data.Source
	scaling           *Scaling
	scaledNames       string

	mutex    sync.Mutex
	warnings []string // a loader adds to them from its own goroutine
}

// Open opens and checks the examples of an ONNX model.
func (f *Flags) Open(ctx context.Context, need training.Need) (*training.Data, error) {
	o := &opening{Flags: *f, need: need}
	err := o.open(ctx)
	o.giveWarnings()
	if err != nil {
		return nil, errors.Join(err, o.close())
	}
	return &training.Data{
		Training: o.train, Validation: o.validation, Summary: o.summary(), Fingerprint: o.fingerprint(),
		Properties: o.toSave().properties(), GiveWarnings: o.giveWarnings, Close: o.close,
	}, nil
}

func (o *opening) warn(message string) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.warnings = append(o.warnings, message)
}

func (o *opening) giveWarnings() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, message := range o.warnings {
		o.need.Warn(message)
	}
	o.warnings = nil
}

func (o *opening) close() (err error) {
	for _, set := range o.opened {
		err = errors.Join(err, set.Close())
	}
	return err
}

func (o *opening) open(ctx context.Context) (err error) {
	if o.saved, err = Load(o.need.Properties); err != nil {
		return err
	}
	o.describeModel()
	if o.need.Earlier != nil {
		o.readAsEarlier(ctx)
	}
	if o.options.Version1 {
		o.saved, o.Pictures = Saved{}, Flags{}.Pictures
	}
	o.Pictures = o.saved.Pictures.Under(o.Pictures)
	p := &o.options.Pictures
	p.Size, p.Crop, p.Mean, p.Deviation = o.Pictures.Size, o.Pictures.Crop, o.Pictures.Mean, o.Pictures.Deviation
	for _, step := range []func(context.Context) error{o.openExamples, o.openValidation, o.scaleFeatures} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	o.warnOfClasses()
	if o.augmentation == (data.Augmentation{}) {
		return nil
	}
	if o.train, err = data.Augment(o.train, o.augmentation); err != nil {
		return fmt.Errorf("--flip and --random-crop: %w", err)
	}
	return nil
}

// describeModel puts what the model and the loss need into the options.
func (o *opening) describeModel() {
	withoutBatch := func(shape []int) []int { return shape[min(len(shape), 1):] }
	options := &o.options
	for _, p := range o.need.Inputs {
		options.Inputs = append(options.Inputs, data.Column{Name: p.Name, Type: p.Type, Shape: withoutBatch(p.Shape)})
	}
	if shape := o.need.Outputs[0].Shape; len(shape) > 0 {
		options.Output = withoutBatch(shape)
	}
	options.Strict, options.Warn, options.Classes.Any = true, o.warn, o.need.NewHead
	options.Regression, options.Binary = o.need.Loss == training.MeanSquaredError, o.need.Loss == training.BinaryCrossEntropy
	if !o.need.NewHead {
		options.Classes.Preferred = o.saved.Classes
	}
}

// readAsEarlier chooses the reading that a version 1 checkpoint was made with, and warns if today's would differ.
func (o *opening) readAsEarlier(ctx context.Context) {
	const because = "the checkpoint is from an earlier release, so the data is read as it was then"
	if name := o.firstGiven(cellFlags, numberFlags, classFlags, pictureFlags, changeFlags, []string{"validation-split"}); name != "" {
		o.warn(fmt.Sprintf("%s, and flags such as --%s have no effect", because, name))
	}
	o.Split, o.scale, o.augmentation = 0, nil, data.Augmentation{}
	today := data.Options{Label: o.options.Label, Regression: o.options.Regression, Inputs: o.options.Inputs, Output: o.options.Output, Strict: true, Warn: func(string) {}}
	earlier, asked := today, o.options.Version1
	earlier.Version1, o.options.Version1 = true, true
	if asked {
		return
	}
	read := func(options data.Options) (data.Info, error) {
		set, err := data.OpenContext(ctx, o.Path, options)
		if err != nil {
			return data.Info{}, err
		}
		return set.Info(), set.Close()
	}
	then, thenErr := read(earlier)
	now, err := read(today)
	switch {
	case thenErr != nil || ctx.Err() != nil: // opening it again reports that
	case err != nil:
		o.warn(fmt.Sprintf("%s. A new run would refuse it: %v", because, err))
	case then.Examples != now.Examples || !reflect.DeepEqual(then.Source.Features, now.Source.Features) ||
		then.Classes != nil && (!slices.Equal(then.Classes, now.Classes) || then.Source.Digest != now.Source.Digest) ||
		then.Classes == nil && !areIndices(now.Classes):
		o.warn(fmt.Sprintf("%s: %s. A new run would read %s", because, outline(then), outline(now)))
	}
}

// areIndices reports whether classes have no names but their own indices.
func areIndices(classes []string) bool {
	for i, name := range classes {
		if name != strconv.Itoa(i) {
			return false
		}
	}
	return true
}

func (o *opening) openSet(ctx context.Context, path string, options data.Options) (data.Dataset, error) {
	set, err := data.OpenContext(ctx, path, options)
	if err == nil {
		o.opened = append(o.opened, set)
	}
	return set, err
}

// openExamples opens the data at Path. A table is read like the one that the model was last trained on, unless flags choose its columns.
func (o *opening) openExamples(ctx context.Context) (err error) {
	if o.saved.Features != nil && o.firstGiven([]string{"features", "drop", "keep", "one-hot", "ordinal"}) == "" {
		like := o.options
		like.Table.Like = o.saved.Features
		o.train, err = o.openSet(ctx, o.Path, like)
		encoded := o.saved.Scaling != nil || slices.ContainsFunc(o.saved.Features, func(f data.Feature) bool { return f.Categories != nil })
		if err != nil && encoded {
			return fmt.Errorf("%w\nThe model was trained on %s: to use other columns, name them with --features", err, describeFeatures(o.saved.Features))
		}
	}
	if o.train == nil {
		if o.train, err = o.openSet(ctx, o.Path, o.options); err != nil {
			return err
		}
	}
	o.info = o.train.Info()
	features := o.info.Source.Features
	if o.saved.Features != nil && features != nil && !slices.EqualFunc(features, o.saved.Features, sameFeature) {
		o.warn(fmt.Sprintf("the model was trained on %s, and now gets %s", describeFeatures(o.saved.Features), describeFeatures(features)))
	}
	switch {
	case o.need.Earlier != nil:
		return nil
	case features == nil:
		err = o.refuse("applies to tables, and "+o.Path+" is not read as one", cellFlags, numberFlags)
	case o.options.Regression:
		err = o.refuse("does not apply to labels that are amounts", []string{"class-names"})
	}
	if o.info.Source.Picture == (image.Point{}) {
		err = cmp.Or(err, o.refuse("applies to pictures, and "+o.Path+" has none", pictureFlags))
	}
	return err
}

func sameFeature(a, b data.Feature) bool {
	return (strings.EqualFold(a.Name, b.Name) || a.Name == "" || b.Name == "") && a.OneHot == b.OneHot && slices.Equal(a.Categories, b.Categories)
}

func (o *opening) openValidation(ctx context.Context) (err error) {
	if o.Split > 0 {
		if o.info.Examples < 2 {
			return fmt.Errorf("%s has too few examples to set some aside for validation", o.Path)
		}
		o.train, o.validation = data.Holdout(o.train, o.Split, o.need.Seed)
	}
	if o.ValidationPath == "" {
		return nil
	}
	options := like(o.options, o.info)
	options.Table.Like, options.Pictures.Masks = o.info.Source.Features, cmp.Or(o.validationMasks, options.Pictures.Masks)
	if o.info.Source.Picture != (image.Point{}) {
		options.Pictures.Size = o.info.Source.Picture
	}
	if output := options.Output; len(output) == 1 && !o.need.NewHead && areIndices(o.info.Classes) && o.info.Classes != nil {
		for class := len(o.info.Classes); class < output[0]; class++ { // a class that the training examples lack is no error
			options.Classes.Names = append(options.Classes.Names, strconv.Itoa(class))
		}
	}
	if o.validation, err = o.openSet(ctx, o.ValidationPath, options); err != nil {
		return err
	}
	info := o.validation.Info()
	o.validationSource = info.Source
	length := func(c data.Column) int { return tensor.Shape(c.Shape).Len() }
	fixed := func(i int) bool { return i >= len(options.Inputs) || !slices.Contains(options.Inputs[i].Shape, -1) }
	if len(info.Columns) != len(o.info.Columns) {
		return fmt.Errorf("%s has %d inputs, and %s has %d", o.ValidationPath, len(info.Columns)-1, o.Path, len(o.info.Columns)-1)
	}
	for i, c := range info.Columns {
		if want := o.info.Columns[i]; length(c) != length(want) && fixed(i) && fixed(0) {
			return fmt.Errorf("an example of %s has %v where one of %s has %v", o.ValidationPath, tensor.Shape(c.Shape), o.Path, tensor.Shape(want.Shape))
		}
	}
	if options.Version1 && info.Classes != nil && !slices.Equal(info.Classes, o.info.Classes) {
		return fmt.Errorf("%s has the classes %q, and %s has %q", o.ValidationPath, info.Classes, o.Path, o.info.Classes)
	}
	return nil
}

// like returns the options for validation examples, whose labels must mean what those of the training examples do.
func like(options data.Options, train data.Info) data.Options {
	options.Table.SkipLine, options.Classes.Names = nil, slices.Clone(train.Classes)
	if train.Source.Features != nil && !options.Version1 {
		options.Label = cmp.Or(options.Label, strings.Join(train.Source.Labels, ","))
	}
	return options
}

// warnOfClasses points out classes that are allowed, but are probably not what was meant.
func (o *opening) warnOfClasses() {
	classes, counts, output := o.info.Classes, o.info.Source.Counts, o.options.Output
	if o.options.Version1 || classes == nil {
		return
	}
	named := !areIndices(classes)
	switch {
	case o.saved.Classes != nil && !o.need.NewHead && !slices.Equal(classes, o.saved.Classes) && (named || !areIndices(o.saved.Classes)):
		o.warn(fmt.Sprintf("the model was trained on the classes %s, and its outputs now stand for %s", listSome(o.saved.Classes), listSome(classes)))
	case named && len(classes) == 1:
		o.warn(fmt.Sprintf("all examples are of the class %q", classes[0]))
	case named && len(output) == 1 && output[0] > len(classes) && !o.need.NewHead:
		o.warn(fmt.Sprintf("the model has %d outputs, and only the first %d are used: --new-head gives it one for each class", output[0], len(classes)))
	case !named && len(counts) > 2 && counts[0] == 0 && !slices.Contains(counts[1:], 0) && !o.options.Binary:
		o.warn("no label is 0, and label 1 is the model's output 1: if the classes count from 1, list them with --class-names")
	}
}

// toSave returns what inference needs to know.
func (o *opening) toSave() Saved {
	s := Saved{Input: Input{Features: o.info.Source.Features, Scaling: o.scaling}}
	if !areIndices(o.info.Classes) || s.Features != nil || o.info.Source.Picture != (image.Point{}) {
		s.Classes = o.info.Classes
	}
	if s.Classes != nil && o.options.Binary {
		s.Scores = IndependentLogits
		if o.need.Probabilities {
			s.Scores = IndependentProbabilities
		}
	}
	if p := o.Pictures; o.info.Source.Picture != (image.Point{}) && !reflect.ValueOf(p).IsZero() {
		s.Pictures = &Pictures{Width: p.Size.X, Height: p.Size.Y, Crop: p.Crop, Mean: p.Mean, Deviation: p.Deviation}
	}
	return s
}

// fingerprint describes all that decides the batches, apart from the loader's order. It leaves out the path, so that files can move.
func (o *opening) fingerprint() string {
	parts := []string{fmt.Sprintf("%s, with checksum %016x", outline(o.info), o.info.Source.Digest)}
	add := func(condition bool, format string, args ...any) {
		if condition {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	settings := o.toSave()
	add(len(o.info.Classes) > maxListed || settings.Features != nil, "names %s", checksum(o.info.Classes, categoriesOf(settings.Features)))
	add(o.options.Classes.Ignore != nil, "ignoring %q", o.options.Classes.Ignore)
	add(o.options.Version1, "read the old way")
	add(o.Split > 0, "%v set aside with seed %d", o.Split, o.need.Seed)
	add(o.scaling != nil, "scaling %s", checksum(o.scaling))
	add(o.info.Source.Picture != image.Point{}, "%s", o.describePictures())
	add(o.augmentation != data.Augmentation{}, "%s", o.describeAugmentation())
	return strings.Join(parts, "; ")
}

func categoriesOf(features []data.Feature) (all [][]string) {
	for _, f := range features {
		all = append(all, f.Categories)
	}
	return all
}
