// Package onnx reads ONNX files into graphs, and writes graphs as ONNX files. It reads only the structure and
// the small constants. A weight just records where it lies in the file, and is loaded when it is needed.
package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Limits on a model, far above real ones.
const (
	maxNesting = 64      // subgraphs and function calls inside one another
	maxNodes   = 1 << 20 // after functions are expanded
)

// Fields of ModelProto and OperatorSetIdProto.
const (
	modelIRVersion = 1
	modelGraph     = 7
	modelOpset     = 8
	modelFunctions = 25
	opsetDomain    = 1
	opsetVersion   = 2
)

// Folder opens a file in a model's folder, given a relative path with forward slashes.
type Folder func(location string) (*weight.File, error)

type loader struct {
	*wire
	folder    Folder
	files     []*weight.File
	siblings  map[string]*weight.File
	opset     int
	irVersion int
	defaults  []graph.Default
	functions map[string]*function
	symbols   map[string]string
	nodes     int
	mapValues map[string]tensor.DType // the declared type of the values of each map, by name

	// These record where the main graph and each constant lie in the file, for Editable.
	main         extent
	positions    map[*graph.Value]int64
	initializers map[*graph.Value]bool
}

// Open loads a model from the operating system's files.
func Open(name string) (*graph.Model, error) {
	m, _, err := load(diskFolder(filepath.Dir(name)), filepath.ToSlash(filepath.Base(name)))
	return m, err
}

// OpenFS loads a model from a file system.
func OpenFS(fsys fs.FS, name string) (*graph.Model, error) {
	m, _, err := load(func(location string) (*weight.File, error) {
		full := path.Join(path.Dir(name), location)
		f, err := fsys.Open(full)
		if err != nil {
			return nil, err
		}
		return weight.NewFile(full, f)
	}, path.Base(name))
	return m, err
}

func diskFolder(dir string) Folder {
	return func(location string) (*weight.File, error) {
		full := filepath.Join(dir, filepath.FromSlash(location))
		if info, err := os.Stat(full); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			return nil, fmt.Errorf("%s is a pipe: save it to a file first", full) // opening one could hang
		}
		f, err := os.Open(full)
		if err != nil {
			return nil, err
		}
		return weight.NewFile(full, f)
	}
}

func newLoader(folder Folder, name string) (*loader, error) {
	file, err := folder(name)
	if err != nil {
		return nil, err
	}
	return &loader{
		wire: newWire(file), folder: folder, files: []*weight.File{file},
		siblings: map[string]*weight.File{}, functions: map[string]*function{}, symbols: map[string]string{},
		mapValues: map[string]tensor.DType{},
		positions: map[*graph.Value]int64{}, initializers: map[*graph.Value]bool{},
	}, nil
}

func load(folder Folder, name string) (*graph.Model, *loader, error) {
	l, err := newLoader(folder, name)
	if err != nil {
		return nil, nil, err
	}
	m := &graph.Model{}
	l.model(m)
	m.Files, m.ReadMetadata = l.files, metadataOf(l.file)
	if l.err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", l.file.Name, l.err), m.Close())
	}
	return m, l, nil
}

func (l *loader) model(m *graph.Model) {
	whole := extent{0, l.file.Size}
	if what := recognise(l.peek(whole, 256)); what != "" {
		l.failf("not an ONNX model: %s", what)
	}
	var body *extent
	for f := range l.fields(whole) {
		switch f.number {
		case modelIRVersion:
			l.irVersion = int(f.value)
		case modelGraph:
			body = &f.payload
		case modelOpset:
			if version := l.defaultOpset(f.payload); version > 0 {
				l.opset = version
			}
		case modelFunctions:
			l.function(f.payload)
		}
	}
	if body == nil {
		l.failf("not an ONNX model: it holds no graph")
		return
	}
	if l.opset == 0 {
		l.opset = 1 // what ONNX implies when none is named
	}
	l.main = *body
	m.Graph, m.Inputs, m.Outputs = l.graph(*body, &scope{frame: &frame{opset: l.opset}})
	m.Defaults = l.defaults
}

// defaultOpset returns the version in an operator set entry, or 0 if it is for another domain.
func (l *loader) defaultOpset(message extent) (version int) {
	for f := range l.fields(message) {
		if f.number == opsetDomain && qualify(l.text(f), "") != "" {
			return 0
		}
		if f.number == opsetVersion {
			version = int(f.value)
		}
	}
	return version
}

// recognise describes a file that is often mistaken for an ONNX model, given its first bytes.
func recognise(head []byte) string {
	has := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case len(head) == 0:
		return "the file is empty"
	case has("version https://git-lfs"):
		return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
	case has("PK\x03\x04"), has("\x80\x02"):
		return "it is a zip archive or a pickle, as PyTorch checkpoints are; export it with torch.onnx.export"
	case has("<"):
		return "it is a web page; download the raw file instead"
	case has("\x1f\x8b"):
		return "it is compressed with gzip; unpack it first"
	case has("GGUF"):
		return "it is a GGUF file"
	case has("\x93NUMPY"):
		return "it is a NumPy array"
	}
	return ""
}

// sibling opens an external data file, which must lie under the model's folder.
func (l *loader) sibling(location string) (*weight.File, error) {
	clean := path.Clean(strings.ReplaceAll(location, `\`, "/"))
	if location == "" || !fs.ValidPath(clean) || !filepath.IsLocal(filepath.FromSlash(clean)) {
		return nil, fmt.Errorf("its external data %q is not inside the model's folder", location)
	}
	if l.siblings[clean] == nil {
		file, err := l.folder(clean)
		if err != nil {
			return nil, fmt.Errorf("its external data: %w", err)
		}
		l.siblings[clean], l.files = file, append(l.files, file)
	}
	return l.siblings[clean], nil
}
