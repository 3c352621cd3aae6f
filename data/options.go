package data

import (
	"image"
	"log/slog"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Options describe the examples that a model needs. Each file format ignores those that do not apply to it.
//
// An error says how to settle it with a flag of ebb train. Each field names the flag that sets it.
type Options struct {
	// Label names the labels' array or column (--label). The default is "label". A table that has no such
	// column uses its only column of text, or otherwise its last column. Several columns, separated by commas,
	// make one Float32 label: a value for each of the model's outputs.
	Label string
	// Regression makes labels Float32 numbers, rather than Int64 classes (--loss mse).
	Regression bool
	// Binary makes labels Float32 values from 0 to 1, one for each of the model's outputs (--loss bce).
	Binary bool
	// Inputs names the arrays to take from an archive, with the type of each. The Shape of the first
	// also gives the size that pictures are resized to, with the channels first or last, or the size of
	// the pieces that a text is split into, as [length].
	Inputs []Column
	// Output is the shape of the model's output for one example, if it is known, with -1 for an open size.
	// Labels are checked against it. An array of labels that has as many axes holds probabilities.
	Output []int

	// Strict refuses a file that could mean two things, and checks all pictures and labels when they are
	// opened. Without it, such a file gets its plainest reading and a warning.
	Strict bool
	// Version1 reads files as the release that wrote version 1 checkpoints did, mistakes included (--old-reading).
	// It overrides Strict, Classes, Table and Pictures.
	Version1 bool
	// Warn gets the warnings, perhaps from a loader's goroutine. If it is nil they go to [slog.Default].
	Warn func(message string)

	Classes  ClassOptions
	Table    TableOptions
	Pictures PictureOptions
}

// ClassOptions say how labels become classes.
type ClassOptions struct {
	// Names lists the classes in the order of the model's outputs (--class-names).
	// Each label must be one of them, or all labels must be indices into the list.
	Names []string
	// Preferred is like Names, but is passed over if the labels do not suit it.
	Preferred []string
	// Any is set if the model's output will be made to suit the classes (--new-head).
	Any bool
	// Ignore lists labels to learn nothing from (--ignore-label). Their rows and folders are left out.
	// In arrays and masks they become [IgnoredLabel].
	Ignore []string
	// Keep lists labels and categories to take as they are written, although they look like a missing
	// value, a total or another spelling of a class (--keep-label).
	Keep []string
}

// TableOptions say how a table is written, and which of its columns to use. A column is given by its
// name in any letter case, by its number from 1, or as a range of numbers such as "2-9".
type TableOptions struct {
	// Separator separates the cells (--separator). If it is 0, the first rows show which it is.
	Separator rune
	// Decimal is '.' or ',' (--decimal). If it is set, numbers may have separators of thousands.
	Decimal rune
	// Header and NoHeader say whether the first row, after any title, has the columns' names (--header, --no-header).
	Header, NoHeader bool
	// NoQuotes makes quotes ordinary characters (--no-quotes).
	NoQuotes bool
	// SkipLine reports whether to leave out a line, counted from 1 (--skip-lines). It may be nil.
	SkipLine func(line int) bool

	// Features lists the input's columns, in order (--features). The default is all but the labels and those in Drop (--drop).
	Features, Drop []string
	// Keep lists columns that are features although they look like row numbers (--keep).
	Keep []string
	// OneHot lists columns of categories that become a feature for each category (--one-hot). Those in Ordinal become one
	// feature, the category's index in sorted order, or in the order given as in "size=S:M:L" (--ordinal).
	OneHot, Ordinal []string
	// Like is the [Source.Features] of another table. If it is set, this one is read to match, and the lists above are not used.
	Like []Feature
	// Unlabelled reads only the input, for running a model.
	Unlabelled bool

	// SkipMissing leaves out the rows that lack a value (--missing skip). MissingAsNaN makes a missing
	// feature NaN, for the caller to fill in (--missing mean). By default such a row is an error.
	SkipMissing, MissingAsNaN bool
}

// Feature is a column of a table that is part of the input.
type Feature struct {
	// Name is "" if the table has no header. Number counts the table's columns from 1.
	Name   string `json:"name,omitempty"`
	Number int    `json:"number"`
	// Categories is nil for a column of numbers. Otherwise a cell becomes its index in the list
	// or, if OneHot is set, a value for each category, of which its own is 1.
	Categories []string `json:"categories,omitempty"`
	OneHot     bool     `json:"one_hot,omitempty"`
}

// Width returns the number of values that the column adds to the input.
func (f Feature) Width() int {
	if f.OneHot {
		return len(f.Categories)
	}
	return 1
}

// PictureOptions say how pictures become inputs. If any is set, an array of bytes is read as pictures too.
type PictureOptions struct {
	// Size is the width and height where the model leaves them open (--resize). Without it, all pictures must have one size.
	Size image.Point
	// Crop keeps a picture's proportions and cuts off its sides, rather than stretch it (--crop).
	Crop bool
	// Mean and Deviation each hold no value, one value, or one for each channel. They apply to values from 0 to 1 (--mean, --std).
	Mean, Deviation []float32
	// Masks is a folder with a mask for each picture, whose grey levels or palette indices are the pixels' classes (--masks).
	// A mask has its picture's path, with any extension and perhaps "_mask" before that.
	Masks string
}

func (p PictureOptions) given() bool {
	return p.Size != image.Point{} || p.Crop || len(p.Mean)+len(p.Deviation) > 0
}

// settle clears the options that others override.
func (o *Options) settle() *Options {
	if o.Version1 {
		*o = Options{Label: o.Label, Regression: o.Regression, Binary: o.Binary, Inputs: o.Inputs, Version1: true, Warn: o.Warn}
	}
	return o
}

func (o *Options) warn(message string) {
	if o.Warn == nil {
		slog.Warn(message)
		return
	}
	o.Warn(message)
}

// doubt handles a file that could mean two things. If it returns nil, the caller goes on with the plainest reading.
func (o *Options) doubt(err error) error {
	if o.Strict {
		return err
	}
	if err != nil && !o.Version1 {
		o.warn(err.Error())
	}
	return nil
}

func (o *Options) input() Column {
	if len(o.Inputs) == 0 {
		return Column{}
	}
	return o.Inputs[0]
}

// wantsTable reports whether a .txt file must be a table, as spreadsheets save them, since the model takes no bytes.
func (o *Options) wantsTable() bool {
	return o.Strict && tensor.IsFloat(o.input().Type) && len(squeezed(o.Output)) < 2
}

func (o *Options) label() Column {
	if o.Regression {
		return Column{Name: o.Label, Type: ebb.Float32}
	}
	return Column{Name: o.Label, Type: ebb.Int64}
}

// outputClasses returns the number of classes that the model scores, given the shape of one example's
// labels. It returns 0 if that is unknown or will be changed.
func (o *Options) outputClasses(labels []int) int {
	switch out := o.Output; {
	case o.Classes.Any || out == nil:
		return 0
	case len(out) == 0:
		return 1
	case len(out) == 3 && out[0] > 0 && !slices.Equal(squeezed(out[:2]), squeezed(labels)): // the channels come first
		return out[0]
	case len(out) == 2 && len(labels) == 1 && out[0] > 1 && out[0] != labels[0] && labels[0] > 1: // likewise, for a sequence
		return out[0]
	case o.Binary && len(squeezed(out)) == len(squeezed(labels)): // one score for each label
		return 1
	default:
		return max(out[len(out)-1], 0)
	}
}

// squeezed returns a shape without its axes of size 1.
func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
}

// knownLen returns the number of elements in a shape, or 0 if that is not known.
func knownLen(shape []int) int {
	if len(shape) == 0 || slices.Min(shape) < 0 {
		return 0
	}
	return tensor.Shape(shape).Len()
}
