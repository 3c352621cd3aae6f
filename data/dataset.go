// Package data streams examples from files into shuffled, prefetched batches that are
// charged to the budget. Its memory does not grow with the number of examples, except that a
// folder of pictures keeps the names of its files, which are charged too.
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

// IgnoredLabel is the label of an example, a token or a pixel that should add nothing to the loss.
const IgnoredLabel = -100

// Column is one part of each example, such as its picture or its label.
type Column struct {
	Name  string
	Type  ebb.DType
	Shape []int
	// Pixels marks a Uint8 column that a loader converts to Float32 values from 0 to 1.
	Pixels bool
}

// Info describes a data set.
type Info struct {
	Examples int
	// Columns lists the inputs, followed by the label.
	Columns []Column
	// Classes has the name of each class, if the files give them.
	Classes []string
	// Sequential is set if reading an earlier example requires reading the file again from its start.
	Sequential bool
	// HeapBytes is the most that the data set takes on the Go heap while it is read, such as for
	// a list of files and one decoded picture. A loader charges it to the budget.
	HeapBytes int64
}

// Dataset is a collection of examples that are read by index. Only one loader may use it at a time.
type Dataset interface {
	Info() Info
	// Read fills a slice for each column with an example's row-major bytes.
	Read(example int, columns [][]byte) error
	Close() error
}

// Options describe the examples that a model needs. Each file format ignores those that do not apply to it.
type Options struct {
	// Label names the labels' array or column. The default is "label". A table that has no such
	// column uses its only column of text, or otherwise its last column.
	Label string
	// Regression makes labels Float32 numbers, rather than Int64 classes.
	Regression bool
	// Inputs names the arrays to take from an archive, with the type of each. The Shape of the first
	// also gives the size that pictures are resized to, as [channels, height, width], or the size of
	// the pieces that a text is split into, as [length].
	Inputs []Column
}

func (o Options) label() Column {
	if o.Regression {
		return Column{Name: o.Label, Type: ebb.Float32}
	}
	return Column{Name: o.Label, Type: ebb.Int64}
}

// Open opens a data set, and chooses the format from the path. That may be:
//   - a .npz, .csv, .tsv or .txt file
//   - a file of IDX images, or a folder of IDX files, of which the training set is opened
//   - a folder that has a subfolder of pictures for each class
func Open(path string, o Options) (Dataset, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	var shape []int
	if len(o.Inputs) > 0 {
		shape = o.Inputs[0].Shape
	}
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
		return Text(path, cmp.Or(max(shape[0], 0), defaultTextLength))
	case strings.Contains(name, "images") && strings.Contains(name, "idx"):
		set, _, _ := strings.Cut(name, "images")
		return IDX(path, findIDX(filepath.Dir(path), set, "labels"))
	}
	return nil, fmt.Errorf("%s should be a .npz, .csv or .tsv file, a .txt file for an input of shape [batch, length], IDX images or a folder", path)
}

const (
	maxElements       = 1 << 26
	defaultTextLength = 128 // for a model that accepts text of any length
)

func checkExample(shape tensor.Shape) error {
	if shape.Check() != nil || shape.Len() == 0 || shape.Len() > maxElements {
		return fmt.Errorf("an example cannot have shape %v: it must have from 1 to 2^26 elements", shape)
	}
	return nil
}

func setLabel(column []byte, class int) { tensor.As[int64](column)[0] = int64(class) }
