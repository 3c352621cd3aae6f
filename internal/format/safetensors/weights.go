package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// A model's folder has its weights either in one file, or in shards that an index names.
const (
	SingleFile = "model.safetensors"
	IndexFile  = "model.safetensors.index.json"
)

// Weights are the tensors of a model's folder. Only their headers have been read.
type Weights struct {
	// Files are open, and whoever uses the weights closes them.
	Files   []*weight.File
	tensors map[string]located
}

type located struct {
	Entry
	file  *weight.File
	start int64
}

// OpenFolder opens the weights in a folder. Its error is [fs.ErrNotExist] if there is neither a single file nor an index.
func OpenFolder(folder string) (*Weights, error) {
	names, err := fileNames(folder)
	if err != nil {
		return nil, err
	}
	w := &Weights{tensors: map[string]located{}}
	for _, name := range names {
		if err := w.add(filepath.Join(folder, name)); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	return w, nil
}

func fileNames(folder string) ([]string, error) {
	_, missing := os.Stat(filepath.Join(folder, SingleFile))
	if missing == nil {
		return []string{SingleFile}, nil
	}
	file := filepath.Join(folder, IndexFile)
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s: the shard %q is outside the model's folder", file, name)
		}
		if _, err := os.Stat(filepath.Join(folder, name)); err != nil {
			return nil, fmt.Errorf("%s: the shard %q is missing", file, name)
		}
	}
	return names, nil
}

func (w *Weights) add(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	file, err := weight.NewFile(name, f)
	if err != nil {
		return err
	}
	w.Files = append(w.Files, file)
	header, err := Read(io.NewSectionReader(f, 0, file.Size), file.Size)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for tensorName, e := range header.Tensors {
		w.tensors[tensorName] = located{e, file, header.Start}
	}
	return nil
}

// Has reports whether there is a tensor of that name.
func (w *Weights) Has(name string) bool { return w.tensors[name].file != nil }

// Float returns a floating-point tensor that must have the given shape, in the type that its file has.
func (w *Weights) Float(name string, shape tensor.Shape) (*weight.Weight, error) {
	e, found := w.tensors[name]
	if !found {
		return nil, fmt.Errorf("the weight %q is missing", name)
	}
	if !shape.Equal(e.Shape) || shape.Check() != nil {
		return nil, fmt.Errorf("the weight %q has shape %v, where the configuration implies %v", name, tensor.Shape(e.Shape), shape)
	}
	for _, t := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16, tensor.Float64} {
		if TypeName(t) != e.Type {
			continue
		}
		if size := e.Offsets[1] - e.Offsets[0]; size != int64(tensor.Bytes(t, shape.Len())) {
			return nil, fmt.Errorf("the weight %q has %d bytes, which do not suit %v%v", name, size, t, shape)
		}
		return weight.New(name, t, shape, e.file.At(e.start+e.Offsets[0])), nil
	}
	return nil, fmt.Errorf("the weight %q has the type %s, which is not implemented", name, e.Type)
}

// Close closes the files.
func (w *Weights) Close() (err error) {
	for _, f := range w.Files {
		err = errors.Join(err, f.Close())
	}
	return err
}
