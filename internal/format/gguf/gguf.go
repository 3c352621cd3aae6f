// Package gguf reads the header of a GGUF file, llama.cpp's format for a model: its metadata and the
// table of its tensors. Strings and arrays stay in the file until they are asked for.
package gguf

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Magic is the first four bytes of a GGUF file.
const Magic = "GGUF"

// File is a model, which may be split into several files. Only the headers have been read.
type File struct {
	// Metadata is that of the first file.
	Metadata
	Tensors map[string]Tensor
	// Files are open, and whoever uses the weights closes them.
	Files []*weight.File
}

// Tensor says where a tensor's bytes are.
type Tensor struct {
	Name string
	// Shape has the outermost axis first, which is the reverse of the file's order.
	Shape        tensor.Shape
	Type         Type
	File         *weight.File
	Offset, Size int64
}

// Source returns the tensor's bytes.
func (t Tensor) Source() weight.Source { return t.File.At(t.Offset) }

// Is reports whether path is a file that is named like a GGUF file or starts like one.
func Is(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if strings.HasSuffix(strings.ToLower(path), ".gguf") {
		return true
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [len(Magic)]byte
	_, err = f.ReadAt(start[:], 0)
	return err == nil && string(start[:]) == Magic
}

// Open reads the header of a file, and checks that each tensor lies inside it. For a model that is
// split into several files, path names the first, and the others must be beside it.
func Open(path string) (*File, error) {
	f := &File{Tensors: map[string]Tensor{}}
	if err := f.addParts(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) addParts(path string) (err error) {
	f.Metadata, err = f.add(path)
	if err != nil || !f.Has("split.count") {
		return err
	}
	count, errCount := f.Int("split.count")
	index, errIndex := f.Int("split.no")
	if err := errors.Join(errCount, errIndex); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if count <= 1 {
		return nil
	}
	stem, named := strings.CutSuffix(path, partSuffix(index, count))
	switch {
	case !named:
		return fmt.Errorf("%s is part %d of %d of a model, so its name must end with %s", path, index+1, count, partSuffix(index, count))
	case index != 0:
		return fmt.Errorf("%s is part %d of %d of a model: name the first part, %s", path, index+1, count, stem+partSuffix(0, count))
	}
	for i := 1; i < count; i++ {
		name := stem + partSuffix(i, count)
		part, err := f.add(name)
		if err != nil {
			return fmt.Errorf("part %d of %d: %w", i+1, count, err)
		}
		if found, err := part.Int("split.no"); err != nil || found != i {
			return fmt.Errorf("%s is not part %d of the model", name, i+1)
		}
	}
	return nil
}

func partSuffix(index, count int) string { return fmt.Sprintf("-%05d-of-%05d.gguf", index+1, count) }

// add opens one file, adds its tensors and returns its metadata.
func (f *File) add(name string) (Metadata, error) {
	opened, err := os.Open(name)
	if err != nil {
		return Metadata{}, err
	}
	file, err := weight.NewFile(name, opened)
	if err != nil {
		return Metadata{}, err
	}
	f.Files = append(f.Files, file)
	metadata, tensors, err := readHeader(opened, file.Size)
	if err != nil {
		return Metadata{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(f.Tensors)+len(tensors) > maxTensors {
		return Metadata{}, fmt.Errorf("%s: the model has over %d tensors, which is the limit", name, maxTensors)
	}
	for _, t := range tensors {
		if _, taken := f.Tensors[t.Name]; taken {
			return Metadata{}, fmt.Errorf("%s: two tensors are called %q", name, t.Name)
		}
		t.File = file
		f.Tensors[t.Name] = t
	}
	return metadata, nil
}

// Close closes the files.
func (f *File) Close() (err error) {
	for _, file := range f.Files {
		err = errors.Join(err, file.Close())
	}
	return err
}
