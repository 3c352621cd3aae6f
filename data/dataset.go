// Package data streams examples from files into shuffled, prefetched batches that are
// charged to the budget. Its memory does not grow with the number of examples, but for the
// names of image files.
package data

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Column is one part of each example, such as its picture or its label.
type Column struct {
	Name  string
	Type  ebb.DType
	Shape []int
	// Pixels means that its Uint8 elements come in batches as Float32 from 0 to 1.
	Pixels bool
}

// Info describes a data set.
type Info struct {
	Examples int
	// Columns has the inputs, and last the label.
	Columns []Column
	// Classes names each label, where the files do.
	Classes []string
	// Sequential means that going back to an earlier example means reading from the start.
	Sequential bool
}

// Dataset is examples that can be read one by one, by one loader at a time.
type Dataset interface {
	Info() Info
	// Read fills a slice for each column with an example's row-major bytes.
	Read(example int, columns [][]byte) error
	Close() error
}

// Options say what a model wants of a file. Each kind of file uses those that apply to it.
type Options struct {
	// Label names the labels' array or column. The default is "label", or else a table's one column of text, or its last.
	Label string
	// Regression makes labels Float32 numbers, rather than Int64 classes.
	Regression bool
	// Inputs names the arrays to take from an archive, with the type of each. The first one's Shape is
	// also what pictures are resized to, [channels, height, width], or the [length] of a piece of text.
	Inputs []Column
}

func (o Options) label() Column {
	if o.Regression {
		return Column{Name: o.Label, Type: ebb.Float32}
	}
	return Column{Name: o.Label, Type: ebb.Int64}
}

// Open opens a data set by what it looks like: a .npz, .csv, .tsv or .txt file, a file of IDX
// images or a folder with the training set of those, or a folder with one of pictures for each class.
func Open(path string, o Options) (Dataset, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	shape := append(o.Inputs[:len(o.Inputs):len(o.Inputs)], Column{})[0].Shape
	switch name := strings.ToLower(filepath.Base(path)); {
	case info.IsDir() && findIDX(path, "train", "images") != "":
		return IDXSet(path, "train")
	case info.IsDir() && len(shape) == 3:
		return Pictures(path, shape[0], shape[1], shape[2])
	case info.IsDir():
		return nil, fmt.Errorf("%s: pictures need an input of shape [batch, channels, height, width]", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s cannot be read more than once: save it to a file first", path)
	case strings.HasSuffix(name, ".npz"):
		return NPZ(path, o)
	case strings.HasSuffix(name, ".csv"), strings.HasSuffix(name, ".tsv"):
		table, err := CSV(path, o)
		if err != nil {
			return nil, err
		}
		return table, nil
	case strings.HasSuffix(name, ".txt") && len(shape) == 1:
		return Text(path, cmp.Or(max(shape[0], 0), usualLength))
	case strings.Contains(name, "images") && strings.Contains(name, "idx"):
		set, _, _ := strings.Cut(name, "images")
		return IDX(path, findIDX(filepath.Dir(path), set, "labels"))
	}
	return nil, fmt.Errorf("%s should be a .npz, .csv or .tsv file, a .txt file for an input of shape [batch, length], IDX images or a folder", path)
}

const (
	mostElements = 1 << 26
	usualLength  = 128 // of a piece of text, for a model that takes any
)

func checkExample(shape tensor.Shape) error {
	if shape.Check() != nil || shape.Len() == 0 || shape.Len() > mostElements {
		return fmt.Errorf("an example cannot have shape %v: it must have from 1 to 2^26 elements", shape)
	}
	return nil
}

func setLabel(column []byte, class int) { tensor.As[int64](column)[0] = int64(class) }
