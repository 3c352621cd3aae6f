package traindata

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// IsTable reports whether a word names a file that has a table.
func IsTable(path string) bool {
	_, err := os.Stat(path)
	return err == nil && slices.Contains([]string{".csv", ".tsv", ".tab"}, strings.ToLower(filepath.Ext(path)))
}

// OpenRows opens a table as one batch for a model's input. Its columns are chosen and encoded as they were in
// training, and are not scaled. The array streams from the file, which must be closed after it has been read.
func (s Saved) OpenRows(ctx context.Context, path string, input ebb.Port, given data.TableOptions, warn func(string)) (*npy.Array, io.Closer, error) {
	example := input.Shape[min(len(input.Shape), 1):]
	o := data.Options{Inputs: []data.Column{{Type: ebb.Float32, Shape: example}}, Strict: true, Warn: warn, Table: given}
	o.Table.Like, o.Table.Unlabelled, o.Table.MissingAsNaN = s.Features, true, s.Scaling != nil && s.Scaling.Fill != nil
	if given.Features != nil && s.Features != nil { // the same features under other names
		if len(given.Features) != len(s.Features) {
			return nil, nil, fmt.Errorf("--features should name a column for each of %s", describeFeatures(s.Features))
		}
		o.Table.Like = slices.Clone(s.Features)
		for i, name := range given.Features {
			o.Table.Like[i].Name = name
		}
	}
	table, err := data.OpenContext(ctx, path, o)
	if err != nil {
		return nil, nil, err
	}
	info := table.Info()
	for _, note := range info.Source.Notes {
		warn(fmt.Sprintf("%s: %s", path, note))
	}
	if len(example) == 0 || slices.Contains(example, -1) {
		example = info.Columns[0].Shape
	}
	rows := &rowStream{table: table, row: tensor.Aligned(tensor.Bytes(ebb.Float32, info.Columns[0].Shape[0]))}
	return npy.Stream(path, ebb.Float32, append([]int{info.Examples}, example...), rows), table, nil
}

// A rowStream reads the bytes of a table's rows, one after another.
type rowStream struct {
	table       data.Dataset
	next        int
	row, unread []byte
}

func (r *rowStream) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.next == r.table.Info().Examples {
			return 0, io.EOF
		}
		if err := r.table.Read(r.next, [][]byte{r.row}); err != nil {
			return 0, err
		}
		r.next, r.unread = r.next+1, r.row
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
