package data

import (
	"errors"
	"fmt"
	"os"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/stream"
)

type text struct {
	described
	file  *os.File
	piece []byte // one example, and the byte after it
}

// Text opens a file as consecutive pieces of length bytes. Each byte becomes an Int64 below 256,
// and its label is the byte that follows it. The bytes are not decoded.
func Text(file string, length int) (Dataset, error) {
	if err := checkExample([]int{length}); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() <= int64(length) {
		return nil, errors.Join(fmt.Errorf("%s should be a file of more than %d bytes", file, length), err, f.Close())
	}
	columns := []Column{{Name: "x", Type: ebb.Int64, Shape: []int{length}}, {Name: "label", Type: ebb.Int64, Shape: []int{length}}}
	return &text{described{Info{Examples: int(info.Size()-1) / length, Columns: columns}}, f, make([]byte, length+1)}, nil
}

func (t *text) Read(example int, columns [][]byte) error {
	length := len(t.piece) - 1
	if err := stream.At(t.file).Read(t.piece, int64(example*length)); err != nil {
		return fmt.Errorf("%s: %w", t.file.Name(), err)
	}
	for i, column := range columns {
		tensor.Convert(ebb.Int64, column, ebb.Uint8, t.piece[i:][:length])
	}
	return nil
}

func (t *text) Close() error { return t.file.Close() }
