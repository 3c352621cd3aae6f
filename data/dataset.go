// Package data streams examples from files into shuffled, prefetched batches that are
// charged to the budget. Its memory does not grow with the number of examples, except that a
// folder of pictures keeps the names of its files, which are charged too.
package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc64"
	"image"
	"os"
	"path/filepath"
	"strings"
	"sync"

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
	// Source says how the files were understood.
	Source Source
}

// Source says how a data set's files were understood, for a person to check. A format leaves out what does not apply to it.
type Source struct {
	// Features lists the columns of a table that make up its input.
	Features []Feature
	// Labels names the columns or the array that have the labels. A column with no name is given by its number, from 1.
	Labels []string
	// Counts has the number of labels of each of [Info.Classes].
	Counts []int
	// Picture is the size that pictures are given, or zero if the examples were not read as pictures.
	Picture image.Point
	// Skipped counts the files or rows that gave no example, and Reasons names the first few.
	Skipped int
	Reasons []string
	// Notes describe what else was left out or decided, such as a title or a column of row numbers.
	Notes []string
	// Digest is a checksum of the examples. For a table it covers the values, and not how they were written.
	// For a folder it covers the files' names, and for arrays the labels.
	Digest uint64
}

// skip records a file or a row that gives no example.
func (s *Source) skip(format string, args ...any) {
	const maxReasons = 5
	s.Skipped++
	if len(s.Reasons) < maxReasons {
		s.Reasons = append(s.Reasons, fmt.Sprintf(format, args...))
	}
}

func (s *Source) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

var digestTable = sync.OnceValue(func() *crc64.Table { return crc64.MakeTable(crc64.ECMA) })

func (s *Source) digest(content []byte) { s.Digest = crc64.Update(s.Digest, digestTable(), content) }

// described implements the Info method for the data sets that embed it.
type described struct{ info Info }

func (d described) Info() Info { return d.info }

// Dataset is a collection of examples that are read by index. Only one loader may use it at a time.
type Dataset interface {
	Info() Info
	// Read fills a slice for each column with an example's row-major bytes.
	Read(example int, columns [][]byte) error
	Close() error
}

// Open is [OpenContext] with a context that is never cancelled.
func Open(path string, o Options) (Dataset, error) { return OpenContext(context.Background(), path, o) }

// OpenContext opens a data set, and chooses the format from the path. That may be:
//   - a .npz, .csv, .tsv or .txt file
//   - a file of IDX images, or a folder of IDX files, of which the training set is opened
//   - a folder that has a subfolder of pictures for each class, or pictures whose masks are in [PictureOptions.Masks]
//
// The context can stop the checking of the examples. It is not used afterwards.
func OpenContext(ctx context.Context, path string, o Options) (Dataset, error) {
	set, err := openFormat(ctx, path, o.settle())
	if err != nil {
		return nil, err
	}
	if columns := set.Info().Columns; !o.Binary || columns[len(columns)-1].Type != ebb.Int64 {
		return set, nil
	}
	binary, err := withBinaryLabels(set, &o)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), set.Close())
	}
	return binary, nil
}

func openFormat(ctx context.Context, path string, o *Options) (Dataset, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	shape := o.input().Shape
	switch name := strings.ToLower(filepath.Base(path)); {
	case info.IsDir() && o.Pictures.Masks != "":
		return openMasked(ctx, path, o)
	case o.Pictures.Masks != "":
		return nil, fmt.Errorf("%s should be a folder of pictures, to go with the masks", path)
	case info.IsDir() && findIDX(path, "train", "images") != "":
		return openIDX(ctx, findIDX(path, "train", "images"), findIDX(path, "train", "labels"), o)
	case info.IsDir():
		return openPictures(ctx, path, o)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s cannot be read more than once: save it to a file first", path)
	case strings.HasSuffix(name, ".npz"):
		return openNPZ(ctx, path, o)
	case strings.HasSuffix(name, ".csv"), strings.HasSuffix(name, ".tsv"), strings.HasSuffix(name, ".tab"),
		strings.HasSuffix(name, ".txt") && o.wantsTable():
		table, err := openTable(ctx, path, o)
		if err != nil {
			return nil, err
		}
		return table, nil
	case strings.HasSuffix(name, ".txt") && len(shape) == 1:
		return Text(path, cmp.Or(max(shape[0], 0), defaultTextLength))
	case strings.Contains(name, "images") && strings.Contains(name, "idx"):
		set, _, _ := strings.Cut(name, "images")
		return openIDX(ctx, path, findIDX(filepath.Dir(path), set, "labels"), o)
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
